"""Defect maps from image labels alone: painted solar cells, their real grades, and stains on textures."""

from pathlib import Path

import numpy as np
import typer
from PIL import Image
from scipy.ndimage import gaussian_filter, median_filter
from sklearn.metrics import roc_auc_score

import driftguide as dg
from benchmarks import painted
from benchmarks.commands import report
from driftguide.evaluation import segmentation

WRITERS = {"painted": painted.write_painted, "stained": painted.write_stained, "graded": painted.write_graded}
MINUTES = {"painted": (7, 2.5), "stained": (3, 0.75), "graded": (6, 10)}
"""The minutes of one core for each part's denoiser and classifier."""
MEDIAN_SIDES = (7, 15, 31)


def median_residuals(folder: Path, sources: list[str]) -> dict[str, float]:
    """The best scores of a median filter's residual or its dark part, over three sizes and all thresholds."""
    found = []
    for side in MEDIAN_SIDES:
        whole = dark = 0
        for source in sources:
            image = np.asarray(Image.open(folder / "data/test" / source), dtype=np.float32)
            path = folder / "masks" / Path(source).name
            mask = np.asarray(Image.open(path)) > 0 if path.exists() else np.zeros(image.shape, bool)
            # The median of every second pixel is nearly the same, and many times quicker.
            ground = median_filter(image[::2, ::2], side // 2 + 1).repeat(2, 0).repeat(2, 1)
            residual = gaussian_filter(image - ground[: len(image), : image.shape[1]], 1)
            whole = whole + segmentation.counts(np.abs(residual), mask)
            dark = dark + segmentation.counts(np.maximum(-residual, 0), mask)
        found += [
            (segmentation.auroc(counts), segmentation.dice([counts], [segmentation.best_bin(counts)]))
            for counts in (whole, dark)
        ]
    return dict(zip(("pixel_auroc", "dice"), np.max(found, 0).round(3).tolist(), strict=True))


def main(
    work: Path = Path("runs/defects"), parts: str = ",".join(WRITERS), budget: float = 1, seed: int = 1
) -> None:
    """BUDGET multiplies the minutes of training. What is finished in WORK is not done again."""
    for part in parts.split(","):
        folder = work / part
        model = folder / "model"
        denoiser_minutes, classifier_minutes = MINUTES[part]
        if not (folder / "data").exists():
            WRITERS[part](folder, seed)
        if not (model / "denoiser.json").exists():
            dg.train(folder / "data", model, crop=64, flip=True, minutes=budget * denoiser_minutes)
        if not (model / "classifier.json").exists():
            dg.train_classifier(folder / "data", model, model, flip=True, minutes=budget * classifier_minutes)
        run = dg.edit(folder / "data/test", model, folder / "edits", "healthy")
        defective = np.array([edit["source"].startswith("defective") for edit in run["edits"]])
        changes = np.array([edit["change"] for edit in run["edits"]])
        means = [np.load(folder / f"edits/maps/{edit['map']}.npy").mean() for edit in run["edits"]]
        figures = {
            "seconds_an_image": run["seconds"] / run["count"],
            "healthy_over_defective": changes[~defective].mean() / changes[defective].mean(),
            "auroc_of_the_maps_mean": roc_auc_score(defective, means),
            "reached": np.mean([edit["reached"] for edit in run["edits"]], where=defective),
        }
        if (folder / "masks").exists():
            scores = dg.evaluate_maps(folder / "edits", folder / "masks")
            figures |= {name: scores[name] for name in ("pixel_auroc", "dice")}
            report(
                f"{part}, a median filter",
                median_residuals(folder, [edit["source"] for edit in run["edits"]]),
            )
        report(part, {name: round(float(value), 3) for name, value in figures.items()})


if __name__ == "__main__":
    typer.run(main)
