"""Steering `cifar10` with 100 labelled images a class and the default budget."""

from pathlib import Path

import numpy as np
import typer

import driftguide as dg
from benchmarks.commands import report
from benchmarks.judge import Judge


def few_labels(data: dg.ImageSet, each: int) -> dg.ImageSet:
    """The first images of each class. Training holds some of them out."""
    firsts = [np.flatnonzero(data.labels == label)[:each] for label in range(len(data.classes))]
    return data.subset(np.concatenate(firsts))


def main(
    cifar: Path,
    lossless: Path,
    work: Path = Path("runs/few-labels"),
    each: int = 100,
    n: int = 500,
    seed: int = 2031,
) -> None:
    """CIFAR is CIFAR-10 with both splits. LOSSLESS is the real images for KID and recall."""
    data = dg.read_images(cifar)
    trained = dg.train_classifier(few_labels(data.split("train"), each), "cifar10", work)
    report(
        "training",
        {key: trained[key] for key in ("kind", "minutes", "step", "accuracy_by_noise", "strength")},
    )
    samples = dg.load(work).sample("all", n, seed=seed)
    scores = Judge(data.split("test"), dg.read_images(lossless)).score(samples.as_data())
    report("samples", scores | {key: samples.manifest[key] for key in ("network_calls", "seconds")})


if __name__ == "__main__":
    typer.run(main)
