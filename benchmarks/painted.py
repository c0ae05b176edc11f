"""Data for the defect maps: solar cells with painted defects, their real grades, and stained textures."""

import csv
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy.ndimage import gaussian_filter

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


def write_stained(folder: Path, seed: int, count: int = 500) -> None:
    """Brushed surfaces of many sizes under uneven light. A third have a wide, soft stain, or fray."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        shape = rng.integers(120, 330, 2)
        noise = rng.standard_normal((3, *shape))
        grain = gaussian_filter(noise[0], (6, 0.7))
        light = gaussian_filter(noise[1], 60)
        image = rng.uniform(80, 150) + 9 * grain / grain.std() + 5 * light / light.std()
        split = _split(rng)
        name = f"{number:03}.png"
        if defective := number % 3 == 0:
            places = np.indices(shape) - rng.uniform(0.2, 0.8, (2, 1, 1)) * shape[:, None, None]
            distance = np.linalg.norm(places / rng.uniform(12, 55, (2, 1, 1)), axis=0)
            fray = gaussian_filter(noise[2], 1.2)
            change = rng.choice([-1, 1]) * rng.uniform(20, 40) if number % 2 else 12 * fray / fray.std()
            image += change / (1 + np.exp(np.minimum(10 * (distance - 1), 50)))
            if split == "test":
                _save(Image.fromarray(distance < 1), folder / "masks" / name)
        picture = Image.fromarray(image.clip(0, 255).astype(np.uint8))
        _save(picture, folder / "data" / split / ("healthy", "defective")[defective] / name)
