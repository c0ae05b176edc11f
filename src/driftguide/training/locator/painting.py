"""Made-up defects, painted on sound images. Their masks are exact, which no user's are.

They need not look like the real ones. They teach what it is to differ from the surface around, and how far
such a place reaches (Zavrtanik et al. 2021).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor

from driftguide.data.crops import mirrored
from driftguide.networks.layers import local_mean

Plane = NDArray[np.float32]
_USUAL_SIDE = 320
_TEXTURE_CELL = 8
_LINE_STEP = 5
# In a larger part the defect would be the rule, and on a darker ground it would not show.
_MOST_AREA = 0.45
_LEAST_BRIGHTNESS = 0.06


class Marked(NamedTuple):
    """A C×H×W image with values from 0 to 1, and the H×W mask of its defects."""

    image: Tensor
    mask: Tensor


@dataclass(frozen=True)
class Painter:
    rng: np.random.Generator
    unit: float
    """The size of the images, as a share of that for which the lengths here are given."""

    @classmethod
    def for_images(cls, images: Sequence[Tensor], rng: np.random.Generator) -> Self:
        return cls(rng, math.sqrt(median(image[0].numel() for image in images)) / _USUAL_SIDE)

    def painted(self, image: Tensor, donor: Tensor, regions: float = 0.65) -> Marked:
        """The image with up to three lines or spots, and with the probability `regions` a wide region.

        Some take the texture of the `donor`.
        """
        marked = Marked(image, torch.zeros(image.shape[1:], dtype=torch.bool))
        if self._chance(regions):
            marked = self._with_region(marked, donor)
        for _ in range(self.rng.integers(not marked.mask.any(), 4)):
            marked = self._with_line(marked) if self._chance(0.5) else self._with_spot(marked, donor)
        return marked

    def _with_line(self, marked: Marked) -> Marked:
        size = marked.mask.shape
        line = self._line(size)
        fading = (0.85 + 0.25 * self._noise(size, self.rng.uniform(3, 10))).clip(0, 1)
        mask = _values(line.filter(ImageFilter.GaussianBlur(1))) > 0.13
        fill = self._shaded(marked.image, self.rng.uniform(0.15, 0.6), darker=0.8)
        return _laid_on(marked, fill, _values(line) * fading, mask)

    def _with_spot(self, marked: Marked, donor: Tensor) -> Marked:
        opacity = self._blob(marked.mask.shape, max(2, self._spread(3, 20) * self.unit))
        fill = self._retextured(marked.image, donor) if self._chance(0.6) else marked.image
        fill = self._shaded(fill, self.rng.uniform(0.15, 0.6), darker=0.8)
        return _laid_on(marked, self._rimmed(fill, opacity), opacity, opacity > 0.2)

    def _with_region(self, marked: Marked, donor: Tensor) -> Marked:
        size = marked.mask.shape
        is_band = self._chance(0.5)
        opacity = self._band(size) if is_band else self._blob(size, self._spread(20, 80) * self.unit)
        is_retextured = self._chance(0.85)
        fill = self._retextured(marked.image, donor) if is_retextured else marked.image
        fill = self._shaded(fill, self._spread(0.04 if is_retextured else 0.08, 0.4), darker=0.55)
        return _laid_on(marked, fill if is_band else self._rimmed(fill, opacity), opacity, opacity > 0.4)

    def _line(self, size: torch.Size) -> Image.Image:
        """A line that is straight, bent or jagged. Some run along an axis, as machines' marks do."""
        count = max(2, round(self._spread(25, 300) * self.unit / _LINE_STEP))
        heading = self.rng.uniform(0, math.tau) if self._chance(0.7) else self._right_angle()
        turns = self.rng.normal(0, 0.12, count).cumsum() + self.rng.normal(0, 0.5, count)
        angles = heading + self.rng.random() * turns
        points = _LINE_STEP * np.stack([np.cos(angles), np.sin(angles)], 1).cumsum(0)
        points += self.rng.random(2) * size[::-1] - points[count // 2]
        doubled = Image.new("L", (2 * size[1], 2 * size[0]))
        ImageDraw.Draw(doubled).line((2 * points).ravel().tolist(), 255, round(self._spread(2, 10)), "curve")
        return doubled.reduce(2)

    def _blob(self, size: torch.Size, radius: float) -> Plane:
        """The opacity of a ragged ellipse. Some lie on an edge, as chips do."""
        centre = self.rng.random(2)
        if self._chance(0.35):
            centre[self.rng.integers(2)] = self.rng.integers(2)
        angle = self.rng.uniform(0, math.pi)
        stretch = self._spread(1, 1.8)
        along = _ramp(size, centre, angle) / stretch
        across = _ramp(size, centre, angle + math.pi / 2) * stretch
        ragged = radius * self.rng.uniform(0, 0.25) * self._noise(size, radius)
        depth = radius - np.sqrt(along**2 + across**2) + ragged
        return (depth / self._spread(1, max(1, radius / 8)) + 0.5).clip(0, 1)

    def _band(self, size: torch.Size) -> Plane:
        """The opacity of all that lies beyond a wavy line."""
        ramp = _ramp(size, np.zeros(2), self._right_angle() + self.rng.normal(0, 0.15))
        ramp = ramp + self.rng.uniform(0, 5) * self._noise(size, 80)
        depth = float(np.quantile(ramp[::4, ::4], self.rng.uniform(0.05, 0.4))) - ramp
        return (depth / self._spread(1, 5) + 0.5).clip(0, 1)

    def _retextured(self, image: Tensor, donor: Tensor) -> Tensor:
        """The image's own light, with the donor's fine texture made clearly rougher or smoother."""
        donor = donor.transpose(1, 2) if self._chance(0.2) else donor
        zoom = self._spread(0.8, 1.6)
        for axis in (1, 2):
            side = donor.shape[axis]
            places = (torch.arange(image.shape[axis]) / zoom + self.rng.uniform(0, side)).long()
            donor = donor.index_select(axis, mirrored(places, side))
        light, donors_light = local_mean(torch.stack([image, donor]), _TEXTURE_CELL)
        texture = donor - donors_light
        as_rough = (image - light).abs().mean() / (texture.abs().mean() + 1e-3)
        return light + texture * as_rough * self._spread(1.2, 2.5) ** float(self.rng.choice([-1, 1]))

    def _shaded(self, image: Tensor, amount: float, darker: float) -> Tensor:
        """The image made darker, with that probability, or else lighter, and a little tinted."""
        change = amount * torch.from_numpy(self.rng.normal(1, 0.15, (len(image), 1, 1))).float()
        return image * (1 - change if self._chance(darker) else 1 + change)

    def _rimmed(self, fill: Tensor, opacity: Plane) -> Tensor:
        """The fill, perhaps with the uneven shadow that a hollow has along its edge."""
        if self._chance(0.6):
            return fill
        blur = ImageFilter.GaussianBlur(self.rng.uniform(0.8, 2))
        inside = _values(Image.fromarray((255 * opacity).astype(np.uint8)).filter(blur))
        shadow = (1 - inside) * (0.8 + 0.4 * self._noise(opacity.shape, 10)).clip(0, 1.3)
        return fill * torch.from_numpy(1 - self.rng.uniform(0.4, 1.4) * shadow)

    def _noise(self, size: tuple[int, ...], cell: float) -> Plane:
        """Smooth noise of about unit deviation, whose bumps are a `cell` wide."""
        knots = self.rng.standard_normal([int(side / cell) + 3 for side in size], dtype=np.float32)
        return np.asarray(Image.fromarray(knots).resize((size[1], size[0]), Image.Resampling.BICUBIC))

    def _spread(self, low: float, high: float) -> float:
        """A number whose logarithm is uniform."""
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def _right_angle(self) -> float:
        return int(self.rng.integers(4)) * math.pi / 2

    def _chance(self, probability: float) -> bool:
        return self.rng.random() < probability


def _values(picture: Image.Image) -> Plane:
    return np.asarray(picture, np.float32) / np.float32(255)


def _ramp(size: torch.Size, centre: NDArray[np.float64], angle: float) -> Plane:
    """Each pixel's distance along a direction, from a centre that is given as shares of the sides."""
    rows, columns = (np.arange(side) - share * side for side, share in zip(size, centre, strict=True))
    return (rows[:, None] * math.cos(angle) + columns * math.sin(angle)).astype(np.float32)


def _laid_on(marked: Marked, fill: Tensor, opacity: Plane, mask: NDArray[np.bool_]) -> Marked:
    image = marked.image
    if not 0 < mask.mean() < _MOST_AREA or image.numpy()[:, mask].mean() < _LEAST_BRIGHTNESS:
        return marked
    painted = image.lerp(fill, torch.from_numpy(opacity).float()).clamp(0, 1)
    return Marked(painted, marked.mask | torch.from_numpy(mask))
