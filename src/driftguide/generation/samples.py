"""Finished samples in memory: plain data, which holds nothing of the model."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import to_pil
from driftguide.generation.writer import Batch, write_run
from driftguide.plots.edits import difference_map
from driftguide.plots.grid import Grid, png_bytes
from driftguide.results import Manifest
from driftguide.support.world import World


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    images: Tensor
    """Floats in [−1, 1], as NCHW."""
    classes: list[str | None]
    """The class that each image was steered to, or None."""
    manifest: Manifest
    pictures: Mapping[str, bytes]
    """Files that are saved beside the grid, such as a trajectory."""
    known_classes: Sequence[str]
    """All of the model's. An image's label is its class's place here."""
    peak: int
    """The value of white in a saved image."""

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"<{len(self)} driftguide samples>"

    def _repr_png_(self) -> bytes:
        return png_bytes(self.grid())

    def grid(self, *, labelled: bool = True) -> Image.Image:
        return Grid().add(self.images, self.classes if labelled else [None] * len(self)).picture()

    def to_pil(self) -> list[Image.Image]:
        return [to_pil(image, self.peak) for image in self.images]

    def as_data(self) -> ImageSet:
        """What `read_images` would give for the saved files."""
        return ImageSet.from_tensor(self.images, self.classes, self.peak)

    def save(self, out: str | os.PathLike[str], *, npz: bool = False) -> Path:
        """Write the images, the grid and the manifest, as the command `sample` does."""
        world = World.join(torch.device("cpu"))
        return Path(write_run(_Finished(self), out, world, npz=npz)["out"])


@dataclass(frozen=True, eq=False, repr=False)
class Edits(Samples):
    originals: Tensor

    def sheet(self) -> Image.Image:
        """The first edits, each beside its original, its reconstruction and its difference map."""
        return Image.open(io.BytesIO(self.pictures["sheet.png"])).copy()

    def difference_maps(self) -> list[Image.Image]:
        return list(map(difference_map, self.originals, self.images))


class _Finished:
    """Samples in memory, in the form of a run that the writer takes."""

    repeatable = False

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        self.known_classes = samples.known_classes
        self.peak = samples.peak

    def manifest(self) -> Manifest:
        return self.samples.manifest

    def pictures(self) -> Mapping[str, bytes]:
        return self.samples.pictures

    def resume(self, earlier: Manifest) -> int:
        return 0

    def batches(self, world: World, first: int = 0) -> list[Batch]:
        return [Batch(range(len(self.samples)), self.samples.images, self.samples.classes)]
