"""Finished samples, in memory and on the disk."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from driftguide.data.pixels import to_pil
from driftguide.pipeline.sample_job import Batch, SampleJob
from driftguide.plots.grid import Grid, png_bytes
from driftguide.support.errors import InputError
from driftguide.support.files import write_bytes, write_json, writing_to
from driftguide.support.names import folder_name
from driftguide.support.world import World

_DEFAULT_PARENT = Path("samples")


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """`images` is a float NCHW tensor in [−1, 1]. `classes` holds each one's class, or None."""

    images: Tensor
    classes: list[str | None]
    manifest: dict[str, Any]
    peak: int = 255

    @classmethod
    def collect(cls, job: SampleJob, world: World) -> "Samples":
        batches = list(job.batches(world))
        classes = [name for batch in batches for name in batch.classes]
        return cls(
            torch.cat([batch.images for batch in batches]), classes, job.manifest(), job.model.image.peak
        )

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"<{len(self)} driftguide samples>"

    def _repr_png_(self) -> bytes:
        return png_bytes(self.grid())

    def grid(self) -> Image.Image:
        return Grid().add(self.images, self.classes).picture()

    def to_pil(self) -> list[Image.Image]:
        return [to_pil(image, self.peak) for image in self.images]

    def save(self, out: str | os.PathLike[str]) -> Path:
        """Write the images, the grid and the manifest, as the command `sample` does."""
        batch, folder = Batch(range(len(self)), self.images, self.classes), Path(out).expanduser()
        write_run(folder, [batch], lambda: self.manifest, self.peak, World.join(torch.device("cpu")))
        return folder


def write_run(
    out: Path | None,
    batches: Iterable[Batch],
    manifest: Callable[[], dict[str, Any]],
    peak: int,
    world: World,
) -> dict[str, Any]:
    """Write batches as they come. However the run ends, its grid and manifest describe what was written."""
    folder = world.on_leader(lambda: _claim(out) if out else _claim_next())
    grid, written = Grid(), 0

    def write_images(batch: Batch) -> None:
        for index, image, name in zip(*batch, strict=True):
            parent = folder / "images" / ("" if name is None else folder_name(name))
            write_bytes(parent / f"{index}.png", png_bytes(to_pil(image, peak)))
        grid.add(batch.images, batch.classes)

    def write_summary() -> None:
        write_json(folder / "manifest.json", manifest() | {"count": written})
        write_bytes(folder / "grid.png", grid.png())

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
    return manifest() | {"count": written, "out": str(folder)}


def _claim(folder: Path) -> Path:
    """Making `images` is the claim: of two runs that race for a folder, only one can."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if not ((folder / "manifest.json").exists() or (folder / "grid.png").exists()):
            with suppress(FileExistsError):
                (folder / "images").mkdir()
                return folder
    raise InputError(f"{folder} already holds images, which are never overwritten. Choose another --out.")


def _claim_next() -> Path:
    with writing_to(_DEFAULT_PARENT):
        _DEFAULT_PARENT.mkdir(exist_ok=True)
        for number in count(1):
            with suppress(FileExistsError):
                (folder := _DEFAULT_PARENT / f"{number:03}").mkdir()
                break
    return _claim(folder)
