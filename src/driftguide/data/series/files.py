"""Which text files hold series, and each such file as a part of a data set."""

from collections.abc import Sequence

from driftguide.data.arrays.numpy_files import is_numpy
from driftguide.data.arrays.value_arrays import ValueArrays
from driftguide.data.files.decoding import is_image
from driftguide.data.files.tables import Row, table_text, whole_number
from driftguide.data.files.tree import Tree
from driftguide.data.labels.classes import Labels, labels_in_cells, split_in, split_of_file, words
from driftguide.data.parts import Part
from driftguide.data.read_options import ReadOptions
from driftguide.data.series.tables import is_archive_file, read_table
from driftguide.data.series.ts_files import read_ts
from driftguide.data.units import Axes
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing

_MAX_BYTES = 2**28
_SUFFIXES = (".ts", ".csv", ".tsv", ".txt")


def series_files(names: Sequence[str], signals: bool) -> list[str]:
    """The text files to read as series, if the user asked for `signals` or they are the archive's."""
    only_archives = any(map(is_archive_file, names)) and not any(map(is_image, names))
    if not (signals or only_archives) or any(map(is_numpy, names)):
        return []
    # The archives hold each set in several formats, and some also at one length, as `NAME_eq_TRAIN`.
    for suffix in _SUFFIXES:
        if found := [name for name in names if name.lower().endswith(suffix) and not _is_for_people(name)]:
            found = list(filter(split_of_file, found)) or found
            return [name for name in found if "_eq_" in name] or found
    return []


def _is_for_people(name: str) -> bool:
    return not {"readme", "license"}.isdisjoint(words(name))


def read_series(tree: Tree, name: str, options: ReadOptions) -> Part:
    title = tree.describe(name)
    if is_image(name):
        raise InputError(f"{title} is a picture, where signals are needed. Give a table or an array.")
    text = table_text(tree, name, _MAX_BYTES)
    table = read_ts(title, text) if name.lower().endswith(".ts") else read_table(title, text, options)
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
    return Part(items, splits, labels, column, file=name)
