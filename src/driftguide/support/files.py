"""Writing files so that a crash leaves either the old content or the new."""

import errno
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from driftguide.support import signals
from driftguide.support.errors import InputError

_PARTIAL = ".partial"


def exists(path: str | Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 - Path.exists raises on a name that is too long


def user_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises on a slip such as ~runs


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn a failure of the file system into a message about `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {_cause_and_remedy(path, error)}.") from error


def _cause_and_remedy(path: Path, error: OSError) -> str:
    file = next(filter(os.path.isfile, (path, *path.parents)), None)
    if file and isinstance(error, FileExistsError | NotADirectoryError):
        return f"{file} is a file, where a folder is needed. Choose another name, or move that file"
    cause = error.strerror or str(error)
    # A library's own error has no number, and may well be about space.
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None):
        return f"{cause}. Free some space or choose a folder that you can write to"
    return f"{cause}. Choose another place, which you can write to"


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and on the disk."""
    partial = _partial_in(path.parent)
    try:
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a place to write to. Its files move into `folder` together, and only if all were written."""
    with partial_folder(folder) as stage:
        with signals.raised():
            yield stage
        with writing_to(folder), signals.deferred():
            # A description makes a folder a model, so those come last.
            for path in sorted(
                filter(Path.is_file, stage.rglob("*")), key=lambda path: path.suffix == ".json"
            ):
                target = folder / path.relative_to(stage)
                target.parent.mkdir(parents=True, exist_ok=True)
                path.replace(target)


@contextmanager
def partial_folder(parent: Path) -> Iterator[Path]:
    """Yield a place for files that are not to be kept. `remove_partial_files` finds it after a kill."""
    folder = _partial_in(parent)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def locked(folder: Path) -> Iterator[Path]:
    """Make `folder`, and keep other writers out. A new folder that stays empty is removed again."""
    is_new = not exists(folder)
    lock = FileLock(folder / ".lock", timeout=0)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()  # The system releases it when its holder dies, however it dies.
        except Timeout as error:
            raise InputError(
                f"Another process is writing into {folder}. Wait for it, or choose another folder."
            ) from error
    try:
        yield folder
    finally:
        with suppress(OSError):
            (folder / ".lock").unlink()
        lock.release()
        with suppress(OSError):
            if is_new:
                folder.rmdir()


def _partial_in(folder: Path) -> Path:
    return folder / f".{secrets.token_hex(6)}{_PARTIAL}"


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


@contextmanager
def durable_update(path: Path) -> Iterator[BinaryIO]:
    """Open a file to change it in place. The change is on the disk when the block ends."""
    with writing_to(path), path.open("r+b") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def append_bytes(path: Path, content: bytes) -> None:
    with durable_update(path) as file:
        file.seek(0, os.SEEK_END)
        file.write(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, json_bytes(content))


def json_bytes(content: Any) -> bytes:
    return (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode()


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as JSON: {error}. Restore the file or correct it.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object. Restore the file or correct it.")
    return content


def remove_partial_files(folder: Path) -> None:
    """Delete what killed writers left behind. Only the holder of the folder's lock may call this."""
    for path in folder.rglob(f".*{_PARTIAL}"):
        if re.fullmatch(r"\.[0-9a-f]{12}", path.stem):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def claim_numbered(parent: Path) -> Path:
    """Make the next free folder of `parent/001`, `parent/002` and so on."""
    with writing_to(parent):
        parent.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            with suppress(FileExistsError):
                (folder := parent / f"{number:03}").mkdir()
                break
    return folder


def report_folder(out: str | os.PathLike[str] | None, names: Sequence[str]) -> Path | None:
    """Make `out`, which must hold none of `names`. Ask before the work, so that a refusal costs no time."""
    if out is None:
        return None
    folder = user_path(out)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if taken := [name for name in names if (folder / name).exists()]:
            raise InputError(f"{folder} already holds {taken[0]}, which would be lost. Choose another `out`.")
    return folder
