"""Labels from a CSV or TSV file beside the images.

The column of file names is found by its content, so titles, notes and a missing header do no harm.
"""

import csv
import posixpath
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from driftguide.data.labels import LABEL_WORDS, split_in, words
from driftguide.data.pixels import IMAGE_SUFFIXES
from driftguide.data.tables import NO_LABEL, SEPARATORS, Row, split_rows, table_text, whole_number
from driftguide.data.tree import Tree
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing

TABLE_SUFFIXES = (".csv", ".tsv")
_PROBED_ROWS = 2000
_FILE_WORDS = {"file", "filename", "filepath", "path", "image", "img", "id", "name"}
_SPLIT_HEADINGS = {"split", "set", "subset", "partition"}
_SPREADSHEET_ERRORS = {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}


@dataclass
class TableLabels:
    """Labels and splits by the image's place in the list of images."""

    labels: dict[int, str] = field(default_factory=dict)
    splits: dict[int, str] = field(default_factory=dict)


class ImageFinder:
    """Finds the image that a cell names: by a path, by its end, or without the suffix, in any letter case."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._by_file_name: dict[str, list[int]] = defaultdict(list)
        self._by_path: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            parts = fold(name).split("/")
            for key in {parts[-1], _stem_key(posixpath.splitext(parts[-1])[0])}:
                self._by_file_name[key].append(index)
            for start in range(len(parts) - 1):
                self._by_path["/".join(parts[start:])].append(index)

    def find(self, cell: str, table: str) -> list[int]:
        parts = fold(cell).replace("\\", "/").split("/")
        tails = ("/".join(parts[start:]) for start in range(len(parts) - 1))
        found = next(filter(None, map(self._by_path.get, tails)), None)
        found = found or self._by_file_name.get(_stem_key(parts[-1]), [])
        found = found or self._by_file_name.get(whole_number(parts[-1]), [])
        folder = table[: table.rfind("/") + 1]
        split = split_in(table[len(folder) :])
        for fits in (
            lambda name: name == folder + cell,
            lambda name: name.startswith(folder),
            lambda name: split is not None and split in map(split_in, name.split("/")[:-1]),
        ):
            if len(found) > 1:
                found = [index for index in found if fits(self.names[index])] or found
        return found


def read_label_tables(
    tree: Tree, tables: Sequence[str], images: Sequence[str], column: str | None, *, optional: bool
) -> TableLabels:
    """Read every table. If labels are `optional`, a table that is about something else is passed over."""
    finder, result = ImageFinder(images), TableLabels()
    for table in tables:
        file_name = posixpath.basename(table)
        meant = column is not None or not {"label", "labels"}.isdisjoint(words(file_name))
        try:
            if "submission" in words(file_name):  # Kaggle's example answers are made up.
                raise _NotLabels("is an example of a submission")
            _read_table(tree, table, finder, column, result, guess=meant or not optional)
        except _NotLabels as reason:
            if meant and len(tables) == 1:
                raise InputError(f"{tree.describe(table)} {reason}. Correct it, or remove it.") from reason
            log.warning(f"Ignored {table}: it {reason}.")
    return result


class _NotLabels(Exception):
    pass


def _read_table(
    tree: Tree, table: str, finder: ImageFinder, column: str | None, result: TableLabels, *, guess: bool
) -> None:
    title = tree.describe(table)
    rows, file_column = _parse(table_text(tree, table), table, finder)
    first = next(
        number
        for number, row in enumerate(rows)
        if finder.find(row[file_column], table) or fold(row[file_column]).endswith(IMAGE_SUFFIXES)
    )
    header = _header(rows[:first], file_column) or [""] * len(rows[first])
    body = [(line, row) for line, row in enumerate(rows[first:], first + 1) if row[file_column]]
    body = [(line, row) for line, row in body if row != header]
    split_column = next((at for at, name in enumerate(header) if fold(name) in _SPLIT_HEADINGS), None)
    others = [at for at in range(len(header)) if at not in (file_column, split_column)]
    label_column = _label_column(title, header, others, [row for _, row in body], column, guess=guess)

    missing = []
    for line, row in body:
        found = finder.find(row[file_column], table)
        if len(found) > 1:
            choices = listing([finder.names[index] for index in found], 5)
            raise InputError(f"{title}, row {line}: '{row[file_column]}' could be {choices}. Give its path.")
        if not found:
            missing.append(row[file_column])
            continue
        if split_column is not None and row[split_column]:
            result.splits[found[0]] = split_in(row[split_column]) or fold(row[split_column])
        label = whole_number(row[label_column])
        if label in _SPREADSHEET_ERRORS:
            raise InputError(f"{title}, row {line}: the label is the spreadsheet error {label}. Correct it.")
        if fold(label) not in NO_LABEL and fold(result.labels.setdefault(found[0], label)) != fold(label):
            raise InputError(
                f"{title}, row {line}: {finder.names[found[0]]} is labelled both "
                f"'{result.labels[found[0]]}' and '{label}'. Keep one label for each image."
            )
    if missing:
        log.warning(f"Skipped {len(missing)} rows of {table} that name no image: {listing(missing, 5)}.")


def _parse(text: str, table: str, finder: ImageFinder) -> tuple[list[Row], int]:
    """Split the text with the separator under which some column names the most images."""

    def hits(separator: str, most: int | None) -> Counter[tuple[str, int]]:
        # Distinct images are counted, as a column of class numbers can look like one of file numbers.
        named = {
            (at, found[0]): 1 + fold(cell).endswith(IMAGE_SUFFIXES)
            for row in split_rows(text, separator, most)
            for at, cell in enumerate(row)
            if len(row) > 1 and cell and (found := finder.find(cell, table))
        }
        return Counter((separator, at) for (at, _), weight in named.items() for _ in range(weight))

    try:
        for most in (_PROBED_ROWS, None):
            if scores := sum((hits(separator, most) for separator in SEPARATORS), Counter()):
                # A row number, as pandas writes it, can tie with a column of ids; the heading decides.
                separator, column = max(
                    scores, key=lambda key: (scores[key], _file_heading(split_rows(text, key[0], 20), key[1]))
                )
                rows = split_rows(text, separator)
                width = max(map(len, rows))
                return [row + [""] * (width - len(row)) for row in rows], column
    except csv.Error as error:
        raise _NotLabels(f"cannot be read as a table ({error})") from error
    raise _NotLabels("has no column that names the images beside it")


def _file_heading(rows: list[Row], column: int) -> bool:
    return any(len(row) > column and not _FILE_WORDS.isdisjoint(words(row[column])) for row in rows)


def _header(above: list[Row], file_column: int) -> Row | None:
    """The row above the data that names the columns. A title fills one cell and is not it."""
    full = [row for row in above if sum(map(bool, row)) > 1]
    named = [row for row in full if _file_heading([row], file_column)]
    return (named or full or [None])[-1]  # type: ignore[list-item]


def _label_column(
    title: str, header: Row, others: list[int], body: list[Row], asked: str | None, *, guess: bool
) -> int:
    filled = [at for at in others if any(row[at] for row in body)]
    shown = listing([header[at] or f"(column {at + 1})" for at in filled])
    if asked is not None:
        for at in others:
            if fold(header[at]) == fold(asked):
                return at
        raise InputError(f"{title} has no column '{asked}'. Its columns besides the file's are: {shown}.")
    exact = [at for at in filled if fold(header[at]) in LABEL_WORDS and fold(header[at]) != "y"]
    close = [at for at in filled if set(words(header[at])) & (set(LABEL_WORDS) - {"y"})]
    if not filled or not (exact or close or guess):
        raise _NotLabels("has no column of labels")
    headed = [at for at in filled if header[at]]
    candidates = exact or close or headed or filled
    if len(candidates) > 1:
        raise InputError(f"{title} could have its labels in any of: {shown}. Choose with --label-column.")
    return candidates[0]


def _stem_key(stem: str) -> str:
    """Spreadsheets strip the zeros from an id such as 007."""
    return str(int(stem)) if stem.isdecimal() else stem
