"""One view of the files in a folder, in a zip archive, or beside a single file."""

import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from driftguide.data.limits import check_expansion
from driftguide.support.console import log
from driftguide.support.errors import InputError

_JUNK = re.compile(r"(^|/)(\.|__MACOSX/|@eaDir/|thumbs\.db$|desktop\.ini$)", re.IGNORECASE)
_RUN_RECORDS = ("denoiser-training", "classifier-training", "autoencoder-training")
_REPORTS = (
    ("eval.json", "nearest.png"),
    ("likelihood.json", "likelihood.png"),
    ("tune.json", "curve.png"),
    ("drift.png", "reverse.gif"),
)
_UTF8_FLAG = 0x800
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)
"""What reading a damaged, encrypted or mislabelled file raises."""


@contextmanager
def reading(name: str | Path, kind: str) -> Iterator[None]:
    """Turn the failure to parse a file into a message that names it."""
    try:
        yield
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(
            f"Cannot read {name} as {kind}: {error}. Copy, download or save it again."
        ) from error


class Tree:
    """`names` are sorted, relative, with forward slashes. Hidden files and system litter are left out."""

    def __init__(self, root: Path, members: dict[str, str], archive: zipfile.ZipFile | None = None) -> None:
        self.root, self._members, self._archive = root, members, archive
        self.names = sorted(members)

    @classmethod
    def of_folder(cls, root: Path, *, recursive: bool = True) -> "Tree":
        with reading(root, "a folder"):
            return cls(root, _members(_walk(root, "", {root.resolve()} if recursive else None)))

    @classmethod
    def of_zip(cls, path: Path) -> "Tree":
        with reading(path, "a zip archive"):
            archive = zipfile.ZipFile(path)
        files = [info for info in archive.infolist() if not info.is_dir()]
        check_expansion(str(path), path.stat().st_size, sum(info.file_size for info in files))
        members = {_clean(_zip_name(info)): info.filename for info in files}
        return cls(path, {name: at for name, at in members.items() if not _JUNK.search(name)}, archive)

    def path(self, name: str) -> Path | None:
        """Where the file is on the disk, unless it is in an archive."""
        return None if self._archive else self.root.absolute() / self._members[name]

    def open(self, name: str) -> IO[bytes]:
        if self._archive:
            return self._archive.open(self._members[name])
        return (self.root / self._members[name]).open("rb")

    def size(self, name: str, *, packed: bool = False) -> int:
        if self._archive:
            info = self._archive.getinfo(self._members[name])
            return info.compress_size if packed else info.file_size
        return (self.root / self._members[name]).stat().st_size

    def describe(self, name: str) -> str:
        return str(self.root / name)


def is_sample_run(folder: Path) -> bool:
    return (folder / "manifest.json").is_file() and (folder / "grid.png").is_file()


def _is_report(folder: Path) -> bool:
    return any(all((folder / name).is_file() for name in names) for names in _REPORTS)


def _walk(folder: Path, prefix: str, ancestors: set[Path] | None) -> Iterator[str]:
    """Follow links to folders, as data sets are often assembled from them, but never in a circle."""
    with os.scandir(folder) as entries:
        found = [(entry.name, entry.is_dir(), entry.is_file() or entry.is_symlink()) for entry in entries]
    for name, is_folder, is_file in found:
        if _JUNK.search(name + "/" * is_folder):
            continue
        if not is_folder:
            yield from [prefix + name] * is_file
        elif ancestors is None or (real := (folder / name).resolve()) in ancestors:
            continue
        elif name in _RUN_RECORDS or is_sample_run(real) or _is_report(real):
            # With --out inside the data, previews and samples would otherwise come back as a class.
            log.warning(f"Skipped {prefix}{name}, which driftguide wrote.")
        else:
            yield from _walk(folder / name, f"{prefix}{name}/", ancestors | {real})


def _members(names: Iterator[str]) -> dict[str, str]:
    return {unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace")): name for name in names}


def _zip_name(info: zipfile.ZipInfo) -> str:
    # macOS and Info-ZIP write UTF-8 names without saying so, and zipfile then reads them as code page 437.
    if info.flag_bits & _UTF8_FLAG:
        return info.filename
    return info.orig_filename.encode("cp437").decode(errors="backslashreplace")


def _clean(name: str) -> str:
    parts = re.split(r"/|\\(?!x[0-9a-f]{2})", unicodedata.normalize("NFC", name))
    return "/".join(part for part in parts if part not in ("", "."))
