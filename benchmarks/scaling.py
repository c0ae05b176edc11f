"""How reading time and peak memory grow with ten times the images."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from PIL import Image

from benchmarks.commands import report, run
from driftguide import read_images


def write_data(folder: Path, count: int) -> list[Path]:
    """The same random 64×64 colour images as class folders of PNGs, and as one array."""
    images = np.random.default_rng(0).integers(256, size=(count, 64, 64, 3), dtype=np.uint8)
    for index, image in enumerate(images):
        (parent := folder / "png" / f"class{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(parent / f"{index}.png", compress_level=0)
    np.save(folder / "images.npy", images)
    return [folder / "png", folder / "images.npy"]


def measure(count: int) -> dict[str, float]:
    figures = {}
    with TemporaryDirectory() as name:
        folder = Path(name)
        for data in write_data(folder, count):
            began = time.perf_counter()
            read_images(data)
            figures[f"{data.name}: seconds to read"] = round(time.perf_counter() - began, 3)
            trained = run(
                "train", data, "--out", folder / f"{data.stem}-run", "--preset", "tiny", "--steps", 50
            )
            figures[f"{data.name}: megabytes to train"] = trained["peak_megabytes"]
        sampled = run(
            "sample", folder / "png-run", "-n", count // 10, "--steps", 2, "--out", folder / "samples"
        )
        figures["megabytes to sample a tenth as many"] = sampled["peak_megabytes"]
    return figures


def main(count: int = 1000) -> None:
    small, large = measure(count), measure(10 * count)
    for name, value in small.items():
        report(
            name, {f"{count}": value, f"{10 * count}": large[name], "ratio": round(large[name] / value, 2)}
        )


if __name__ == "__main__":
    typer.run(main)
