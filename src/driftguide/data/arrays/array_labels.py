"""Labels for arrays from what lies around them: folders, file names, other arrays or a table of rows."""

import csv
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, pairwise

from driftguide.data.files.tables import (
    SEPARATORS,
    Cells,
    Column,
    as_columns,
    counts_up,
    padded,
    split_rows,
    table_text,
    whole_number,
)
from driftguide.data.files.tree import Tree
from driftguide.data.labels.classes import Labels, is_number, split_of_file
from driftguide.data.labels.columns import column_cells, is_label_heading, is_measure
from driftguide.data.labels.layout import are_storage_folders, may_name_a_class, splits_and_classes
from driftguide.data.labels.sources import LabelSources
from driftguide.data.labels.splits import splits_with_tables
from driftguide.data.labels.tables import CSV_SUFFIXES, LabelTable
from driftguide.data.parts import ColumnReader, Part
from driftguide.data.read_options import FOLDERS, ReadOptions
from driftguide.support.errors import InputError


def refuse_labels(title: str, parts: Sequence[Part], option: str) -> list[Part]:
    """Parts whose labels are an error, as `option` does not apply to them."""

    def refuse() -> Labels:
        raise InputError(f"{title} has no file names or tables to label by. Drop `{option}`.")

    return [replace(part, read_labels=refuse) for part in parts]


def label_by_column(title: str, parts: Sequence[Part], heading: str) -> list[Part]:
    """Label each array by the array beside it that has the name `heading`."""
    labelled = []
    for part in parts:
        if not (cells := part.read_column(heading)):
            return refuse_labels(title, parts, "label_column")
        values = [whole_number(str(cell)) for cell in cells]
        labelled.append(replace(part, read_labels=partial(Labels, values)))
    return labelled


def label_arrays(tree: Tree, parts: Sequence[Part], options: ReadOptions) -> list[Part]:
    """Label arrays that have no labels of their own, by their paths and the tables beside them."""
    parts = labelled_by_paths(parts)
    ends = accumulate((len(part.images) for part in parts), initial=0)
    spans = [slice(start, stop) for start, stop in pairwise(ends)]
    tables = list(_row_tables(tree, parts, spans, options.source))
    if not tables and not options.column and options.source in (None, FOLDERS):
        return parts
    splits = splits_with_tables([split for part in parts for split in part.splits], tables, options.column)

    @cache
    def read_all() -> Labels:
        each = [part.read_labels() for part in parts]
        folders = each[0]._replace(values=[label for labels in each for label in labels.values])
        if options.source == FOLDERS:
            return folders
        chosen = [table for table in tables if not options.source or _is_chosen(table.name, options.source)]
        if options.source and not chosen:
            raise InputError(f"{options.source} is no table beside the arrays. Correct `labels_from`.")
        names = [part.images.name(at) for part in parts for at in range(len(part.images))]
        return LabelSources(names, splits, folders, options).labels(chosen)

    def read(rows: slice) -> Labels:
        return read_all()._replace(values=read_all().values[rows])

    used = [table.name for table in tables]
    return [
        replace(
            part,
            splits=splits[rows],
            read_labels=partial(read, rows),
            tables=used,
            read_column=partial(_column, tables, len(splits), rows, part.read_column),
        )
        for part, rows in zip(parts, spans, strict=True)
    ]


def _column(
    tables: Sequence[LabelTable], count: int, rows: slice, own: ColumnReader, heading: str
) -> Cells | None:
    """Those `rows` of the tables' column, or else the part's `own` column."""
    cells = column_cells(tables, count, heading)
    return cells[rows] if cells else own(heading)


def labelled_by_paths(parts: Sequence[Part]) -> list[Part]:
    """Give each part the class of its folder, or else of its file's name, if those name classes."""
    files = [part.file for part in parts]
    for paths, by_name in ((files, False), ([posixpath.splitext(file)[0] + "/" for file in files], True)):
        splits, labels = splits_and_classes(paths)
        classes = {name for name in labels.values if name and may_name_a_class(name, numbered=not by_name)}
        if len(classes) < 2 or are_storage_folders(classes):
            continue
        classes.add("train")  # Beside two other classes, it is the vehicle.
        placed = []
        for part, split, name in zip(parts, splits, labels.values, strict=True):
            count = len(part.images)
            own = labels._replace(values=[name if name in classes else None] * count)
            own_splits = [split] * count if split or name == "train" else part.splits
            placed.append(replace(part, splits=own_splits, read_labels=partial(Labels, *own)))
        return placed
    return list(parts)


def _is_chosen(name: str, source: str | None) -> bool:
    return source is not None and f"/{source}".replace("\\", "/").endswith(f"/{name}")


def _row_tables(
    tree: Tree, parts: Sequence[Part], spans: Sequence[slice], source: str | None
) -> Iterator[LabelTable]:
    """The tables that have a row for each image of one array, or that say that they hold labels."""
    for name in tree.names:
        is_csv = name.lower().endswith(CSV_SUFFIXES)
        meant = LabelTable(name).is_called_labels or _is_chosen(name, source)
        if not (is_csv or (meant and name.lower().endswith(".txt"))):
            continue
        beside = [
            range(span.start, span.stop)
            for part, span in zip(parts, spans, strict=True)
            if posixpath.dirname(name) == posixpath.dirname(part.file)
            and split_of_file(name) in (None, part.splits[0])
        ]
        if beside and (table := _row_table(tree, name, beside)):
            yield table
        elif beside and meant and is_csv:
            yield LabelTable(name, trouble="does not have a header and one row for each image of one array")


def _row_table(tree: Tree, name: str, arrays: Sequence[range]) -> LabelTable | None:
    """The file as the labels of the only one of `arrays` that has an image for each of its rows."""
    try:
        columns = _columns(table_text(tree, name))
    except (InputError, csv.Error):
        return None
    matching = [images for images in arrays if columns and len(images) == len(columns[0].cells)]
    if len(matching) != 1:
        return None
    if any(map(_is_shuffled_index, columns)):
        return LabelTable(name, trouble="numbers its rows in another order than they stand in")
    first = 1 + any(column.heading for column in columns)
    return LabelTable(name, matching[0], range(first, first + len(matching[0])), columns)


def _is_shuffled_index(column: Column) -> bool:
    """Whether a column numbers the rows in another order, which leaves open which image a row is for."""
    if not is_measure(column) or not all(map(str.isdecimal, column.cells)):
        return False
    numbers = list(map(int, column.cells))
    return counts_up(sorted(numbers)) and not counts_up(numbers)


def row_separator(text: str) -> str:
    return max(SEPARATORS, key=text.partition("\n")[0].count)


def _columns(text: str) -> list[Column]:
    rows = list(filter(None, split_rows(text.removeprefix("# "), row_separator(text))))
    if not rows:
        return []
    width = max(map(len, rows))
    headed = as_columns(padded(rows[0], width), rows[1:])
    # A heading is a word that comes nowhere below it.
    unique = [not is_number(heading) and heading not in cells for _, heading, cells in headed if heading]
    if any(map(is_label_heading, rows[0])) or (unique and all(unique)):
        return headed
    return as_columns([""] * width, rows)
