"""A run's folder. However the run ends, its files agree, and the same request finishes it."""

import json
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol, cast

from torch import Tensor

from driftguide.aims.classes import take_turns
from driftguide.data.arrays.npz_writer import NpzWriter
from driftguide.data.pixels import ImageFormat
from driftguide.generation.stores import LABELS, VALUES, ArrayStore, PngStore, Store
from driftguide.plots.pictures import grid_for
from driftguide.plots.series import Bands
from driftguide.results import Manifest
from driftguide.support import signals
from driftguide.support.console import log
from driftguide.support.errors import InputError, StoppedError
from driftguide.support.files import (
    claim_numbered,
    exists,
    locked,
    read_json,
    user_path,
    write_bytes,
    write_json,
)
from driftguide.support.world import World

_DEFAULT_PARENT = Path("samples")
_MANIFEST = "manifest.json"
_NPZ = "samples.npz"
# Drawing large images again after every batch would take longer than making them.
_WORK_FOR_EACH_DRAWING = 20
_OWN_FILES = (
    "images",
    "maps",
    VALUES,
    _MANIFEST,
    _NPZ,
    "grid.png",
    "sheet.png",
    "trajectory.png",
    "trajectory.gif",
)
# The keys of a manifest in which two runs may differ and still make the same images.
_INCIDENTAL = {
    *("model", "classifier", "hub", "images", "like", "mask", "batch_size", "device", "versions", "count"),
    *(
        "network_calls",
        "seconds",
        "effective_sample_size",
        "targets",
        "edits",
        "restorations",
        "measurement_error",
    ),
    *("reconstruction_error", "reconstruction_psnr", "trajectory"),
}


class Batch(NamedTuple):
    indices: range
    images: Tensor | Sequence[Tensor]
    classes: list[str | None]
    files: Mapping[str, bytes] = {}
    """What belongs with these images, by its path in the folder."""


class Writable(Protocol):
    """See `Run`."""

    PICTURED: ClassVar[int]
    known_classes: Sequence[str]
    peak: int
    image: ImageFormat
    bands: Bands
    repeatable: bool

    def manifest(self) -> Manifest: ...

    def pictures(self) -> Mapping[str, bytes]: ...

    def resume(self, earlier: Manifest) -> int: ...

    def batches(self, world: World, first: int = 0) -> Iterable[Batch]: ...


def write_run(run: Writable, out: str | os.PathLike[str] | None, world: World, *, npz: bool) -> Manifest:
    """Write batches as they come, into `out` or a numbered folder. Return the manifest."""
    writer = _Writer(run, npz)
    with ExitStack() as stack, signals.raised():
        folder, first, earlier = world.on_leader(lambda: writer.open(out, stack))
        if earlier and not world.leads:
            run.resume(earlier)
        try:
            for batch in run.batches(world, first):
                with signals.deferred():
                    world.on_leader(lambda: writer.add(batch))  # noqa: B023
        except BaseException as error:
            with suppress(OSError, InputError), signals.noted():
                if world.leads:
                    writer.finish()
            if isinstance(error, StoppedError | KeyboardInterrupt) and writer.count:
                log.warning(f"{writer.count:,} images are in {folder}. The same command finishes the run.")
            raise
        with signals.deferred():
            return {**world.on_leader(writer.finish), "out": str(folder)}


class _Writer:
    def __init__(self, run: Writable, npz: bool) -> None:
        self.run = run
        self.count = 0
        self._grid = grid_for(run.image, run.bands)
        if npz and run.image.units:
            raise InputError(f"`npz` is for gray or colour images. These are written as {VALUES}. Drop it.")
        self._archive = NpzWriter(run.known_classes, run.peak) if npz else None
        self._manifest = run.manifest()
        self._resumed_at = 0
        self._drawn = 0
        self._pictured = 0
        self._next_drawing = 0.0

    def open(self, out: str | os.PathLike[str] | None, stack: ExitStack) -> tuple[Path, int, Manifest | None]:
        """Lock the folder. Return it, the first image to make, and the manifest of a run to finish."""
        self.folder = self._default_folder(stack) if out is None else user_path(out)
        if out is not None:
            stack.enter_context(locked(self.folder))
        image = self.run.image
        self._store: Store = (
            ArrayStore(self.folder, image) if image.units else PngStore(self.folder, self.run.peak)
        )
        earlier = self._unfinished(self.folder)
        if earlier is None and any(
            exists(self.folder / name) for name in (*_OWN_FILES, *[LABELS] * bool(image.units))
        ):
            raise InputError(
                f"{self.folder} already holds images, which are never overwritten. Choose another `out`."
            )
        if earlier is None:
            return self.folder, 0, None
        if exists(self.folder / _NPZ):
            self._archive = NpzWriter(self.run.known_classes, self.run.peak)
        self._read_back(earlier["count"])
        self._manifest = earlier
        log.info(f"Finishing the run in {self.folder}, from image {self.count:,}.")
        return self.folder, self.run.resume(earlier), earlier

    def add(self, batch: Batch) -> None:
        """A resumed run may make its first images again, for its pictures. Those are not written twice."""
        skipped = max(0, self.count - batch.indices.start)
        if skipped >= len(batch.indices):
            return
        if self.count == self._resumed_at:
            # A manifest before any image, and no archive until the end: then even `kill -9` leaves a run.
            self._write_manifest()
            (self.folder / _NPZ).unlink(missing_ok=True)
        for image, name in zip(batch.images[skipped:], batch.classes[skipped:], strict=True):
            self._store.add(image, name)
        for name, content in batch.files.items():
            write_bytes(self.folder / name, content)
        self._remember(batch.images[skipped:], batch.classes[skipped:])
        self._manifest = self.run.manifest()
        # A resumed run relies on the pictures, once it has as many images as they show.
        is_due = time.monotonic() >= self._next_drawing or self._pictured < self.run.PICTURED <= self.count
        if is_due and self._store.saved == self.count:
            self._draw()
        if self._store.saved == self.count < self._manifest["n"]:
            self._write_manifest()

    def finish(self) -> Manifest:
        if self.count > self._resumed_at:
            self._store.flush()
            self._draw()
            if self._archive:
                self._archive.write(self.folder / _NPZ)
            self._write_manifest(last=True)
        return {**self._manifest, "count": self.count}

    def _draw(self) -> None:
        began = time.monotonic()
        if self._drawn != self._grid.shown:
            write_bytes(self.folder / "grid.png", self._grid.png())
            self._drawn = self._grid.shown
        if self._pictured < min(self.count, self.run.PICTURED):
            for name, content in self.run.pictures().items():
                write_bytes(self.folder / name, content)
            self._pictured = self.count
        self._next_drawing = began + _WORK_FOR_EACH_DRAWING * (time.monotonic() - began)

    def _write_manifest(self, *, last: bool = False) -> None:
        """Each sample's targets are written once, as their list can be long."""
        manifest = {key: value for key, value in self._manifest.items() if last or key != "targets"}
        write_json(self.folder / _MANIFEST, manifest | {"count": self.count})

    def _remember(self, images: Tensor | Sequence[Tensor], classes: Sequence[str | None]) -> None:
        self.count += len(images)
        self._grid.add(images, classes)
        if self._archive:
            self._archive.add(images, classes)

    def _read_back(self, count: int) -> None:
        """The grid and the archive also need the `count` images that the stopped run wrote."""
        if count and self._archive and self.run.peak > 255 and self.run.image.channels > 1:
            raise InputError("Cannot finish the archive: colour PNGs hold only 8 bits. Choose another `out`.")
        classes = take_turns(self._manifest["classes"] or [None], range(count))
        for image, name in zip(self._store.take_over(classes), classes, strict=True):
            self._remember(image[None], [name])
        self._resumed_at = count

    def _default_folder(self, stack: ExitStack) -> Path:
        """The latest numbered folder with this run unfinished and nobody at work on it, or else a new one."""
        for manifest in sorted(_DEFAULT_PARENT.glob(f"[0-9]*/{_MANIFEST}"), reverse=True):
            if self._unfinished(manifest.parent):
                with suppress(InputError):
                    return stack.enter_context(locked(manifest.parent))
        return stack.enter_context(locked(claim_numbered(_DEFAULT_PARENT)))

    def _unfinished(self, folder: Path) -> Manifest | None:
        """The manifest in `folder`, if it is of this very request and has images left to make."""
        request = json.loads(json.dumps(self._manifest))
        with suppress(InputError):
            earlier = read_json(folder / _MANIFEST)
            same = all(earlier.get(key) == request.get(key) for key in {*earlier, *request} - _INCIDENTAL)
            if self.run.repeatable and same and earlier["count"] < earlier["n"]:
                return cast(Manifest, earlier)
        return None
