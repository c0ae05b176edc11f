"""The data sets of defects, each laid out as `images/SPLIT/{sound,defective}/` and `test-masks/`."""

import csv
import shutil
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter


def write_cells(folder: Path) -> None:
    """The solar cells of the grades 0 and 1, from the package `elpv-dataset`. They have no masks."""
    data = Path(str(files("elpv_dataset") / "data"))
    rows = csv.reader((data / "labels.csv").read_text().splitlines(), delimiter=" ", skipinitialspace=True)
    for number, (name, grade, _) in enumerate(rows):
        if label := {0: "sound", 1: "defective"}.get(float(grade)):
            target = folder / "images" / ("train" if number % 7 else "test") / label
            target.mkdir(parents=True, exist_ok=True)
            shutil.copy(data / name, target)


def write_woven(folder: Path) -> None:
    """Made-up tall strips of plain weave. A defect is a thread that is missing, or a faint scratch."""
    rng = np.random.default_rng(0)
    shape = (448, 160)
    for number in range(200):
        period = rng.uniform(7, 9)
        wobble = 25 * gaussian_filter(rng.standard_normal((2, *shape)), (0, 16, 16))
        rows, columns = (np.indices(shape) + wobble) * np.pi / period + rng.uniform(0, 7, (2, 1, 1))
        weft = np.abs(np.sin(rows)) * (1 + np.sin(rows) * np.sin(columns))
        warp = np.abs(np.sin(columns)) * (1 - np.sin(rows) * np.sin(columns))
        mask = np.zeros(shape, bool)
        shade = np.ones(shape)
        if number % 8 == 0:
            top = rng.integers(0, shape[0] - 120)
            mask[top : top + 120] = (columns // np.pi == rng.integers(4, 15))[top : top + 120]
            warp *= 1 - gaussian_filter(mask.astype(float), 0.7)
        elif number % 4 == 0:
            line = Image.new("1", shape[::-1])
            centre = rng.uniform(0.2, 0.8, 2) * shape[::-1]
            ImageDraw.Draw(line).line([tuple(centre + rng.normal(0, 35, 2)) for _ in range(2)], 1, 2)
            mask = np.asarray(line)
            shade -= 0.45 * gaussian_filter(mask.astype(float), 0.5)
        cloth = rng.uniform(0.8, 1.2) * shade * (60 + 60 * np.maximum(weft, warp)) + rng.normal(0, 6, shape)
        split = "test" if number >= 120 else "train"
        label = "defective" if mask.any() else "sound"
        _save(cloth.clip(0, 255).astype(np.uint8), folder / "images" / split / label / f"{number}.png")
        if mask.any() and split == "test":
            _save(mask, folder / "test-masks" / f"{number}.png")


def _save(pixels: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


WRITERS = {"cells": write_cells, "woven": write_woven}
