"""`locate` and `edit` on defects, beside their peers. Only whole images have labels."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
import typer
from PIL import Image
from sklearn.metrics import roc_auc_score

import driftguide as dg
from benchmarks import defect_peers as peers
from benchmarks.commands import report
from benchmarks.defect_data import WRITERS
from driftguide.checkpoints.specs import LocatorSpec
from driftguide.evaluation import segmentation
from driftguide.networks.patch_features import PatchFeatures
from driftguide.support.tensors import digest

app = typer.Typer(
    help="DATA holds images/ and test-masks/. If it is missing and named cells or woven, it is made."
)
Findings = Sequence[tuple[float, np.ndarray]]
WORK = Path("runs/defects")


def images(data: Path, split: str, label: str = "*") -> list[Path]:
    return sorted(data.glob(f"images/{split}/{label}/*"))


def scored(data: Path, findings: Findings) -> dict[str, float]:
    """The figures of the test images' findings. Dice is over all pixels, at its best threshold."""
    paths = images(data, "test")
    figures = {
        "auroc": roc_auc_score([path.parent.name != "sound" for path in paths], [one[0] for one in findings])
    }
    lowest = min(values.min() for _, values in findings)
    counts = 0
    by_kind = defaultdict(list)
    for path, (_, values) in zip(paths, findings, strict=True):
        file = data / "test-masks" / f"{path.stem}.png"
        mask = (
            np.asarray(Image.open(file).convert("L")) > 0 if file.exists() else np.zeros(values.shape, bool)
        )
        counts = counts + segmentation.counts(values - lowest, mask)
        if mask.any():
            kind = path.name.split("_")[0] if "_" in path.name else "all"
            by_kind[kind].append(segmentation.average_precision(values, mask))
    if by_kind:
        figures["dice"] = segmentation.dice([counts], [segmentation.best_bin(counts)])
        figures["mean_ap"] = np.concatenate(list(by_kind.values())).mean()
        figures |= {kind: np.mean(values) for kind, values in by_kind.items() if kind != "all"}
    return {name: round(float(value), 3) for name, value in figures.items()}


@contextmanager
def shared_features() -> Iterator[None]:
    """Compute each image's features once, for all who ask. Only the first one's time then means anything."""
    known = {}
    forward = PatchFeatures.forward

    def remembered(network: PatchFeatures, image: torch.Tensor) -> torch.Tensor:
        key = digest({"image": image})
        if key not in known:
            known[key] = forward(network, image)
        return known[key]

    with patch.object(PatchFeatures, "forward", remembered):
        yield


def ours(data: Path, model: Path, defects: int | None) -> dict[str, float]:
    """Train on all defective images or on that many, and locate the test images."""
    training = dg.read_images(data / "images/train", size=64)
    is_sound = np.array(training.class_names) == "sound"
    drawn = np.random.default_rng(0).permutation(np.flatnonzero(~is_sound))[:defects]
    began = time.process_time()
    dg.train_locator(training.subset(np.sort([*np.flatnonzero(is_sound), *drawn])), model)
    minutes = (time.process_time() - began) / 60
    out = model.with_name(f"{model.name}-found")
    run = dg.locate(images(data, "test"), model, out)
    findings = [(one["score"], np.load(out / f"maps/{one['map']}.npy")) for one in run["locations"]]
    flagged = np.array([one["flagged"] for one in run["locations"]])
    sound = np.array([path.parent.name == "sound" for path in images(data, "test")])
    rates = {"false_alarms": flagged[sound].mean(), "found": flagged[~sound].mean(), "cpu_minutes": minutes}
    return scored(data, findings) | {name: round(float(value), 3) for name, value in rates.items()}


@app.command()
def accuracy(data: Path, work: Path = WORK, few: list[int] | None = None, dinov2_peers: bool = True) -> None:
    """The locator with all defective images, and with each FEW of them; then the peers on DINOv2."""
    if not data.exists():
        WRITERS[data.name](data)
    with shared_features():
        for defects in (None, *(few or ())):
            name = "all" if defects is None else str(defects)
            report(f"locate, from {name} defective images", ours(data, work / data.name / name, defects))
        if not dinov2_peers:
            return
        grid = peers.dinov2(LocatorSpec.read(work / data.name / "all/locator.json").network.zoom)
        sound, defective = images(data, "train", "sound"), images(data, "train", "defective")
        parts = [peers.memory_bank(grid, sound), peers.head(grid, sound, defective), peers.high_pass]
        findings = [list(map(peer, images(data, "test"))) for peer in parts]
    report("a DINOv2 memory bank", scored(data, findings[0]))
    report("a DINOv2 head", scored(data, findings[1]))
    report("their sum with a high-pass residual", scored(data, peers.summed(findings)))


@app.command()
def patchcore(data: Path, work: Path = WORK) -> None:
    """PatchCore's figures, and its CPU time beside that of `locate`. Run `accuracy` first."""
    peer = peers.patchcore(images(data, "train", "sound"), work / data.name / "patchcore.pt")
    paths = images(data, "test")
    peer(paths[0])
    began = time.process_time()
    findings = list(map(peer, paths))
    middle = time.process_time()
    with TemporaryDirectory() as out:
        dg.locate(paths, work / data.name / "all", out)
    seconds = {"seconds": middle - began, "seconds_of_locate": time.process_time() - middle}
    report(
        "PatchCore",
        scored(data, findings) | {name: round(one / len(paths), 3) for name, one in seconds.items()},
    )


@app.command()
def repair(data: Path, model: Path, work: Path = WORK, every: int = 4) -> None:
    """`edit` by MODEL on every few test images, with its locator and without, as PatchCore judges them.

    PatchCore's threshold is the one with the best balanced accuracy on all real test images.
    """
    peer = peers.patchcore(images(data, "train", "sound"), work / data.name / "patchcore.pt")
    sound, defective = (
        np.array([peer(path)[0] for path in images(data, "test", label)]) for label in ("sound", "defective")
    )
    threshold = max(sound, key=lambda at: (sound <= at).mean() + (defective > at).mean())
    report(
        "real images that look sound",
        {"sound": (sound <= threshold).mean(), "defective": (defective <= threshold).mean()},
    )
    loaded = dg.load(model)
    without = dg.Model(loaded.stored, loaded.stored_classifier, loaded.device, loaded.names)
    for name, editor in (("locator", loaded), ("classifier", without)):
        out = work / data.name / f"repaired-by-{name}"
        began = time.process_time()
        run = dg.edit(images(data, "test")[::every], editor, out, "sound")
        figures = {"seconds": (time.process_time() - began) / run["count"], **run.get("outcomes", {})}
        changed = [edit for edit in run["edits"] if edit["before"] < 0.5]
        looks_sound = np.mean([peer(out / edit["file"])[0] <= threshold for edit in changed])
        report(f"repair by the {name}", figures | {"changed": len(changed), "look_sound": looks_sound})


if __name__ == "__main__":
    app()
