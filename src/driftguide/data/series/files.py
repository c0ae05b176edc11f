"""Which text files hold series, and each such file as a part of a data set."""

import re
from collections.abc import Sequence

from driftguide.data.arrays.numpy_files import is_numpy
from driftguide.data.arrays.value_arrays import ValueArrays
from driftguide.data.files.decoding import is_image
from driftguide.data.files.tables import Row, table_text, whole_number
from driftguide.data.files.tree import Tree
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
_VERSION = re.compile(
    r"(_eq|_nmv|_disc|dimension\d+)(?=(_eq|_nmv|_disc)*(_train\.|_test\.|/))", re.IGNORECASE
)


def series_files(names: Sequence[str], signals: bool) -> list[str]:
    """The text files to read as series, if the user asked for `signals` or they are the archive's."""
    only_archives = any(map(is_archive_file, names)) and not any(map(is_image, names))
    if not (signals or only_archives) or any(map(is_numpy, names)):
        return []
    # The archives hold each set in several formats.
    for suffix in _SUFFIXES:
        if found := [name for name in names if name.lower().endswith(suffix) and not _is_for_people(name)]:
            chosen = _one_version(list(filter(split_of_file, found)) or found)
            if skipped := [name for name in found if name not in chosen]:
                log.warning(f"Read {listing(chosen, 5)}, and skipped {listing(skipped, 5)}.")
            return chosen
    return []


def _one_version(names: Sequence[str]) -> list[str]:
    """The best version of each file of the archives.

    `_eq` has equal lengths and `_nmv` no missing values, so they beat the original. `_disc` has its targets
    cut into classes and `Dimension1` has one channel, so they do not.
    """

    def merit(name: str) -> int:
        return sum(1 if mark.lower() in ("_eq", "_nmv") else -3 for mark, *_ in _VERSION.findall(name))

    best = {_VERSION.sub("", name): merit(name) for name in sorted(names, key=merit)}
    return [name for name in names if merit(name) == best[_VERSION.sub("", name)]]


def _is_for_people(name: str) -> bool:
    return not {"readme", "license"}.isdisjoint(words(name))


def read_series(tree: Tree, name: str, options: ReadOptions) -> Part:
    title = tree.describe(name)
    if is_image(name):
        raise InputError(f"{title} is a picture, where signals are needed. Give a table or an array.")
    table = _read_text(title, table_text(tree, name, _MAX_BYTES), options)
    series = table.series
    items = ValueArrays.of_stack(name, series, Axes(shape=series.shape[1:]), options.allows_gaps)
    columns = {fold(column.heading): column.cells for column in table.columns}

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
    return Part(items, splits, labels, column, file=name, target=table.target if varies else None)


def _read_text(title: str, text: str, options: ReadOptions) -> SeriesTable:
    if title.lower().endswith(".ts"):
        return read_ts(title, text)
    return (read_arff if title.lower().endswith(".arff") else read_table)(title, text, options)
