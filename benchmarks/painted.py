"""Solar cells for the defect maps: sound ones with painted cracks and blots, and the real grades."""

import csv
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

TEST_SHARE = 0.15


def cells(grade: float) -> list[Path]:
    """From the package `elpv-dataset`."""
    folder = Path(str(files("elpv_dataset") / "data"))
    rows = csv.reader((folder / "labels.csv").read_text().splitlines(), delimiter=" ", skipinitialspace=True)
    return [folder / row[0] for row in rows if float(row[1]) == grade]


def paint(image: Image.Image, rng: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    """The image with one to three dark cracks or blots, and their mask."""
    side = min(image.size)
    shade = np.zeros(image.size[::-1])
    mask = np.zeros(shade.shape, dtype=bool)
    for _ in range(rng.integers(1, 4)):
        layer = Image.new("L", image.size)
        centre = rng.uniform(0.12, 0.88, 2) * image.size
        if rng.random() < 0.5:
            angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.3, rng.integers(5, 14)).cumsum()
            points = centre + (0.035 * side * np.stack([np.cos(angles), np.sin(angles)], 1)).cumsum(0)
            ImageDraw.Draw(layer).line(points.flatten().tolist(), 255, int(rng.integers(2, 5)), "curve")
        else:
            radii = rng.uniform(0.015, 0.07, 2) * side
            ImageDraw.Draw(layer).ellipse([*(centre - radii), *(centre + radii)], 255)
        mask |= np.asarray(layer) > 0
        soft = np.asarray(layer.filter(ImageFilter.GaussianBlur(0.7))) / 255
        shade = np.maximum(shade, rng.uniform(0.2, 0.55) * soft)
    return Image.fromarray((np.asarray(image) * (1 - shade)).round().astype(np.uint8)), Image.fromarray(mask)


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, compress_level=1)


def _split(rng: np.random.Generator) -> str:
    return "test" if rng.random() < TEST_SHARE else "train"


def write_painted(folder: Path, seed: int) -> None:
    """`data/SPLIT/CLASS/`, and the test split's `masks/`. A sound cell has no mask."""
    rng = np.random.default_rng(seed)
    for number, path in enumerate(cells(0)):
        image = Image.open(path).convert("L")
        split = _split(rng)
        if number % 2:
            image, mask = paint(image, rng)
            if split == "test":
                _save(mask, folder / "masks" / path.name)
        _save(image, folder / "data" / split / ("healthy", "defective")[number % 2] / path.name)


def write_graded(folder: Path, seed: int) -> None:
    """The cells of the grades 0 and 1, laid out as `write_painted` does."""
    rng = np.random.default_rng(seed)
    for grade, name in enumerate(("healthy", "defective")):
        for path in cells(grade):
            _save(Image.open(path).convert("L"), folder / "data" / _split(rng) / name / path.name)
