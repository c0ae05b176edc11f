"""The base of the kinds whose items are arrays of floats, in the data's own units and order of axes."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from driftguide import options
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.data.reading import Size, read_images, reading_options, sides
from driftguide.data.units import Axes
from driftguide.evaluation.measures import ValueMeasures
from driftguide.kinds.kind import Input, Kind, Original, Store, npy_bytes
from driftguide.kinds.pictures import as_image_set
from driftguide.kinds.stores import ArrayStore, FileStore
from driftguide.results import Manifest
from driftguide.support.errors import InputError


class ValueKind(Kind):
    suffix = ".npy"
    measures = ValueMeasures()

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
        for index in range(len(items)):
            yield Original(items.name(index), partial(read, index), self)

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
        return npy_bytes(self.in_units(planes))

    def store(self, folder: Path, *, one_shape: bool) -> Store:
        return ArrayStore(folder) if one_shape else FileStore(folder)

    def describe(self) -> Manifest:
        return {**super().describe(), "axes": self.axes.model_dump(mode="json")}

    def as_data(self, items: Tensor, classes: list[str | None]) -> ImageSet:
        return ImageSet.from_array(items.numpy(), classes, self._format_of(items[0]))
