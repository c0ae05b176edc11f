"""The base of the kinds whose items are arrays of floats, in the data's own units and order of axes."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from driftguide import options
from driftguide.data.forms.arrays import npy_bytes
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.data.reading import Size, read_images, reading_options, sides
from driftguide.data.units import Axes
from driftguide.evaluation.measures import ValueMeasures
from driftguide.kinds.kind import Input, Kind, Original, Store, file_of
from driftguide.kinds.pictures import as_image_set
from driftguide.kinds.stores import ArrayStore, FileStore
from driftguide.results import Manifest
from driftguide.support.errors import InputError


class ValueKind(Kind):
    suffix = ".npy"
    measures = ValueMeasures()
    far: ClassVar[float] = 2.0
    """The size of a scaled value that is far outside the training data."""
    max_far_share: ClassVar[float] = 0.02
    """The share of a channel's values that may be far, as outliers are."""

    @property
    def axes(self) -> Axes:
        assert self.format.units is not None
        return self.format.units.axes

    def originals(self, given: Input, size: Size | None, reading: options.Reading) -> Iterator[Original]:
        """The items of `given`, in which NaN marks a gap to fill."""
        if isinstance(given, Tensor | np.ndarray):
            items = self._from_array(np.asarray(torch.as_tensor(given).detach().cpu()))
        elif isinstance(given, str | os.PathLike):
            layout: dict[str, Any] = {**reading_options(self.format), **reading}
            shown_at = size or self.format.shape[1:]
            items = read_images(given, size=shown_at, need_labels=False, allow_gaps=True, **layout)
        else:
            items = as_image_set(given, self.format.peak)
        items = items.as_format(self.format.at_size(*sides(size)) if size else self.format)
        read = items.whole if size is None else lambda index: items[index][0]
        for part in self.judged_together(items):
            self._refuse_far_values(part)
        for index in range(len(items)):
            original = Original(items.name(index), partial(read, index), self, file_of(given, items, index))
            yield original if size else original._replace(read_exact=partial(self._exact, items, index))

    def _exact(self, items: ImageSet, index: int) -> Tensor:
        planes = torch.from_numpy(items.picture(index).pixels).movedim(2, 0)
        return self.axes.from_planes(planes[None])[0]

    def judged_together(self, items: ImageSet) -> Iterator[ImageSet]:
        """The groups of items in which values far outside the model's range are counted."""
        return (items.subset([index]) for index in range(len(items)))

    def _refuse_far_values(self, items: ImageSet) -> None:
        """Refuse items in other units than the model's. Their results would be wrong, and look plausible."""
        assert self.format.units is not None
        planes = torch.cat([items.whole(index).flatten(1) for index in range(len(items))], 1)
        shares = (planes.abs() > self.far).sum(1) / planes.isfinite().sum(1).clamp(min=1)
        if shares.max() <= self.max_far_share:
            return
        channel = int(shares.argmax())
        values = self.format.units.unscale(planes[:, None])[channel]
        values = values[values.isfinite()]
        low, high = self.format.units.lows[channel], self.format.units.highs[channel]
        raise InputError(
            f"In {items.name(0)}, channel {channel + 1} runs from {values.min():.4g} to {values.max():.4g}, "
            f"but the model knows {low:.4g} to {high:.4g}. Give values in the units of its training data."
        )

    def _from_array(self, values: NDArray[Any]) -> ImageSet:
        shape = self.axes.shape
        if shape not in (values.shape, values.shape[1:]) or not values.size or np.isinf(values).any():
            raise InputError(
                f"Give finite values of the shape {shape}, or a batch of them, not of {values.shape}."
            )
        values = values.reshape(-1, *shape)
        return ImageSet.from_array(values, [None] * len(values), self.format)

    def read(self, path: Path) -> Tensor:
        return self.as_planes(torch.from_numpy(np.load(path, allow_pickle=False)))

    def as_planes(self, item: Tensor) -> Tensor:
        return self._format_of(item).from_units(item[None])[0]

    def _format_of(self, item: Tensor) -> ImageFormat:
        """This format at the size of an item that is in the user's axes."""
        if item.shape == self.axes.shape:
            return self.format
        return self.format.at_size(*self.axes.model_copy(update={"shape": item.shape}).planes[1:])

    def in_units(self, planes: Tensor) -> Tensor:
        return self.format.in_units(planes[None])[0]

    def encode(self, planes: Tensor) -> bytes:
        return npy_bytes(self.in_units(planes).numpy())

    def store(self, folder: Path, *, one_shape: bool) -> Store:
        return ArrayStore(folder) if one_shape else FileStore(folder)

    def describe(self) -> Manifest:
        return {**super().describe(), "axes": self.axes.model_dump(mode="json")}

    def as_data(self, items: Tensor, classes: list[str | None]) -> ImageSet:
        return ImageSet.from_array(items.numpy(), classes, self._format_of(items[0]))
