"""`sample --like` with the first images of each class: its quality, and the seconds of its set-up."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
import typer

import driftguide as dg
from benchmarks.commands import report
from benchmarks.judge import Judge


def nearest(images: torch.Tensor, examples: torch.Tensor) -> list[float]:
    """The lowest and the median RMS distance to the closest example, as a share of the range."""
    distances = torch.cdist(images.flatten(1), examples.flatten(1)).amin(1) / images[0].numel() ** 0.5 / 2
    return [round(float(value), 3) for value in (distances.min(), distances.median())]


def main(data: Path, reference: Path, model: str = "cifar10", n: int = 500, seed: int = 2031) -> None:
    """DATA has the splits train and test. KID and recall are against 200 training images of REFERENCE."""
    loaded = dg.load(model)
    whole = dg.read_images(data, class_names=loaded.classes if model == "fashion" else None)
    judge = Judge(whole.split("test"), dg.read_images(reference).training_images().at_random(200, 0))
    training = whole.split("train")
    for each in (100, 10):
        firsts = [np.flatnonzero(training.labels == label)[:each] for label in range(len(whole.classes))]
        examples = training.subset(np.concatenate(firsts))
        with TemporaryDirectory() as empty, patch.dict(os.environ, DRIFTGUIDE_CACHE=empty):
            began = time.perf_counter()
            samples = loaded.sample(like=examples, n=n, seed=seed)
            set_up = time.perf_counter() - began - samples.manifest["seconds"]
        cost = {
            "set_up_seconds": round(set_up, 1),
            "seconds_an_image": round(samples.manifest["seconds"] / n, 3),
        }
        seen = examples.images(range(len(examples)))
        others = training.images(range(len(training) - n, len(training)))
        distances = {
            "samples_to_examples": nearest(samples.images, seen),
            "real_to_examples": nearest(others, seen),
        }
        report(f"{each} examples a class", judge.score(samples.as_data()) | cost | distances)


if __name__ == "__main__":
    typer.run(main)
