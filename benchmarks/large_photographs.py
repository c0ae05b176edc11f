"""`restore` on whole photographs, beside BM3D, bicubic enlargement and another checkout."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import typer
from PIL import Image
from scipy.ndimage import maximum_filter, minimum_filter

import driftguide as dg
from benchmarks.commands import report, run
from benchmarks.denoising import Array, decibels, peer, restored, stored

SIGMA = 25
FACTOR = 4
FILTERS = ("BICUBIC", "LANCZOS", "BOX")
# A place is as clear as sky if the square around it spans few levels. A speck is a large error there.
SQUARE = 25
CLEAR_SPAN = 12
SPECK = 12


def noisy(clean: Array, seed: int = 0) -> Array:
    return stored(clean + SIGMA * np.random.default_rng(seed).standard_normal(clean.shape))


def picture(image: Array) -> Image.Image:
    return Image.fromarray(stored(image).astype(np.uint8))


def resized(image: Array, zoom: float, kernel: str = "BICUBIC") -> Array:
    height, width = (round(side * zoom) for side in image.shape[:2])
    return np.asarray(picture(image).resize((width, height), Image.Resampling[kernel]), float)


def specks(image: Array, clean: Array) -> int:
    square = SQUARE, SQUARE, 1
    is_clear = (maximum_filter(clean, square) - minimum_filter(clean, square)).max(2) <= CLEAR_SPAN
    return int((is_clear & (np.abs(image - clean).max(2) > SPECK)).sum())


def denoising(photographs: Sequence[Array]) -> None:
    scores = []
    for seed, clean in enumerate(photographs):
        given = noisy(clean, seed)
        results = restored("photo", given, denoise=True), peer(given, SIGMA)
        scores.append([decibels(stored(result), clean) for result in results])
    ours, theirs = np.transpose(scores)
    means = {"ours": ours.mean(), "bm3d": theirs.mean(), "least_gain": (ours - theirs).min()}
    report("denoising", {name: round(value, 2) for name, value in means.items()})


def enlarging(photographs: Sequence[Array]) -> None:
    for kernel in FILTERS:
        scores = []
        for clean in photographs:
            small = resized(clean, 1 / FACTOR, kernel)
            results = stored(restored("photo", small, upscale=FACTOR)), resized(small, FACTOR)
            scores.append([[decibels(result, clean), specks(result, clean)] for result in results])
        for name, (each, counts) in zip(("ours", "bicubic"), np.transpose(scores, (1, 2, 0)), strict=True):
            report(f"shrunk by {kernel}, {name}", {"decibels": round(each.mean(), 2), "specks": counts.sum()})


def mosaic(photographs: Sequence[Array], height: int, width: int) -> Array:
    """The photographs side by side, which stand in for a large one."""
    lying = [image if image.shape[0] < image.shape[1] else image.swapaxes(0, 1) for image in photographs]
    down, across = np.min([image.shape[:2] for image in lying], 0)
    grid = -(-height // down), -(-width // across)
    tiles = np.resize([image[:down, :across] for image in lying], (*grid, down, across, 3))
    return np.hstack(list(np.hstack(list(tiles))))[:height, :width]


def command(given: Array, clean: Array, *flags: object, source: Path | None = None) -> dict[str, Any]:
    """The figures of one whole command, with Python's start, under this checkout or that source."""
    with (
        TemporaryDirectory() as folder,
        patch.dict(os.environ, {"PYTHONPATH": str(source)} if source else {}),
    ):
        picture(given).save(f"{folder}/in.png")
        began = time.perf_counter()
        result = run("restore", f"{folder}/in.png", *flags, "--out", f"{folder}/out")
        seconds = round(time.perf_counter() - began, 1)
        (file,) = Path(folder, "out/images").rglob("*.png")
        image = np.asarray(Image.open(file), float)
    figures = {"seconds": seconds, "decibels": decibels(image, clean), "specks": specks(image, clean)}
    return figures | {key: result[key] for key in ("precision", "peak_megabytes")}


def speed(photographs: Sequence[Array], other: Path) -> None:
    large, medium = mosaic(photographs, 1152, 1728), mosaic(photographs, 480, 640)
    jobs = {
        "denoising 2 megapixels": (noisy(large), large, "--denoise"),
        "enlarging to 640x480": (resized(medium, 1 / FACTOR), medium, "--upscale", FACTOR),
    }
    command(large[:32, :32], large[:32, :32], "--denoise", source=other / "src")  # It tunes itself once.
    for title, job in jobs.items():
        before, theirs, after = (command(*job, source=source) for source in (None, other / "src", None))
        ours = max(before, after, key=lambda figures: figures["seconds"])
        report(f"{title}, the other checkout", theirs)
        report(title, ours | {"times_as_fast": round(theirs["seconds"] / ours["seconds"], 1)})
        if "--denoise" in job[2:]:
            began = time.perf_counter()
            score = decibels(peer(job[0], SIGMA), large)
            seconds = time.perf_counter() - began
            figures = {"seconds": round(seconds, 1), "times_as_slow": round(seconds / ours["seconds"], 1)}
            report(f"{title}, BM3D", figures | {"decibels": score})


def memory(photographs: Sequence[Array]) -> None:
    clean = mosaic(photographs, 2000, 3000)
    report("denoising 6 megapixels", command(noisy(clean), clean, "--denoise"))
    report("enlarging to 6 megapixels", command(resized(clean, 1 / FACTOR), clean, "--upscale", FACTOR))


def main(data: Path, other: Path | None = None, parts: str = "denoising,enlarging,memory") -> None:
    """DATA holds clean photographs. With OTHER, a checkout, the commands are timed in turns with its own."""
    images = dg.read_images(data)
    pictures = (np.asarray(dg.to_pil(images.whole(index)), float) for index in range(len(images)))
    photographs = [one[: len(one) // FACTOR * FACTOR, : one.shape[1] // FACTOR * FACTOR] for one in pictures]
    for part in (denoising, enlarging, memory):
        if part.__name__ in parts:
            part(photographs)
    if other:
        speed(photographs, other.resolve())


if __name__ == "__main__":
    typer.run(main)
