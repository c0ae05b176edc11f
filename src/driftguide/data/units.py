"""Data that is not gray or colour pixels: signals, and images with channels of their own.

Inside driftguide it is laid out as images are, C×H×W with values near [−1, 1]. A signal is one row high.
"""

import math
from typing import Annotated, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from driftguide.support.records import Record

MAX_CHANNELS = 512
MAX_LENGTH = 16_384
# Past this ratio of a channel's offset to its spread, float32 would lose the signal's own digits.
_FLOAT32_OFFSET = 1000


class Axes(Record):
    """How the user lays out one item."""

    shape: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    channels_last: bool = False

    @property
    def planes(self) -> tuple[int, int, int]:
        """The item's channels, height and width."""
        shape = (self.shape[-1], *self.shape[:-1]) if self.channels_last else self.shape
        return (1, 1, shape[0]) if len(shape) == 1 else (shape[0], math.prod(shape[1:-1]), shape[-1])

    @property
    def is_series(self) -> bool:
        return len(self.shape) < 3

    def at_size(self, height: int, width: int) -> Self:
        channels = self.planes[0]
        if (height, width) == self.planes[1:]:
            return self
        sides = (width,) if self.is_series else (height, width)
        own = () if len(self.shape) == 1 else (channels,)
        return self.model_copy(update={"shape": sides + own if self.channels_last else own + sides})

    def as_planes(self, items: Tensor) -> Tensor:
        return (items.movedim(-1, 1) if self.channels_last else items).reshape(len(items), *self.planes)

    def from_planes(self, planes: Tensor) -> Tensor:
        shape = self.at_size(*planes.shape[2:]).shape
        return (planes.movedim(1, -1) if self.channels_last else planes).reshape(len(planes), *shape)


class Units(Record):
    """The user's order of axes, and the range of each channel that is scaled to [−1, 1]."""

    axes: Axes
    lows: tuple[float, ...]
    """For each channel, the value that −1 stands for."""
    highs: tuple[float, ...]
    bounded: bool
    """Whether all values lie in the ranges. A signal's range is two deviations around its mean."""

    @model_validator(mode="after")
    def _has_each_channel(self) -> Self:
        if not len(self.lows) == len(self.highs) == self.axes.planes[0] or min(self._halves) <= 0:
            raise ValueError("each channel needs a low and, above it, a high")
        return self

    @classmethod
    def unscaled(cls, shape: tuple[int, ...]) -> Self:
        axes = Axes.parse({"shape": shape}, "The shape")
        return cls(axes=axes, lows=(-1.0,) * axes.planes[0], highs=(1.0,) * axes.planes[0], bounded=False)

    @property
    def _halves(self) -> NDArray[Any]:
        return np.subtract(self.highs, self.lows) / 2

    def _scale(self, like: Tensor) -> tuple[Tensor, Tensor]:
        centres = np.add(self.lows, self._halves)
        wide = like.dtype == torch.float64 or (np.abs(centres) > _FLOAT32_OFFSET * self._halves).any()
        both = torch.tensor(np.stack([centres, self._halves]), dtype=torch.float64 if wide else torch.float32)
        centre, half = both.to(like.device)[..., None, None]
        return centre, half

    def scaled(self, planes: Tensor) -> Tensor:
        centre, half = self._scale(planes)
        return ((planes - centre) / half).float()

    def unscale(self, planes: Tensor) -> Tensor:
        centre, half = self._scale(planes)
        return planes * half + centre


class ChannelSurvey:
    """Each channel's range, mean and variance, gathered a chunk at a time."""

    def __init__(self, axes: Axes) -> None:
        self.axes = axes
        self._origin: NDArray[Any] | None = None
        self._sums = np.zeros((3, axes.planes[0]))
        self._lows = np.full(axes.planes[0], np.inf)
        self._highs = -self._lows

    def add(self, pixels: NDArray[Any]) -> None:
        """Count in values whose last axis is the channels. NaN is left out."""
        values = pixels.reshape(-1, pixels.shape[-1]).astype(np.float64)
        self._lows = np.fmin(self._lows, np.fmin.reduce(values))
        self._highs = np.fmax(self._highs, np.fmax.reduce(values))
        if self._origin is None:
            self._origin = np.nan_to_num(self._lows, posinf=0)  # Squares far from 0 would lose their digits.
        moved = values - self._origin
        self._sums += [np.isfinite(moved).sum(0), np.nansum(moved, 0), np.nansum(moved**2, 0)]

    def units(self) -> Units:
        lows = np.nan_to_num(self._lows, posinf=0)
        highs = np.nan_to_num(self._highs, neginf=0)
        if self.axes.is_series:
            mean, power = self._sums[1:] / np.maximum(self._sums[0], 1)
            reach = 2 * np.sqrt(np.maximum(power - mean**2, 0))
            lows = self._origin + mean - reach
            highs = self._origin + mean + reach
        # A channel that never varies gets a range too narrow to show.
        highs = np.maximum(highs, lows + np.maximum(np.abs(lows) * 1e-12, 1e-30))
        return Units(axes=self.axes, lows=tuple(lows), highs=tuple(highs), bounded=not self.axes.is_series)
