"""Which text files hold series, and each such file as a part of a data set."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from driftguide.data.arrays.numpy_files import is_numpy
from driftguide.data.arrays.value_arrays import ValueArrays
from driftguide.data.files.decoding import is_image
from driftguide.data.files.tables import Row, table_text, whole_number
from driftguide.data.files.tree import Tree
from driftguide.data.forms.tables import TableForm
from driftguide.data.labels.classes import Labels, labels_in_cells, split_in, split_of_file, words
from driftguide.data.parts import Part
from driftguide.data.read_options import ReadOptions
from driftguide.data.series.arff_files import read_arff
from driftguide.data.series.columns import is_archive_file
from driftguide.data.series.tables import SeriesTable, read_table
from driftguide.data.series.ts_files import read_ts
from driftguide.data.units import Axes
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing

_MAX_BYTES = 2**28
_SUFFIXES = (".ts", ".csv", ".tsv", ".arff", ".txt")
_NAMED_AS_SPLIT = re.compile(r"_(TRAIN|TEST)\.\w+$")
_VERSION = re.compile(
    r"(_eq|_nmv|_disc|dimension\d+)(?=(_eq|_nmv|_disc)*(_train\.|_test\.|/))", re.IGNORECASE
)


def series_files(names: Sequence[str], options: ReadOptions) -> list[str]:
    """The text files to read as series, if the user asked for `signals` or they are the archive's."""
    only_archives = any(map(is_archive_file, names)) and not any(map(is_image, names))
    if not (options.signals or only_archives) or any(map(is_numpy, names)):
        return []
    found = [name for name in names if name.lower().endswith(_SUFFIXES) and not _is_for_people(name)]
    # Beside other tables, a .txt file is a description or the same table again.
    found = [name for name in found if not name.lower().endswith(".txt")] or found
    chosen = _of_series(_one_version(found), options)
    stems = set(map(_without_suffix, chosen))
    if skipped := [name for name in found if _without_suffix(name) not in stems]:
        log.warning(f"Read {listing(chosen, 5)}, and skipped {listing(skipped, 5)}.")
    return chosen


def _of_series(names: list[str], options: ReadOptions) -> list[str]:
    """Beside a set's splits, the other tables are about the set. An edit, though, has a result for each."""
    has_splits = "train" in map(split_of_file, names) and not options.allows_gaps
    if has_splits or any(map(_NAMED_AS_SPLIT.search, names)):
        return list(filter(split_of_file, names))
    return names


def _without_suffix(name: str) -> str:
    return posixpath.splitext(name)[0]


def _one_version(names: Sequence[str]) -> list[str]:
    """The best version and format of each file. The archives hold each set in several.

    `_eq` has equal lengths and `_nmv` no missing values, so they beat the original. `_disc` has its targets
    cut into classes and `Dimension1` has one channel, so they do not.
    """

    def merit(name: str) -> int:
        return sum(1 if mark.lower() in ("_eq", "_nmv") else -3 for mark, *_ in _VERSION.findall(name))

    def preference(name: str) -> tuple[int, int]:
        return merit(name), -_SUFFIXES.index(posixpath.splitext(name)[1].lower())

    def original(name: str) -> str:
        return _without_suffix(_VERSION.sub("", name))

    best = {original(name): preference(name) for name in sorted(names, key=preference)}
    return [name for name in names if preference(name) == best[original(name)]]


def _is_for_people(name: str) -> bool:
    return not {"readme", "license"}.isdisjoint(words(name))


def read_series(tree: Tree, name: str, options: ReadOptions) -> Part:
    title = tree.describe(name)
    if is_image(name):
        raise InputError(f"{title} is a picture, where signals are needed. Give a table or an array.")
    table = _read_text(title, table_text(tree, name, _MAX_BYTES), options)
    series = table.series
    items = ValueArrays.of_stack(name, series, Axes(shape=series.shape[1:]), options.allows_gaps)
    items = replace(items, file=TableForm(name, partial(tree.read, name), table.layout))
    columns = {str(column.number): column.cells for column in table.columns}
    columns |= {fold(column.heading): column.cells for column in table.columns}

    def column(heading: str) -> Row | None:
        return columns.get(fold(heading))

    def labels() -> Labels:
        heading = options.column or table.label
        cells = column(heading) if heading else [""] * len(series)
        if cells is None:
            shown = listing([other.heading for other in table.columns]) or "none"
            raise InputError(f"{title} has no column '{heading}'. Beside its series, it has: {shown}.")
        # In the archives, −1 is a class like any other.
        if is_archive_file(name):
            return Labels([whole_number(cell) or None for cell in cells])
        return Labels(labels_in_cells(cells, options.class_names))

    splits = [split_of_file(name)] * len(series)
    if (stated := column("split")) and all(map(split_in, stated)):
        splits = list(map(split_in, stated))
    # One value alone, as in a single series that is to be edited, is nothing to learn.
    varies = table.target and len(set(column(table.target) or ())) > 1
    target = table.target if varies else None
    has_labels = bool(options.column or table.label or table.target)
    return Part(items, splits, labels, column, file=name, has_labels=has_labels, target=target)


def _read_text(title: str, text: str, options: ReadOptions) -> SeriesTable:
    if title.lower().endswith(".ts"):
        return read_ts(title, text)
    return (read_arff if title.lower().endswith(".arff") else read_table)(title, text, options)
