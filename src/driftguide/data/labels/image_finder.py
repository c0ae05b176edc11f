"""Which image a cell of a table names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from driftguide.data.files.tables import whole_number
from driftguide.data.labels.classes import split_in
from driftguide.support.names import fold


class ImageFinder:
    """Finds an image by its path, by the end of that, or without the suffix, in any letter case."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._by_ending: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            path = fold(name)
            for ending in {*_endings(path), *_endings(posixpath.splitext(path)[0])}:
                self._by_ending[ending].append(index)

    def find(self, cell: str, table: str, row: Sequence[str] = ()) -> Sequence[int]:
        """All images that `cell` could mean. The table's place and the rest of the `row` narrow them down."""
        path = cell.replace("\\", "/")
        endings = _endings(whole_number(fold(path)))
        found = next(filter(None, map(self._by_ending.get, endings)), [])
        if len(found) < 2:
            return found
        folder = table[: table.rfind("/") + 1]
        split = split_in(table.removeprefix(folder))
        for fits in (
            lambda name: name == folder + path,
            lambda name: name.startswith(folder),
            lambda name: split is not None and split in map(split_in, name.split("/")[:-1]),
            lambda name: f"/{name}".endswith(f"/{path}"),
            lambda name: any(part in row for part in name.split("/")[:-1] if part != cell),
        ):
            found = [index for index in found if fits(self.names[index])] or found
        return found

    def count_mentions(self, text: str) -> int:
        """How many images are named, with their suffix, anywhere in a text of unknown form."""
        tokens = set(re.findall(r"[\w.()+-]+", fold(text)))
        file_names = (fold(posixpath.basename(name)) for name in self.names)
        return sum(name.rpartition(" ")[2] in tokens for name in file_names)


def _endings(path: str) -> Iterator[str]:
    """`a/b/007` gives itself, `b/007`, and `7`, as spreadsheets strip the zeros from an id."""
    while "/" in path:
        yield path
        path = path.partition("/")[2]
    yield (path.lstrip("0") or "0") if path.isdecimal() else path
