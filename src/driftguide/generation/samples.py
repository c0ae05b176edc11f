"""Finished results in memory: plain data, which holds nothing of the model."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import torch
from PIL import Image
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.generation.jobs.job import ChangeMap, Result
from driftguide.generation.writer import Header, write_run
from driftguide.kinds.kind import Slot
from driftguide.plots.grid import png_bytes
from driftguide.plots.maps import difference_map, overlay, signed_map
from driftguide.results import Json, Manifest
from driftguide.support.errors import InputError
from driftguide.support.world import World


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    images: Tensor
    """Floats in [−1, 1], as NCHW. Results of real images whose sizes differ are a list of CHW tensors.

    Signals and images with channels of their own are in the data's units and axes.
    """
    slots: Sequence[Slot]
    manifest: Manifest
    pictures: Mapping[str, bytes]
    """The files that are saved beside the grid, such as a trajectory."""
    header: Header

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"<{len(self)} driftguide samples>"

    def _repr_png_(self) -> bytes:
        return png_bytes(self.grid())

    @property
    def classes(self) -> list[str | None]:
        """The class that each result was steered to, or None."""
        return [slot.label for slot in self.slots]

    @property
    def format(self) -> ImageFormat:
        """The model's format."""
        return self.header.kind.format

    def grid(self, *, labelled: bool = True) -> Image.Image:
        grid = self.header.kind.grid(self.header.bands)
        return grid.add(self.planes(self.images), self.classes if labelled else [None] * len(self)).picture()

    def to_pil(self) -> list[Image.Image]:
        """A picture of each result. Gray images keep a depth of more than 8 bits."""
        return [slot.kind.to_pil(one) for slot, one in zip(self.slots, self.planes(self.images), strict=True)]

    def previews(self) -> list[Image.Image]:
        """An 8-bit picture of each result, for a screen."""
        return list(map(self.header.kind.picture, self.planes(self.images)))

    def planes(self, images: Tensor) -> list[Tensor]:
        """Each of `images` or `originals` as C×H×W, in the model's scale."""
        return list(map(self.header.kind.as_planes, images))

    def as_data(self) -> ImageSet:
        """The data set that `read_images` would give for the saved files."""
        if isinstance(self.images, list):
            raise InputError("These images differ in size. Save them, and read the folder with a `size`.")
        deepest = max(self.slots, key=lambda slot: slot.kind.format.peak)
        return deepest.kind.as_data(self.images, self.classes)

    def save(self, out: str | os.PathLike[str], *, npz: bool = False) -> Path:
        """Write the results, the grid and the manifest, as the command `sample` does."""
        world = World.join(torch.device("cpu"))
        return Path(write_run(_FinishedRun(self), out, world, npz=npz)["out"])

    def results(self) -> list[Result]:
        return list(map(Result, self.slots, map(Slot.as_planes, self.slots, self.images)))


@dataclass(frozen=True, eq=False, repr=False)
class Edits(Samples):
    originals: Tensor
    """The input of each result."""
    maps: Tensor
    """Each input's map, H×W: how much its results differ from it, as a share of the range."""

    def sheet(self) -> Image.Image:
        """The first edits, each beside its original and its overlay."""
        return Image.open(io.BytesIO(self.pictures["sheet.png"])).copy()

    def difference_maps(self) -> list[Image.Image]:
        """A picture of the size of each result's change."""
        return [difference_map(change.abs().mean(0)) for change in self._changes()]

    def signed_maps(self) -> list[Image.Image]:
        """A picture of each result's change: red where it became brighter, and blue where darker."""
        return [signed_map(change.mean(0)) for change in self._changes()]

    def overlays(self) -> list[Image.Image]:
        """Each input, with its map drawn over it."""
        return list(map(overlay, self._inputs()[:: self.manifest["each"]], self.maps))

    def results(self) -> list[Result]:
        results = super().results()
        each = self.manifest["each"]
        inputs = self._inputs()
        for last, values in zip(range(each - 1, len(self), each), self.maps, strict=True):
            stem = self.manifest["edits"][last]["map"]
            results[last] = replace(results[last], map=ChangeMap(stem, inputs[last], values))
        return results

    def _inputs(self) -> list[Tensor]:
        return [planes.nan_to_num() for planes in self.planes(self.originals)]

    def _changes(self) -> list[Tensor]:
        """Each result less its input, as a share of the range."""
        pairs = zip(self._inputs(), self.planes(self.images), strict=True)
        return [(result - original) / 2 for original, result in pairs]


def stacked(images: Sequence[Tensor]) -> Any:
    """The images as one tensor, or as a list if their shapes differ."""
    return torch.stack(list(images)) if len({image.shape for image in images}) == 1 else list(images)


class _FinishedRun:
    """Samples in memory, as a run of one batch that the writer can take."""

    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self.header = replace(samples.header, is_repeatable=False)

    def slots(self, indices: Sequence[int]) -> list[Slot]:
        return [self._samples.slots[index] for index in indices]

    def batches(self, world: World, first: int = 0) -> list[list[Result]]:
        key = self.header.records_key
        results = self._samples.results()
        records = cast(Json, self._samples.manifest)[key] if key else [None] * len(results)
        return [[replace(result, record=record) for result, record in zip(results, records, strict=True)]]

    def resume(self, earlier: Manifest, saved: Iterator[Result]) -> int:
        raise AssertionError("A run that is not repeatable is never resumed.")

    def in_precision(self, precision: str | None) -> "_FinishedRun":
        return self

    def manifest(self) -> Manifest:
        return deepcopy(self._samples.manifest)

    def summary(self) -> Manifest:
        return self._samples.manifest

    def pictures(self) -> Mapping[str, bytes]:
        return self._samples.pictures
