"""A user's own images: fine-tuned from `cifar10`, trained from nothing, and enlarged."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import typer

import driftguide as dg
from benchmarks.commands import report
from benchmarks.judge import Judge
from benchmarks.strength import solar_cells
from driftguide.evaluation.copies import find_copies

REAL_IMAGES = 300
DEFAULT_STEPS = 640
PLANTED = 60
PARTS = "fine-tuned,from-nothing,solar,64,128,solar-128,planted"


class Trial(NamedTuple):
    """One model to train and judge. Its minutes are those of one core."""

    options: dict[str, Any]
    denoiser_minutes: float
    classifier_minutes: float
    samples: int


TRIALS = {
    "fine-tuned": Trial({"start_from": "cifar10"}, 20, 4, 300),
    "from-nothing": Trial({"size": 32}, 16.5, 2, 300),
    "solar": Trial({"start_from": "cifar10"}, 8, 1.5, 100),
}


def judge_at(data: dg.ImageSet, side: int, real_images: int) -> Judge:
    """A judge of images with that side. Without a test split, it is fitted on 500 of the images."""
    data = data.at_size(side, side)
    fitted = data.spare_split() or data.at_random(500, 1)
    return Judge(fitted, data.training_images().at_random(real_images, 0))


def measure(trial: Trial, data: dg.ImageSet, out: Path, budget: float, seed: int) -> dict[str, Any]:
    """Train the trial's model in `out`, unless that is done, and judge its samples."""
    trained = dg.train(data, out, minutes=budget * trial.denoiser_minutes, flip=True, **trial.options)
    if not (out / "classifier.json").exists():
        dg.train_classifier(data, out, out, minutes=budget * trial.classifier_minutes, flip=True)
    samples = dg.load(out).sample("all", trial.samples, seed=seed)
    judge = judge_at(data, 32, REAL_IMAGES)
    copies = find_copies(samples.as_data(), data.training_images(), data.spare_split())
    cost = {key: samples.manifest[key] for key in ("network_calls", "seconds")}
    checks = {"copies": int(copies.found.sum()), "judge_on_real": judge.real_accuracy}
    return {"images_seen": trained["images_seen"]} | judge.score(samples.as_data()) | cost | checks


def enlarge(data: dg.ImageSet, out: Path, side: int, steps: int, seed: int, *, guided: bool) -> None:
    """Train a model with a decoder. Judge its samples beside bicubic enlargements of the same small ones."""
    dg.train(data, out, start_from="cifar10", size=side, steps=steps, flip=True)
    if guided and not (out / "classifier.json").exists():
        dg.train_classifier(data, out, out, flip=True)
    model = dg.load(out)
    samples = model.sample("all" if guided else None, REAL_IMAGES, seed=seed)
    small = model.backbone.codec.encode(samples.images)
    bicubic = dg.ImageSet.from_tensor(F.interpolate(small, side, mode="bicubic"), samples.classes)
    judge = judge_at(data, side, REAL_IMAGES)
    sized = data.at_size(side, side)
    copies = find_copies(samples.as_data(), sized.training_images(), sized.spare_split())
    checks = {"copies": int(copies.found.sum()), "seconds": samples.manifest["seconds"]}
    report(f"{out.name}, by the decoder", judge.score(samples.as_data()) | checks)
    report(f"{out.name}, bicubic", judge.score(bicubic))


def plant_copies(data: dg.ImageSet) -> None:
    """Count the copies found among planted ones, and among the real test images."""
    data = data.at_size(32, 32)
    training = data.training_images().resized_once()
    exact = training.at_random(PLANTED, 0).images(range(PLANTED))
    shifted = F.pad(exact, (2, 0, 0, 2), mode="replicate")[..., 2:, :-2]
    test = data.split("test")
    planted = dg.ImageSet.from_tensor(
        torch.cat([exact, exact.flip(3), shifted, shifted.flip(3)]), [None] * 4 * PLANTED
    )
    copies = find_copies(planted, training, test)
    report("planted copies", {"found": int(copies.found.sum()), "of": len(planted)})
    report("real images", {"found": copies.check["real_copies"], "of": copies.check["real_images"]})


def main(
    flowers: Path,
    work: Path = Path("runs/photographs"),
    parts: str = PARTS,
    budget: float = 1,
    seed: int = 2032,
) -> None:
    """FLOWERS has a train and a test split, at 128 pixels or more. BUDGET multiplies the minutes of training.

    The parts `solar` and `solar-128` need the package elpv-dataset.
    """
    data = dg.read_images(flowers)
    for part in parts.split(","):
        if part in TRIALS:
            images = solar_cells() if part == "solar" else data
            report(part, measure(TRIALS[part], images, work / part, budget, seed))
        elif part == "planted":
            plant_copies(data)
        else:
            is_solar = part.startswith("solar")
            side = int(part.removeprefix("solar-"))
            steps = round(budget * DEFAULT_STEPS)
            enlarge(solar_cells() if is_solar else data, work / part, side, steps, seed, guided=not is_solar)


if __name__ == "__main__":
    typer.run(main)
