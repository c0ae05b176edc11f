"""Finished samples, in memory and on the disk."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.data.npz_writer import NpzWriter
from driftguide.data.pixels import to_pil
from driftguide.pipeline.job import Batch, Job
from driftguide.plots.grid import Grid, png_bytes
from driftguide.support.errors import InputError
from driftguide.support.files import claim_numbered, write_bytes, write_json, writing_to
from driftguide.support.names import folder_name
from driftguide.support.world import World

_DEFAULT_PARENT = Path("samples")
_SUMMARIES = ("manifest.json", "grid.png", "sheet.png", "samples.npz", "trajectory.png", "trajectory.gif")


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """`images` is a float NCHW tensor in [−1, 1]. `classes` holds each one's class, or None."""

    images: Tensor
    classes: list[str | None]
    job: Job

    @classmethod
    def collect(cls, job: Job, world: World) -> Self:
        batches = list(job.batches(world))
        classes = [name for batch in batches for name in batch.classes]
        return cls(torch.cat([batch.images for batch in batches]), classes, job)

    @property
    def manifest(self) -> dict[str, Any]:
        return self.job.manifest()

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"<{len(self)} driftguide samples>"

    def _repr_png_(self) -> bytes:
        return png_bytes(self.grid())

    def grid(self, *, labelled: bool = True) -> Image.Image:
        return Grid().add(self.images, self.classes if labelled else [None] * len(self)).picture()

    def to_pil(self) -> list[Image.Image]:
        return [to_pil(image, self.job.model.image.peak) for image in self.images]

    def as_data(self) -> ImageSet:
        """What `read_images` would give for the saved files."""
        return ImageSet.from_tensor(self.images, self.classes, self.job.model.image.peak)

    def save(self, out: str | os.PathLike[str], *, npz: bool = False) -> Path:
        """Write the images, the grid and the manifest, as the command `sample` does."""
        batch, folder = Batch(range(len(self)), self.images, self.classes), Path(out).expanduser()
        write_run(folder, [batch], self.job, World.join(torch.device("cpu")), npz=npz)
        return folder


def write_run(
    out: Path | None, batches: Iterable[Batch], job: Job, world: World, *, npz: bool = False
) -> dict[str, Any]:
    """Write batches as they come. However the run ends, its grid and manifest describe what was written."""
    folder = world.on_leader(lambda: _claim(out or claim_numbered(_DEFAULT_PARENT)))
    grid, written, peak = Grid(), 0, job.model.image.peak
    archive = NpzWriter(job.model.classes, peak) if npz else None

    def write_images(batch: Batch) -> None:
        shown = grid.shown
        for index, image, name in zip(*batch, strict=True):
            parent = folder / "images" / ("" if name is None else folder_name(name))
            write_bytes(parent / f"{index}.png", png_bytes(to_pil(image, peak)))
        if grid.add(batch.images, batch.classes).shown != shown:
            write_bytes(folder / "grid.png", grid.png())
        if archive:
            archive.add(batch.images, batch.classes)

    def write_summary() -> None:
        write_json(folder / "manifest.json", job.manifest() | {"count": written})
        write_bytes(folder / "grid.png", grid.png())
        for name, content in job.pictures().items():
            write_bytes(folder / name, content)
        if archive:
            archive.write(folder / "samples.npz")

    try:
        for batch in batches:
            world.on_leader(partial(write_images, batch))
            written += len(batch.indices)
            if written == len(batch.indices):
                world.on_leader(write_summary)
    except BaseException:
        with suppress(OSError, InputError):
            if world.leads and written:
                write_summary()
            elif world.leads:
                (folder / "images").rmdir()
        raise
    world.on_leader(write_summary)
    return job.manifest() | {"count": written, "out": str(folder)}


def _claim(folder: Path) -> Path:
    """Making `images` is the claim: of two runs that race for a folder, only one can."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if not any((folder / name).exists() for name in _SUMMARIES):
            with suppress(FileExistsError):
                (folder / "images").mkdir()
                return folder
    raise InputError(f"{folder} already holds images, which are never overwritten. Choose another --out.")
