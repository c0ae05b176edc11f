"""Makes the directions that come with `cifar10`, and its mean activations, from the training images."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

import driftguide as dg
from driftguide.aims.directions import mean_activations, profile, stacked
from driftguide.checkpoints.measured import BUILT_IN_FOLDER
from driftguide.support.tensors import write_tensors


def main(cifar: Path, each: int = 300) -> None:
    model = dg.load("cifar10")
    data = dg.read_images(cifar).split("train").with_classes(model.classes)
    # From the end, as the benchmarks of few examples take the first images.
    examples = [data.images(np.flatnonzero(data.labels == label)[-each:]) for label in range(10)]
    means = [mean_activations(model.backbone, images) for images in examples]
    baseline = {name: values.mean(0) for name, values in stacked(means).items()}
    spectrum = model.backbone.spectrum
    profiles = stacked(profile(*pair, baseline, spectrum) for pair in zip(examples, means, strict=True))
    folder = BUILT_IN_FOLDER / "cifar10"
    write_tensors(folder / "measured.safetensors", baseline)
    classifier = model.stored_classifier.described(directions_for=model.stored.digest, spectrum=spectrum)
    replace(classifier, profiles=profiles).write(folder)


if __name__ == "__main__":
    typer.run(main)
