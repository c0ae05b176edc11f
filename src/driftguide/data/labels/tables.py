"""Files beside the images that name them, each read as a table.

The column of file names is found by its content, so titles, notes and a missing header do no harm.
"""

import csv
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile

from driftguide.data.files.decoding import IMAGE_SUFFIXES, is_image
from driftguide.data.files.parquet import is_parquet, parquet_records
from driftguide.data.files.tables import (
    SEPARATORS,
    Column,
    Line,
    Row,
    as_columns,
    count_filled,
    padded,
    split_rows,
    table_text,
    uncommented,
    whole_number,
)
from driftguide.data.files.tree import Tree, stem
from driftguide.data.labels.classes import split_in, words
from driftguide.data.labels.image_finder import ImageFinder
from driftguide.data.labels.json_tables import json_table, records_table
from driftguide.support.errors import InputError, first_line
from driftguide.support.names import listing

CSV_SUFFIXES = (".csv", ".tsv")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
LABEL_FILE_SUFFIXES = (*CSV_SUFFIXES, *JSON_SUFFIXES, ".txt", ".lst", ".xml", ".yaml", ".yml")
_PROBED_ROWS = 2000
_FILE_WORDS = {"file", "filename", "filepath", "fname", "path", "image", "img", "id", "name"}
_LOG_WORDS = {"epoch", "step", "iteration"}
_IMAGE_SUFFIX = re.compile("|".join(map(re.escape, IMAGE_SUFFIXES)), re.IGNORECASE)


@dataclass(frozen=True)
class LabelTable:
    """The rows that name an image, by column, without the column of names."""

    name: str
    images: Sequence[int] = ()
    """The index of each row's image."""
    lines: Sequence[int] = ()
    """Each row's number in the file."""
    columns: Sequence[Column] = ()
    missing: Sequence[str] = ()
    """Names in the table that no image has."""
    trouble: str | None = None
    """Why labels cannot be taken from it, as the rest of a sentence about the file."""

    @property
    def name_words(self) -> set[str]:
        return set(words(stem(self.name)))

    @property
    def named_split(self) -> str | None:
        """The split of a table such as `test.csv`."""
        return split_in(posixpath.basename(self.name))

    @property
    def is_called_labels(self) -> bool:
        return not self.name_words.isdisjoint(("label", "labels"))


def read_label_table(tree: Tree, name: str, finder: ImageFinder) -> LabelTable | None:
    """The file as a table, or None if it does not name the images."""
    try:
        text = "" if is_parquet(name) else table_text(tree, name)
        records = parquet_records(tree, name) if is_parquet(name) else None
    except InputError as error:
        unread = LabelTable(name, trouble=f"cannot be read ({error})")
        return unread if unread.is_called_labels or name.lower().endswith(CSV_SUFFIXES) else None
    reason = "it is no table"
    try:
        if records is not None:
            table = _of_records(name, records_table(records), finder)
        elif name.lower().endswith(JSON_SUFFIXES):
            table = _of_records(name, json_table(text, lambda cell: bool(finder.find(cell, name))), finder)
        else:
            table = _of_text(name, text, finder)
    except (ValueError, RecursionError, csv.Error) as error:
        table = None
        reason = first_line(error)
    if table is None and _IMAGE_SUFFIX.search(text) and finder.count_mentions(text) > 1:
        return LabelTable(name, trouble=f"names the images, but is not understood: {reason}")
    return table


def _of_records(name: str, rows: list[Row], finder: ImageFinder) -> LabelTable | None:
    header, *body = rows
    scores = _file_scores(body[:_PROBED_ROWS], name, finder) or _file_scores(body, name, finder)
    if not scores:
        return None
    file_column = max(scores, key=lambda at: (scores[at], _is_file_heading(header[at])))
    return _table(name, header, list(enumerate(body, 1)), file_column, finder)


def _of_text(name: str, text: str, finder: ImageFinder) -> LabelTable | None:
    text = uncommented(text)
    if (layout := find_layout(name, text, finder)) is None:
        return None
    separator, file_column = layout
    rows = split_rows(text, separator)
    named = [(line, row) for line, row in enumerate(rows, 1) if any(row[file_column : file_column + 1])]
    # CelebA's first line counts the images, and so looks like the number of the last.
    if file_column == 0 and re.match(r"\d+\s*\n", text) and len(named[-1][1]) > 1:
        del named[0]

    def is_above_the_images(line: Line) -> bool:
        cell = line[1][file_column]
        return not is_image(cell) and not finder.find(cell, name)

    if not (body := list(dropwhile(is_above_the_images, named))):
        return None
    header = _header(rows[: body[0][0] - 1], file_column)
    body = [(line, row) for line, row in body if row != header]
    widths = Counter(_width(row) for _, row in body)
    if separator == " " and widths.most_common(1)[0][1] < 0.9 * len(body):
        raise ValueError("its lines have different numbers of words")
    header = header[: _width(header)]
    if set(widths) == {len(header) + 1} and _lacks_first_heading(header, separator, file_column):
        header = ["", *header]
    return _table(name, padded(header, max(widths)), body, file_column, finder)


def _lacks_first_heading(header: Row, separator: str, file_column: int) -> bool:
    """Whether a header that is one cell short starts at the second column, as CelebA's and R's do."""
    if file_column == 0:
        return separator == " " and not (header and _is_file_heading(header[0]))
    return file_column <= len(header) and _is_file_heading(header[file_column - 1])


def find_layout(name: str, text: str, finder: ImageFinder) -> tuple[str, int] | None:
    """The separator and the column under which the most images are named."""
    separators = [separator for separator in f"{SEPARATORS} " if separator in text] or [","]
    worth_all_rows = name.lower().endswith(CSV_SUFFIXES) or _IMAGE_SUFFIX.search(text)
    for max_rows in (_PROBED_ROWS, None) if worth_all_rows else (_PROBED_ROWS,):
        ranks = {}
        for separator in separators:
            with suppress(csv.Error):
                rows = split_rows(text, separator, max_rows)
                for at, score in _file_scores(rows, name, finder).items():
                    # A row number, as pandas writes it, can tie with a column of ids; the heading decides.
                    headed = any(len(row) > at and _is_file_heading(row[at]) for row in rows[:20])
                    divided = 2 * sum(len(row) > 1 for row in rows) > sum(map(bool, rows))
                    ranks[separator, at] = score, divided, headed
        if ranks:
            return max(ranks, key=ranks.__getitem__)
    return None


def _file_scores(rows: Sequence[Row], name: str, finder: ImageFinder) -> Counter[int]:
    """How well each column names images. An image counts once, as class numbers can look like its name."""
    named = {
        (at, found[0]): cell
        for row in rows
        for at, cell in enumerate(row)
        if cell and (found := finder.find(cell, name))
    }
    scores = Counter(at for at, _ in named)
    with_suffix = [(at, index, cell) for (at, index), cell in named.items() if is_image(cell)]
    scores.update(at for at, _, _ in with_suffix)
    scores.update(at for at, index, cell in with_suffix if f"/{finder.names[index]}".endswith(f"/{cell}"))
    return scores


def _table(
    name: str, header: Row, body: list[Line], file_column: int, finder: ImageFinder
) -> LabelTable | None:
    images = []
    lines = []
    rows = []
    missing = []
    trouble = None
    for line, row in body:
        found = finder.find(row[file_column], name, row)
        if not found:
            missing.append(row[file_column])
        elif len(found) == 1:
            images.append(found[0])
            lines.append(line)
            rows.append(row)
        elif trouble is None:
            choices = listing([finder.names[index] for index in found], 5)
            trouble = f"names '{row[file_column]}' in row {line}, which could be {choices}; give its path"
    columns = as_columns(header, rows)
    del columns[file_column]
    table = LabelTable(name, images, lines, columns, missing, trouble)
    ids = [row[file_column] for _, row in body]
    only_numbers = all(whole_number(cell).isdecimal() for cell in ids)
    if only_numbers and not _numbers_are_images(table, header, file_column, ids, len(finder.names)):
        return None
    return table


def _numbers_are_images(table: LabelTable, header: Row, file_column: int, ids: Row, images: int) -> bool:
    """Whether the ids 0 and 1 name `0.png` and `1.png`, and not the rows of a log or a list of classes."""
    if not _LOG_WORDS.isdisjoint(words(header[file_column])):
        return False
    names_most = 2 * len(ids) >= images
    counted = len(ids) > 1 and any(ids == list(map(str, range(start, start + len(ids)))) for start in (0, 1))
    if counted and not names_most and all(len({*at.cells}) == len(at.cells) for at in table.columns):
        return table.named_split is not None
    said = _is_file_heading(header[file_column]) or table.is_called_labels or table.named_split is not None
    return said or (names_most and not table.name.lower().endswith(JSON_SUFFIXES))


def _is_file_heading(cell: str) -> bool:
    return not is_image(cell) and not _FILE_WORDS.isdisjoint(words(cell))


def _width(row: Row) -> int:
    """The number of cells up to the last that is filled."""
    width = len(row)
    while width and not row[width - 1]:
        width -= 1
    return width


def _header(above: list[Row], file_column: int) -> Row:
    """The row above the data that names the columns. A title fills one cell and is not it."""
    full = [row for row in above if count_filled(row) > 1]
    named = [row for row in full if len(row) > file_column and _is_file_heading(row[file_column])]
    return (named or full or [[]])[-1]
