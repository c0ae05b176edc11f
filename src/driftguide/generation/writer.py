"""Writing a run's folder. However the run ends, its files agree, and the same request finishes it."""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, cast

from driftguide.data.arrays.npz_writer import NpzWriter
from driftguide.data.files.tree import DAMAGE
from driftguide.generation.jobs.job import Result
from driftguide.kinds.kind import Kind, Slot
from driftguide.plots.series import Bands
from driftguide.results import Json, Manifest
from driftguide.support import signals
from driftguide.support.console import log
from driftguide.support.errors import InputError, StoppedError
from driftguide.support.files import (
    append_bytes,
    claim_numbered,
    exists,
    locked,
    read_json,
    remove_partial_files,
    user_path,
    write_bytes,
    write_json,
)
from driftguide.support.world import World

_DEFAULT_PARENT = Path("samples")
_MANIFEST = "manifest.json"
_RECORDS = "records.jsonl"
_NPZ = "samples.npz"
_PICTURES = ("grid.png", "sheet.png", "trajectory.png", "trajectory.gif")
_OWN_FILES = ("images", "maps", "samples.npy", _MANIFEST, _RECORDS, _NPZ, *_PICTURES)
# Drawing large images again after every batch would take longer than making them.
_WORK_FOR_EACH_DRAWING = 20
# The keys of a manifest in which two runs may differ and still make the same results.
_INCIDENTAL = {
    *(
        "model",
        "classifier",
        "hub",
        "images",
        "like",
        "mask",
        "batch_size",
        "device",
        "versions",
        "trajectory",
    ),
    *("guidance", "noun", "crop", "count", "network_calls", "seconds", "targets", "edits", "restorations"),
    *(
        "effective_sample_size",
        "measurement_error",
        "reconstruction_error",
        "reconstruction_psnr",
        "outcomes",
    ),
}


@dataclass(frozen=True)
class Header:
    """What must be known of a run before its first result."""

    kind: Kind
    known_classes: Sequence[str]
    """All of the model's classes. A result's label is its class's place here."""
    bands: Bands
    has_one_form: bool
    is_repeatable: bool
    pictured: int
    records_key: str | None


class Writable(Protocol):
    """A run as the writer needs it. See `Run`."""

    header: Header

    def slots(self, indices: Sequence[int]) -> list[Slot]: ...

    def batches(self, world: World, first: int = 0) -> Iterable[list[Result]]: ...

    def resume(self, earlier: Manifest, saved: Iterator[Result]) -> int: ...

    def in_precision(self, precision: str | None) -> "Writable": ...

    def summary(self) -> Manifest: ...

    def manifest(self) -> Manifest: ...

    def pictures(self) -> Mapping[str, bytes]: ...


def write_run(run: Writable, out: str | os.PathLike[str] | None, world: World, *, npz: bool) -> Manifest:
    """Write batches as they come, into `out` or a numbered folder. Return the manifest."""
    run = run.in_precision(world.on_leader(lambda: _begun_precision(run.summary(), out)))
    writer = _Writer(run, npz)
    with ExitStack() as stack, signals.raised():
        folder, first = world.on_leader(lambda: writer.open(out, stack))
        try:
            for batch in run.batches(world, first):
                with signals.deferred():
                    world.on_leader(lambda: writer.add(batch))  # noqa: B023
        except BaseException as error:
            with suppress(OSError, InputError), signals.noted():
                if world.leads:
                    writer.finish()
            if isinstance(error, StoppedError | KeyboardInterrupt) and writer.count:
                noun = run.header.kind.noun
                log.warning(f"{writer.count:,} {noun} are in {folder}. The same command finishes the run.")
            raise
        with signals.deferred():
            return {**world.on_leader(writer.finish), "out": str(folder)}


class _Writer:
    """While a run goes on, its manifest has no long lists, and its records are appended to a file."""

    def __init__(self, run: Writable, npz: bool) -> None:
        self._run = run
        self._header = header = run.header
        self._grid = header.kind.grid(header.bands)
        self._archive = self._new_archive() if npz else None
        self._request_digest = _request_digest(run.summary())
        self.count = 0
        self._files: list[str] = []
        self._is_numbered = False
        """Whether the run was begun by 0.2.0, which wrote every result under its index."""
        self._resumed_at = 0
        self._drawn = 0
        self._pictured = 0
        self._next_drawing = 0.0

    def _new_archive(self) -> NpzWriter:
        self._header.kind.require_pictures("`npz`")
        if not self._header.has_one_form:
            raise InputError("An archive holds images of one size and depth. Drop `npz`, or give `size`.")
        return NpzWriter(self._header.known_classes, self._run.slots([0])[0].kind.format.peak)

    def open(self, out: str | os.PathLike[str] | None, stack: ExitStack) -> tuple[Path, int]:
        """Lock the folder. Return it, and the index of the first result to make."""
        self._folder = folder = (
            self._default_folder(stack) if out is None else stack.enter_context(locked(user_path(out)))
        )
        self._store = self._header.kind.store(folder, one_shape=self._header.has_one_form)
        self._records: list[Json] = []
        if earlier := self._unfinished(folder):
            return folder, self._take_over(earlier)
        if any(exists(folder / name) for name in (*_OWN_FILES, *self._store.names)):
            raise InputError(
                f"{folder} already holds results, which are never overwritten. Choose another `out`."
            )
        return folder, 0

    def add(self, batch: Sequence[Result]) -> None:
        """Write a batch. A resumed run may make its first results again, and those are passed over."""
        batch = [self._placed(result) for result in batch if result.slot.position >= self.count]
        if not batch:
            return
        if self.count == self._resumed_at:
            self._begin()
        self._store.add([result.slot for result in batch], [result.planes for result in batch])
        for result in batch:
            self._write_map(result)
        if self._header.records_key:
            append_bytes(self._folder / _RECORDS, _json_lines(result.record for result in batch))
        for result in batch:
            self._remember(result)
        # A resumed run relies on the pictures, once it has as many results as they show.
        if time.monotonic() >= self._next_drawing or self._pictured < self._header.pictured <= self.count:
            self._draw()
        # The last batch counts only once the archive and the whole manifest are written too.
        if self.count < self._run.summary()["n"]:
            self._write_summary()

    def finish(self) -> Manifest:
        manifest: Manifest = {**self._run.manifest(), "count": self.count}
        if key := self._header.records_key:
            # A batch may have been made, and then stopped before it was written.
            records = zip(cast(Json, manifest)[key], self._files, strict=False)
            cast(Json, manifest)[key] = [record | {"file": file} for record, file in records]
        if self.count > self._resumed_at:
            self._draw()
            if self._archive:
                self._archive.write(self._folder / _NPZ)
            write_json(self._folder / _MANIFEST, manifest)
            (self._folder / _RECORDS).unlink(missing_ok=True)
        return manifest

    def _placed(self, result: Result) -> Result:
        """A result whose record names its file."""
        slot = result.slot._replace(destination=None) if self._is_numbered else result.slot
        return replace(
            result, slot=slot, record=result.record and result.record | {"file": self._store.path(slot)}
        )

    def _begin(self) -> None:
        """Write a manifest before any result, and drop a stale archive. Then even `kill -9` leaves a run."""
        has_records = self._header.records_key is not None
        if has_records and self._records:
            write_bytes(self._folder / _RECORDS, _json_lines(self._records))
        self._write_summary()
        if has_records and not self._records:
            write_bytes(self._folder / _RECORDS, b"")
        (self._folder / _NPZ).unlink(missing_ok=True)

    def _write_map(self, result: Result) -> None:
        if result.map:
            for name, content in self._header.kind.map_files(*result.map).items():
                write_bytes(self._folder / name, content)

    def _write_summary(self) -> None:
        summary = {key: value for key, value in self._run.summary().items() if key != "target_turns"}
        write_json(self._folder / _MANIFEST, summary | {"request": self._request_digest, "count": self.count})

    def _remember(self, result: Result) -> Result:
        self.count += 1
        if result.record:
            self._files.append(self._store.path(result.slot))
        self._grid.add([result.planes], [result.slot.label])
        if self._archive:
            self._archive.add([result.planes], [result.slot.label])
        return result

    def _draw(self) -> None:
        began = time.monotonic()
        if self._drawn != self._grid.shown:
            write_bytes(self._folder / "grid.png", self._grid.png())
            self._drawn = self._grid.shown
        if self._pictured < min(self.count, self._header.pictured):
            for name, content in self._run.pictures().items():
                write_bytes(self._folder / name, content)
            self._pictured = self.count
        self._next_drawing = began + _WORK_FOR_EACH_DRAWING * (time.monotonic() - began)

    def _take_over(self, earlier: Manifest) -> int:
        """Read a stopped run's results back, for the grid, the archive and the run's own report."""
        remove_partial_files(self._folder)
        if exists(self._folder / _NPZ):
            self._archive = self._new_archive()
        slots = self._run.slots(range(earlier["count"]))
        if (
            slots
            and self._archive
            and slots[0].kind.format.peak > 255
            and self._header.kind.format.channels > 1
        ):
            raise InputError("Cannot finish the archive: colour PNGs hold only 8 bits. Choose another `out`.")
        try:
            self._records = self._earlier_records(earlier)
            named = zip(self._records, map(self._store.path, slots), strict=False)
            self._is_numbered = any(record.get("file") != file for record, file in named)
            if self._is_numbered:
                slots = [slot._replace(destination=None) for slot in slots]
            records: Sequence[Json | None] = self._records or [None for _ in slots]
            saved = zip(slots, self._store.take_over(slots), records, strict=True)
            first = self._run.resume(earlier, (self._remember(Result(*parts)) for parts in saved))
        except (*DAMAGE, LookupError) as error:
            raise InputError(f"Cannot finish the run: {error}. Choose another `out`.") from error
        self._resumed_at = self.count
        log.info(
            f"Finishing the run in {self._folder}, of which {self.count:,} {self._header.kind.noun} are done."
        )
        return first

    def _earlier_records(self, earlier: Mapping[str, Any]) -> list[Json]:
        key = self._header.records_key
        if key is None or not earlier["count"]:
            return []
        if key in earlier:
            return earlier[key][: earlier["count"]]
        lines = (self._folder / _RECORDS).read_bytes().splitlines()
        return list(map(json.loads, lines[: earlier["count"]]))

    def _default_folder(self, stack: ExitStack) -> Path:
        """The latest numbered folder with this run unfinished and nobody at work on it, or else a new one."""
        for manifest in _numbered_manifests():
            if self._unfinished(manifest.parent):
                with suppress(InputError):
                    return stack.enter_context(locked(manifest.parent))
        return stack.enter_context(locked(claim_numbered(_DEFAULT_PARENT)))

    def _unfinished(self, folder: Path) -> Manifest | None:
        """The manifest in `folder`, if it is of this very request and has results left to make."""
        with suppress(InputError):
            earlier = read_json(folder / _MANIFEST)
            if self._header.is_repeatable and _is_unfinished(earlier, self._request_digest):
                return cast(Manifest, earlier)
        return None


def _numbered_manifests() -> list[Path]:
    return sorted(_DEFAULT_PARENT.glob(f"[0-9]*/{_MANIFEST}"), reverse=True)


def _is_unfinished(earlier: Mapping[str, Any], request_digest: str) -> bool:
    is_same = (earlier.get("request") or _request_digest(earlier)) == request_digest
    return is_same and earlier["count"] < earlier["n"]


def _begun_precision(summary: Manifest, out: str | os.PathLike[str] | None) -> str | None:
    """The precision of a stopped run that differs from this one in nothing else, or else this one's own."""
    for path in _numbered_manifests() if out is None else [user_path(out) / _MANIFEST]:
        with suppress(InputError):
            earlier = read_json(path)
            if _is_unfinished(earlier, _request_digest({**summary, "precision": earlier.get("precision")})):
                return earlier.get("precision")
    return summary.get("precision")


def _request_digest(manifest: Mapping[str, Any]) -> str:
    """A name for everything in a manifest that decides the results."""
    deciding = {key: value for key, value in manifest.items() if key not in _INCIDENTAL and value is not None}
    # Reading every number as a float makes 2 and 2.0 the same.
    plain = json.loads(json.dumps(deciding), parse_int=lambda text: float(text) if len(text) < 16 else text)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]


def _json_lines(records: Iterable[Json | None]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()
