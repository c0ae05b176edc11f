"""`sample --like` with the first images of each class: its quality, and the seconds of its set-up."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import typer

import driftguide as dg
from benchmarks.commands import report
from benchmarks.judge import Judge


def main(data: Path, reference: Path, model: str = "cifar10", n: int = 300, seed: int = 2028) -> None:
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
        report(f"{each} examples a class", judge.score(samples.as_data()) | cost)


if __name__ == "__main__":
    typer.run(main)
