"""One view of the files in a folder, in a zip archive, or beside a single file."""

import os
import posixpath
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

from driftguide.data.files.limits import MAX_FILE_BYTES, check_expansion
from driftguide.support.console import log
from driftguide.support.errors import InputError

# A folder such as `.22 cal` or `.NET` is a class. Programs give their hidden folders other names.
_JUNK = re.compile(r"(^|/)(\.(?!\d[^/]*/|[A-Z]+/)|(?i:__MACOSX/|@eaDir/|thumbs\.db$|desktop\.ini$))")
_UTF8_FLAG = 0x800
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error, TokenError)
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


def stem(name: str) -> str:
    """A file's name without its folders and its suffix."""
    return posixpath.splitext(re.sub(r"(?i)(?<=\.nii)\.gz$", "", posixpath.basename(name)))[0]


def evenly(names: Sequence[str], count: int) -> Sequence[str]:
    """At most `count` of the names, from all over the list."""
    return names[:: len(names) // count + 1]


class Tree:
    """The files under a root, without hidden ones. `names` are sorted relative paths with forward slashes."""

    def __init__(self, root: Path, members: dict[str, str], archive: zipfile.ZipFile | None = None) -> None:
        self.root = root
        self._members = members
        self._archive = archive
        self.names = sorted(members)

    @classmethod
    def of_folder(cls, root: Path, *, recursive: bool = True) -> "Tree":
        with reading(root, "a folder"):
            return cls(root, _members(_walk(root, "", {root.resolve()} if recursive else None)))

    @classmethod
    def of_file(cls, path: Path) -> "Tree":
        return cls(path.parent, _members([path.name]))

    @classmethod
    def of_zip(cls, path: Path) -> "Tree":
        with reading(path, "a zip archive"):
            archive = zipfile.ZipFile(path)
        files = [info for info in archive.infolist() if not info.is_dir()]
        check_expansion(str(path), path.stat().st_size, sum(info.file_size for info in files))
        members = {_clean(_zip_name(info)): info.filename for info in files}
        return cls(path, {name: at for name, at in members.items() if not _JUNK.search(name)}, archive)

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def only(self, names: Iterable[str], under: str = "") -> "Tree":
        """A tree of just the files `names`, without the folder `under` that they are all in."""
        members = {name.removeprefix(under): self._members[name] for name in names}
        return Tree(self.root, members, self._archive)

    def path(self, name: str) -> Path | None:
        """Where the file is on the disk, unless it is in an archive."""
        return None if self._archive else self.root.absolute() / self._members[name]

    def open(self, name: str) -> IO[bytes]:
        if self._archive:
            return self._archive.open(self._members[name])
        return (self.root / self._members[name]).open("rb")

    def read(self, name: str, max_bytes: int = MAX_FILE_BYTES) -> bytes:
        if self.size(name) > max_bytes:
            raise InputError(
                f"{self.describe(name)} is past the limit of {max_bytes:,} bytes. Split or remove it."
            )
        with self.open(name) as file:
            return file.read()

    def size(self, name: str, *, packed: bool = False) -> int:
        if self._archive:
            info = self._archive.getinfo(self._members[name])
            return info.compress_size if packed else info.file_size
        return (self.root / self._members[name]).stat().st_size

    def describe(self, name: str) -> str:
        return str(self.root / name)


def _walk(folder: Path, prefix: str, ancestors: set[Path] | None) -> Iterator[str]:
    """The files in a folder. Links to folders are followed, as data sets often have them, but no circles."""
    with os.scandir(folder) as scan:
        entries = list(scan)
    for entry in entries:
        # Unlike the entry's own method, this takes a link that leads nowhere for a damaged file.
        is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112
        if _JUNK.search(f"{entry.name}/" if is_folder else entry.name):
            continue
        if not is_folder:
            if entry.is_symlink() or entry.is_file():
                yield prefix + entry.name
        elif ancestors is not None:
            real = Path(entry).resolve()
            if any(ancestor.is_relative_to(real) for ancestor in ancestors):
                continue
            try:
                yield from _walk(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})
            except PermissionError:
                log.warning(f"Skipped the folder {prefix}{entry.name}, which you may not read.")


def _members(names: Iterable[str]) -> dict[str, str]:
    return {unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace")): name for name in names}


def _zip_name(info: zipfile.ZipInfo) -> str:
    # macOS and Info-ZIP write UTF-8 names without saying so, and zipfile then reads them as code page 437.
    if info.flag_bits & _UTF8_FLAG:
        return info.filename
    return info.orig_filename.encode("cp437").decode(errors="backslashreplace")


def _clean(name: str) -> str:
    parts = re.split(r"/|\\(?!x[0-9a-f]{2})", unicodedata.normalize("NFC", name))
    return "/".join(part for part in parts if part not in ("", "."))
