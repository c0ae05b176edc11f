"""The real items that an edit or a restoration starts from, each whole and at its own size."""

import hashlib
import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from torch import Tensor

from driftguide import options
from driftguide.data.pixels import luma
from driftguide.generation.destinations import destinations, root_of
from driftguide.generation.request import RealDataRequest
from driftguide.kinds.kind import Input, Kind, Original, as_list, input_name
from driftguide.support.errors import InputError


class Originals:
    """The inputs of a request as one list. Each is read once now, and again when it is used."""

    def __init__(self, request: RealDataRequest, kind: Kind, mask: Input | None = None) -> None:
        """The file of a `mask` is left out, even if it lies among the inputs."""
        parts = as_list(request.images)
        # With `like`, the options for reading are those of the examples.
        reading = request.reading if request.goals.like is None else options.Reading()
        by_part = [
            (part, _without(mask, part, kind.originals(part, request.size, reading))) for part in parts
        ]
        self.items = items = [item for _, of_part in by_part for item in of_part]
        if not items:
            raise InputError(f"There are no {kind.noun} to work on. Give a file or a folder.")
        self.sources = list(map(input_name, parts))
        self.names = [item.name for item in items]
        self.forms = [item.kind for item in items]
        self.destinations = destinations(by_part, request.each)
        """The file of each result, if its input is in one."""
        self.planes = lru_cache(1)(lambda number: items[number].read().contiguous())
        self.shapes: list[tuple[int, ...]] = []
        self.gapped: set[int] = set()
        """The numbers of the items that have missing values."""
        hashed = hashlib.sha256()
        for number in range(len(items)):
            planes = self.planes(number)
            self.shapes.append(tuple(planes.shape))
            if planes.isnan().any():
                self.gapped.add(number)
            hashed.update(planes.numpy().data)
        self.digest = hashed.hexdigest()[:16]
        """A name for all the values, so that a stopped run is finished only from the same inputs."""

    def __len__(self) -> int:
        return len(self.names)


def _without(mask: Input | None, given: Input, items: Iterable[Original]) -> list[Original]:
    if not (isinstance(mask, str | os.PathLike) and isinstance(given, str | os.PathLike)):
        return list(items)
    path = root_of(mask) / Path(mask).name
    folder = root_of(given)
    return [item for item in items if folder / item.name != path]


def with_channels(image: Tensor, channels: int) -> Tensor:
    """A colour image as gray, or a gray one repeated over that many channels."""
    return luma(image) if image.shape[-3] > channels else image.expand(*image.shape[:-3], channels, -1, -1)
