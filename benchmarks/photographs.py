"""A user's own images: fine-tuned from `cifar10`, trained from nothing, and enlarged."""

from pathlib import Path

import torch
import torch.nn.functional as F
import typer

import driftguide as dg
from benchmarks.commands import report
from benchmarks.judge import Judge
from benchmarks.strength import solar_cells
from driftguide.evaluation.copies import find_copies

REAL_IMAGES = 300
PLANTED = 60
PARTS = "fine-tuned,from-nothing,64,128,planted,solar"


def trained(
    data: dg.ImageSet, out: Path, minutes: tuple[float | None, float | None], **options: object
) -> dg.Model:
    """A folder that has its classifier is not trained again."""
    if not (out / "classifier.json").exists():
        dg.train(data, out, minutes=minutes[0], flip=True, **options)
        dg.train_classifier(data, out, out, minutes=minutes[1], flip=True)
    return dg.load(out)


def judge_at(data: dg.ImageSet, side: int) -> Judge:
    """Without a test split, the judge is fitted on 500 of the images."""
    data = data.at_size(side, side)
    fitted = data.spare_split() or data.at_random(500, 1)
    return Judge(fitted, data.training_images().at_random(REAL_IMAGES, 0))


def measure(title: str, model: dg.Model, data: dg.ImageSet, n: int, seed: int) -> None:
    samples = model.sample("all", n, seed=seed)
    judge = judge_at(data, 32)
    copies = find_copies(samples.as_data(), data.training_images(), data.spare_split())
    cost = {key: samples.manifest[key] for key in ("network_calls", "seconds")}
    checks = {"copies": int(copies.found.sum()), "judge_on_real": judge.real_accuracy}
    report(title, judge.score(samples.as_data()) | cost | checks)


def enlarge(model: dg.Model, data: dg.ImageSet, side: int, n: int, seed: int) -> None:
    """What a model of larger images has to beat."""
    small = model.sample("all", n, seed=seed)
    enlarged = dg.ImageSet.from_tensor(F.interpolate(small.images, side, mode="bicubic"), small.classes)
    report(f"enlarged to {side} pixels", judge_at(data, side).score(enlarged))


def plant_copies(data: dg.ImageSet) -> None:
    """Half of the test split sets the threshold, and the other half stands for honest samples."""
    data = data.at_size(32, 32)
    training = data.training_images().resized_once()
    exact = training.at_random(PLANTED, 0).images(range(PLANTED))
    shifted = F.pad(exact, (2, 0, 0, 2), mode="replicate")[..., 2:, :-2]
    test = data.split("test")
    honest, calibrating = (test.subset(range(start, len(test), 2)) for start in (0, 1))
    images = torch.cat([exact, exact.flip(3), shifted, shifted.flip(3), honest.images(range(len(honest)))])
    found = find_copies(dg.ImageSet.from_tensor(images, [None] * len(images)), training, calibrating).found
    planted, real = found.split([4 * PLANTED, len(honest)])
    report(
        "copies found",
        {"planted": f"{planted.sum()} of {len(planted)}", "real": f"{real.sum()} of {len(real)}"},
    )


def main(
    flowers: Path, work: Path = Path("runs/photographs"), parts: str = PARTS, n: int = 300, seed: int = 2032
) -> None:
    """FLOWERS has a train and a test split, at 128 pixels or more. `solar` needs the package elpv-dataset."""
    data = dg.read_images(flowers)
    for part in parts.split(","):
        if part == "fine-tuned":
            measure(part, trained(data, work / part, (None, None), start_from="cifar10"), data, n, seed)
        elif part == "from-nothing":
            measure(part, trained(data, work / part, (10, 2), size=32), data, n, seed)
        elif part == "solar":
            cells = solar_cells()
            measure(part, trained(cells, work / part, (None, None), start_from="cifar10"), cells, n, seed)
        elif part == "planted":
            plant_copies(data)
        else:
            enlarge(dg.load(work / "fine-tuned"), data, int(part), n // 3, seed)


if __name__ == "__main__":
    typer.run(main)
