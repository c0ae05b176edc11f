"""Finished samples in memory: plain data, which holds nothing of the model."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat, to_pil
from driftguide.generation.writer import Batch, write_run
from driftguide.plots.grid import png_bytes
from driftguide.plots.maps import difference_map, overlay
from driftguide.plots.pictures import grid_for, picture
from driftguide.plots.series import Bands
from driftguide.results import Manifest
from driftguide.support.errors import InputError
from driftguide.support.world import World


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    images: Tensor
    """Floats in [−1, 1], as NCHW. Results of real images whose sizes differ are a list of CHW tensors.

    Signals and images with channels of their own are in the data's units and axes.
    """
    classes: list[str | None]
    """The class that each image was steered to, or None."""
    manifest: Manifest
    pictures: Mapping[str, bytes]
    """Files that are saved beside the grid, such as a trajectory."""
    known_classes: Sequence[str]
    """All of the model's. An image's label is its class's place here."""
    peak: int
    """The value of white in a saved image."""
    format: ImageFormat
    """The model's."""
    bands: Bands

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"<{len(self)} driftguide samples>"

    def _repr_png_(self) -> bytes:
        return png_bytes(self.grid())

    def grid(self, *, labelled: bool = True) -> Image.Image:
        return (
            grid_for(self.format, self.bands)
            .add(self.planes(self.images), self.classes if labelled else [None] * len(self))
            .picture()
        )

    def to_pil(self) -> list[Image.Image]:
        """Values in units get a picture to look at."""
        if self.format.units:
            return [picture(image, self.format) for image in self.planes(self.images)]
        return [to_pil(image, self.peak) for image in self.images]

    def planes(self, images: Tensor) -> list[Tensor]:
        """Each of `images` or `originals` as C×H×W, in the model's scale."""
        if not self.format.units:
            return list(images)
        last = self.format.units.axes.channels_last
        sizes = [
            self.format.shape[1:] if self.format.is_series else one.shape[:2] if last else one.shape[1:]
            for one in images
        ]
        return [
            self.format.at_size(*size).from_units(one[None])[0]
            for one, size in zip(images, sizes, strict=True)
        ]

    def as_data(self) -> ImageSet:
        """What `read_images` would give for the saved files."""
        if isinstance(self.images, list):
            raise InputError("These images differ in size. Save them, and read the folder with a `size`.")
        if self.format.units:
            kind = self.format.at_size(*self.planes(self.images[:1])[0].shape[1:])
            return ImageSet.from_array(self.images.numpy(), self.classes, kind)
        return ImageSet.from_tensor(self.images, self.classes, self.peak)

    def save(self, out: str | os.PathLike[str], *, npz: bool = False) -> Path:
        """Write the images, the grid and the manifest, as the command `sample` does."""
        world = World.join(torch.device("cpu"))
        return Path(write_run(_Finished(self), out, world, npz=npz)["out"])

    def files(self) -> Mapping[str, bytes]:
        """Those that belong with single images."""
        return {}


@dataclass(frozen=True, eq=False, repr=False)
class Edits(Samples):
    originals: Tensor
    """The input of each result."""
    maps: Tensor
    """For each input, H×W: how much its results differ from it, as a share of the range."""

    def sheet(self) -> Image.Image:
        """The first edits, each beside its original and its overlay."""
        return Image.open(io.BytesIO(self.pictures["sheet.png"])).copy()

    def difference_maps(self) -> list[Image.Image]:
        pairs = zip(self.planes(self.originals), self.planes(self.images), strict=True)
        return [difference_map((result - original).abs().mean(0) / 2) for original, result in pairs]

    def overlays(self) -> list[Image.Image]:
        """Each input, with its map drawn over it."""
        return list(map(overlay, self.planes(self.originals[:: self.manifest["each"]]), self.maps))

    def files(self) -> Mapping[str, bytes]:
        each = self.manifest["each"]
        inputs = zip(
            self.manifest["edits"][::each], self.planes(self.originals[::each]), self.maps, strict=True
        )
        files: dict[str, bytes] = {}
        for edit, original, change in () if self.format.is_series else inputs:
            files |= map_files(edit["map"], original, change)
        return files


def map_files(stem: str, original: Tensor, change: Tensor) -> dict[str, bytes]:
    values = io.BytesIO()
    np.save(values, change.numpy())
    return {f"maps/{stem}.npy": values.getvalue(), f"maps/{stem}.png": png_bytes(overlay(original, change))}


def stacked(images: Sequence[Tensor]) -> Any:
    """One tensor, or the list if the shapes differ."""
    return torch.stack(list(images)) if len({image.shape for image in images}) == 1 else list(images)


class _Finished:
    """Samples in memory, in the form of a run that the writer takes."""

    PICTURED: ClassVar[int] = 1
    repeatable = False

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        self.known_classes = samples.known_classes
        self.peak = samples.peak
        self.image = samples.format
        self.bands = samples.bands

    def manifest(self) -> Manifest:
        return self.samples.manifest

    def pictures(self) -> Mapping[str, bytes]:
        return self.samples.pictures

    def resume(self, earlier: Manifest) -> int:
        return 0

    def batches(self, world: World, first: int = 0) -> list[Batch]:
        samples = self.samples
        return [Batch(range(len(samples)), samples.planes(samples.images), samples.classes, samples.files())]
