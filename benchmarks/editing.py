"""Default edits of real CIFAR-10 images, each to a class that it does not have."""

from pathlib import Path

import numpy as np
import torch
import typer

import driftguide as dg
from benchmarks.commands import report
from benchmarks.judge import Judge


def other_classes(images: dg.ImageSet, seed: int) -> list[str]:
    count = len(images.classes)
    steps = np.random.default_rng(seed).integers(1, count, len(images))
    return [images.classes[label] for label in (images.labels + steps) % count]


def closest_to_own_source(edited: torch.Tensor, originals: torch.Tensor) -> float:
    nearest = torch.cdist(edited.flatten(1), originals.flatten(1)).argmin(1)
    return float((nearest == torch.arange(len(edited))).double().mean())


def main(cifar: Path, lossless: Path, n: int = 100, seed: int = 2031) -> None:
    """The images to edit are drawn from LOSSLESS. CIFAR's test split fits the judge."""
    real = dg.read_images(lossless)
    originals = real.at_random(n, seed)
    edits = dg.load("cifar10").edit(originals, other_classes(originals, seed))
    scores = Judge(dg.read_images(cifar).split("test"), real).score(edits.as_data())
    figures = {key: edits.manifest[key] for key in ("network_calls", "seconds")}
    figures["mean_change"] = np.mean([row["change"] for row in edits.manifest["edits"]])
    figures["closest_to_own_source"] = closest_to_own_source(edits.images, originals.images(range(n)))
    report("edits", {"class_rate": scores["class_rate"]} | figures)


if __name__ == "__main__":
    typer.run(main)
