"""One label for each image file, from what the folders and the tables say of it.

A label is used where the sources agree or only one speaks. Otherwise the user is asked to choose.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import filterfalse

from driftguide.data.files.tables import Column, whole_number
from driftguide.data.labels.agreement import Labelling, merge
from driftguide.data.labels.classes import Labels, check_marks, is_number, missing_marks
from driftguide.data.labels.columns import (
    declared_columns,
    find_column,
    is_measure,
    is_nested,
    possible_columns,
)
from driftguide.data.labels.layout import are_storage_folders
from driftguide.data.labels.tables import CSV_SUFFIXES, LabelTable
from driftguide.data.read_options import FOLDERS, ReadOptions
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import listing, name_key

_SPREADSHEET_ERRORS = {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
_Choice = tuple[LabelTable, Column]


class LabelSources:
    """Decides which columns of which tables hold labels, and joins them with the class folders."""

    def __init__(
        self, images: Sequence[str], splits: Sequence[str | None], folders: Labels, options: ReadOptions
    ) -> None:
        self._splits = splits
        self._images = images
        self._options = options
        self._case_sensitive = options.case_sensitive or folders.case_sensitive
        self._key = cache(partial(name_key, case_sensitive=self._case_sensitive))
        self._spelling = cache(str if self._case_sensitive else whole_number)
        in_folders = {at: name for at, name in enumerate(folders.values) if name}
        self._folders = Labelling(FOLDERS, in_folders, self._key)

    def labels(self, tables: Sequence[LabelTable]) -> Labels:
        """The label of each image, from the folders and `tables`: those that the user chose, or else all."""
        if self._options.source is not None or self._options.column is not None:
            labels = self._over_folders(self._sources(self._chosen_columns(tables)))
        elif self._folders_are_storage(tables):
            labels = self._over_folders(self._sources(self._evident_columns(tables, class_folders=False)))
        else:
            labels = self._with_folders(self._sources(self._evident_columns(tables, class_folders=True)))
        return Labels([labels.get(at) for at in range(len(self._images))], (), self._case_sensitive)

    def _over_folders(self, sources: Sequence[Labelling]) -> dict[int, str]:
        """The tables' labels. Folders of the same classes label the images that are left."""
        if not sources:
            return self._folders.labels
        merged = merge(sources, self._images)
        return self._folders.labels | merged.labels if self._folders.known(merged.classes) else merged.labels

    def _with_folders(self, sources: Sequence[Labelling]) -> dict[int, str]:
        """The labels on which tables and folders agree. CSV files for every image may rename the classes."""
        csv_files = [source for source in sources if source.name.lower().endswith(CSV_SUFFIXES)]
        all_in_csv = not set(self._folders.labels).difference(*(source.labels for source in csv_files))
        ordered = [*sources, self._folders] if all_in_csv else [self._folders, *sources]
        return merge(ordered, self._images).labels

    def _folders_are_storage(self, tables: Sequence[LabelTable]) -> bool:
        """Whether the folders only divide up the files, most of which a table then labels."""
        sizes = Counter(self._folders.labels.values())
        if len(sizes) < 2:
            return True
        named = {at for table in tables if _best_columns(table) for at in table.images}
        touched = Counter(self._folders.labels[at] for at in named & self._folders.labels.keys())
        return 2 * touched.total() > sum(sizes[folder] for folder in touched) and are_storage_folders(touched)

    def _chosen_columns(self, tables: Sequence[LabelTable]) -> list[_Choice]:
        asked = self._options.column
        if asked is None:
            return [self._one_of(table, _best_columns(table)) for table in tables]
        found = [(table, column) for table in tables if (column := find_column(table, asked))]
        if not found:
            described = [
                f"{table.name} {table.trouble or 'has ' + _shown(table.columns)}" for table in tables
            ]
            shown = "; ".join(described[:5]) or "no table names the images"
            raise InputError(f"There is no column '{asked}': {shown}. Correct or drop `label_column`.")
        # A number is meant for the tables that give no other way to choose.
        return [(table, column) for table, column in found if not column.heading] or found

    def _evident_columns(self, tables: Sequence[LabelTable], *, class_folders: bool) -> list[_Choice]:
        """The columns that are headed as labels, that repeat known labels, or that have no rival."""
        declared = [self._one_of(table, found) for table in tables if (found := declared_columns(table))]
        settled = {table.name for table, _ in declared}
        rest = [table for table in tables if table.name not in settled]
        undeclared = (self._undeclared_column(table, declared, class_folders) for table in rest)
        return [*declared, *filter(None, undeclared)]

    def _undeclared_column(
        self, table: LabelTable, declared: Sequence[_Choice], class_folders: bool
    ) -> _Choice | None:
        """The labels in a table that heads no column as such, or None if the table can be passed over."""
        possible = possible_columns(table)
        familiar = [
            column
            for column in possible
            if _continues(column, declared) or (class_folders and self._repeats_folders(table, column))
        ]
        if familiar:
            return self._one_of(table, familiar)
        not_understood = table.trouble is not None and not table.columns
        rivals = list(filter(_groups_images, possible)) if class_folders else possible
        if declared or not (rivals or not_understood):
            _pass_over(table)
            return None
        if class_folders:
            raise self._question(table, possible)
        return self._one_of(table, possible)

    def _repeats_folders(self, table: LabelTable, column: Column) -> bool:
        source = self._as_written(table, column)
        mostly_known = 2 * len(self._folders.known(source.classes)) > len(source.classes)
        return mostly_known or bool(self._folders.renaming(source))

    def _one_of(self, table: LabelTable, columns: Sequence[Column]) -> _Choice:
        """The only column, unless it holds measurements, or else the first that the folders confirm."""
        if len(columns) == 1 and (not is_measure(columns[0]) or self._repeats_folders(table, columns[0])):
            return table, columns[0]
        for column in columns:
            if self._folders.confirms(self._as_written(table, column)):
                return table, column
        raise self._question(table, columns)

    def _as_written(self, table: LabelTable, column: Column) -> Labelling:
        cells = zip(table.images, column.cells, strict=True)
        return Labelling(table.name, {at: cell for at, cell in cells if cell}, self._key)

    def _question(self, table: LabelTable, columns: Sequence[Column]) -> InputError:
        classes = sorted(self._folders.classes)
        reading = f"the classes {listing(classes, 5)}" if classes else "no labels"
        problem = f"could have its labels in any of: {_shown(columns or table.columns)}"
        remedy = "Choose with `label_column`"
        if table.trouble or not table.columns:
            problem = table.trouble or "only lists images"
            remedy = "Save it as a CSV file with the columns file and label and a row for each image"
        return InputError(
            f"{table.name} {problem}. {remedy}, or give `labels_from` folders, which gives {reading}."
        )

    def _sources(self, choices: Sequence[_Choice]) -> list[Labelling]:
        cells = {
            (at, self._spelling(cell))
            for table, column in choices
            for at, cell in zip(table.images, column.cells, strict=True)
        }
        values = {value for _, value in cells}
        known = {*self._folders.classes, *self._options.class_names}
        # Judged over all tables, since one split's table may hold only some of the classes.
        marks = missing_marks(values, known)
        title = listing([table.name for table, _ in choices], 5)
        _check_single(title, values - marks, known)
        labelled_splits = {self._splits[at] for at, value in cells if value not in marks}
        counts = Counter(value for at, value in cells if self._splits[at] in labelled_splits)
        # Folders of the same classes show that the mark is none of them.
        if not self._folders.known(values - marks):
            check_marks(title, counts, marks, self._options.class_names)
        if marks - {""}:
            shown = listing([f"'{mark}'" for mark in sorted(marks - {""})])
            log.warning(f"Read {shown} as no label. To keep such a class, list all classes in `class_names`.")
        return [source for table, column in choices if (source := self._source(table, column, marks)).labels]

    def _source(self, table: LabelTable, column: Column, marks: set[str]) -> Labelling:
        if is_nested(column):
            table = replace(table, trouble=f"has lists or objects in the column {column}, not single classes")
        if table.trouble:
            raise self._question(table, [column])
        labels: dict[int, str] = {}
        cells = map(self._spelling, column.cells)
        for line, image, label in zip(table.lines, table.images, cells, strict=True):
            if label in _SPREADSHEET_ERRORS:
                raise InputError(
                    f"{table.name}, row {line}: the label is the spreadsheet error {label}. Correct it."
                )
            if label not in marks and self._key(labels.setdefault(image, label)) != self._key(label):
                raise InputError(
                    f"{table.name}, row {line}: {self._images[image]} is labelled both '{labels[image]}' and "
                    f"'{label}'. Keep one label for each image, or choose other labels with `labels_from`."
                )
        if missing := table.missing:
            log.warning(
                f"Skipped {len(missing)} rows of {table.name} that name no image: {listing(missing, 5)}."
            )
        return Labelling(table.name, labels, self._key)


def _check_single(title: str, values: set[str], classes: Collection[str]) -> None:
    """Ask about a value such as `cat|dog` that is made of other values."""
    keys = set(map(name_key, values))
    for value in sorted(values.difference(classes)):
        # Bars and semicolons are hardly ever part of a name, so one known piece is enough.
        for separator, enough in (("[|;]", any), ("[,/+&]", all), (r"\s+", all)):
            pieces = re.split(separator, value)
            if len(pieces) > 1 and enough(name_key(piece) in keys for piece in pieces):
                raise InputError(
                    f"In {title}, '{value}' could be one class or several labels. Keep one label for each "
                    "image, or list all classes in `class_names` to take it as a class of its own."
                )


def _best_columns(table: LabelTable) -> list[Column]:
    return declared_columns(table) or possible_columns(table)


def _continues(column: Column, declared: Sequence[_Choice]) -> bool:
    """Whether a column has the heading of a declared column of labels, or mostly its class names."""
    values = set(column.cells) - {""}
    for _, labels in declared:
        known = list(filterfalse(is_number, values.intersection(labels.cells)))
        if (column.heading and column.heading == labels.heading) or 2 * len(known) > len(values):
            return True
    return False


def _groups_images(column: Column) -> bool:
    return 1 < len(set(column.cells)) < len(column.cells) or is_nested(column)


def _pass_over(table: LabelTable) -> None:
    if table.columns or table.trouble:
        log.warning(f"Took no labels from {table.name}. If it has them, choose with `label_column`.")


def _shown(columns: Sequence[Column]) -> str:
    return listing([str(column) for column in columns if any(column.cells)], 50)
