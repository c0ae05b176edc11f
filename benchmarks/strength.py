"""The fitted strength on classes that overlap: each class's brightness, real and sampled."""

from importlib.resources import files
from tempfile import TemporaryDirectory

import numpy as np
import torch
import typer

import driftguide as dg
from benchmarks.commands import report


def made_up() -> dg.ImageSet:
    """Gradients of 16×16 pixels, whose gray level is normal around 115 or 145, with a deviation of 20."""
    rng = np.random.default_rng(1)
    labels = np.arange(1200) % 2
    ramp = np.linspace(-1, 1, 16)
    level, down, across = rng.normal(0, [20, 12, 12], (len(labels), 3)).T[..., None, None]
    gray = (115 + 30 * labels)[:, None, None] + level + down * ramp[:, None] + across * ramp
    images = torch.from_numpy(gray + rng.normal(0, 3, gray.shape)).float()[:, None] / 127.5 - 1
    return dg.ImageSet.from_tensor(images, [("dim", "bright")[label] for label in labels])


def solar_cells() -> dg.ImageSet:
    """The sound and the surely defective cells of the package `elpv-dataset`, at 32 pixels."""
    cells = dg.read_images(str(files("elpv_dataset") / "data" / "labels.csv"), label_column="2", size=32)
    cells = cells.with_classes(["0", "1"])
    return cells.subset(np.flatnonzero(cells.labels >= 0))


def brightness(data: dg.ImageSet) -> dict[str, str]:
    levels = (data.images(range(len(data))).mean((1, 2, 3)) + 1) * 127.5
    own = {name: levels[torch.from_numpy(data.labels == label)] for label, name in enumerate(data.classes)}
    return {name: f"{values.mean():.0f} ± {values.std():.0f}" for name, values in own.items()}


def main(solar: bool = False, minutes: float = 1.0, n: int = 200, seed: int = 2028) -> None:
    """The denoiser trains for MINUTES, and the classifier for half as long."""
    data = solar_cells() if solar else made_up()
    with TemporaryDirectory() as folder:
        dg.train(data, folder, minutes=minutes)
        strength = dg.train_classifier(data, folder, folder, minutes=minutes / 2)["strength"]
        model = dg.load(folder)
    report("real", brightness(data))
    report("fitted", brightness(model.sample("all", n, seed=seed).as_data()) | strength)
    report("scale 60", brightness(model.sample("all", n, seed=seed, scale=60).as_data()))


if __name__ == "__main__":
    typer.run(main)
