"""One label for each image file, from what the folders and the tables say of it.

A label is used where the sources agree or only one speaks. Otherwise the user is asked to choose.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cache, partial
from typing import NamedTuple

from driftguide.data.label_columns import declared_columns, find_column, is_nested, possible_columns
from driftguide.data.label_tables import CSV_SUFFIXES, Column, LabelTable
from driftguide.data.labels import LabelOptions, Labels, is_number, missing_marks
from driftguide.data.layout import are_storage_folders
from driftguide.data.tables import whole_number
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import listing, name_key

FOLDERS = "folders"
_SPREADSHEET_ERRORS = {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
_Choice = tuple[LabelTable, Column]


class _Source(NamedTuple):
    name: str
    """What `--labels-from` calls it."""
    labels: dict[int, str]
    """By the image's place in the list of images."""

    @property
    def classes(self) -> set[str]:
        return set(self.labels.values())

    def __str__(self) -> str:
        return f"{'the folders' if self.name == FOLDERS else self.name} ({listing(sorted(self.classes), 5)})"


class LabelSources:
    def __init__(self, images: Sequence[str], folders: Labels, options: LabelOptions) -> None:
        self._images = images
        self._options = options
        self._folders = _Source(FOLDERS, {at: name for at, name in enumerate(folders.values) if name})
        self._case_sensitive = options.case_sensitive or folders.case_sensitive
        self._key = cache(partial(name_key, case_sensitive=self._case_sensitive))

    def labels(self, tables: Sequence[LabelTable]) -> Labels:
        """`tables` are those that the user chose, if any, and else all."""
        chosen = self._options.source is not None or self._options.column is not None
        folders_compete = not chosen and not self._folders_are_storage(tables)
        choices = self._chosen_columns(tables) if chosen else self._evident_columns(tables, folders_compete)
        sources = self._sources(choices)
        if not sources:
            labels = self._folders.labels
        elif folders_compete:
            # A CSV file that labels every image may number or rename the folders' classes.
            covering = [at for at in sources if at.name.lower().endswith(CSV_SUFFIXES)]
            first = self._folders.labels.keys() <= {image for at in covering for image in at.labels}
            labels = self._merged([*sources, self._folders] if first else [self._folders, *sources])
        else:
            labels = self._merged(sources)
            if self._keys(labels.values()) & self._keys(self._folders.classes):
                labels = self._folders.labels | labels
        return Labels([labels.get(at) for at in range(len(self._images))], (), self._case_sensitive)

    def _folders_are_storage(self, tables: Sequence[LabelTable]) -> bool:
        """Whether the folders only divide up the files, most of which a table then labels."""
        sizes = Counter(self._folders.labels.values())
        named = {
            at
            for table in tables
            if declared_columns(table) or possible_columns(table)
            for at in table.images
        }
        touched = Counter(self._folders.labels[at] for at in named & self._folders.labels.keys())
        mostly_named = 2 * touched.total() > sum(sizes[folder] for folder in touched)
        return len(sizes) < 2 or (mostly_named and are_storage_folders(touched))

    def _chosen_columns(self, tables: Sequence[LabelTable]) -> list[_Choice]:
        asked = self._options.column
        if asked is None:
            return [
                (table, self._only(table, declared_columns(table) or possible_columns(table)))
                for table in tables
            ]
        found = [(table, column) for table in tables if (column := find_column(table, asked))]
        if not found:
            described = [
                f"{table.name} {table.trouble or 'has ' + _shown(table.columns)}" for table in tables
            ]
            shown = listing([f"({text})" for text in described], 5) or "no table names the images"
            raise InputError(
                f"There is no column '{asked}' of labels: {shown}. Correct or drop --label-column."
            )
        # A number is meant for the tables that give no other way to choose.
        return [(table, column) for table, column in found if not column.heading] or found

    def _evident_columns(self, tables: Sequence[LabelTable], folders_compete: bool) -> list[_Choice]:
        """The columns that are headed as labels, that repeat known classes, or that have no rival."""
        declared = [
            (table, self._only(table, found)) for table in tables if (found := declared_columns(table))
        ]
        known = self._keys(
            cell for _, column in declared for cell in set(column.cells) if not is_number(cell)
        )
        known |= self._keys(self._folders.classes) if folders_compete else set()
        headings = {column.heading for _, column in declared}
        choices, doubtful = list(declared), []
        for table in (table for table in tables if all(table is not other for other, _ in declared)):
            possible = possible_columns(table)
            matching = [
                column
                for column in possible
                if column.heading in headings
                or 2 * len(known & self._keys(set(column.cells))) > len(set(column.cells) - {""})
                or (folders_compete and self._renaming(self._folders, _as_written(table, column)))
            ]
            if matching:
                choices.append((table, self._only(table, matching)))
            elif declared or not (possible or (table.trouble and not table.columns)):
                _pass_over(table)
            else:
                doubtful.append((table, possible))
        for table, possible in doubtful:
            if not folders_compete:
                choices.append((table, self._only(table, possible)))
            elif not possible or any(_groups_images(column) or is_nested(column) for column in possible):
                raise self._question(table, possible)
            else:
                _pass_over(table)
        return choices

    def _only(self, table: LabelTable, columns: Sequence[Column]) -> Column:
        """The one column of `columns`, or else the first that agrees with the folders."""
        if len(columns) == 1:
            return columns[0]
        for column in columns:
            source = _as_written(table, column)
            if source.labels.keys() & self._folders.labels.keys() and not self._differences(
                self._folders, source
            ):
                return column
        raise self._question(table, columns)

    def _question(self, table: LabelTable, columns: Sequence[Column]) -> InputError:
        classes = sorted(self._folders.classes)
        reading = f"the classes {listing(classes, 5)}" if classes else "no labels"
        problem = f"could have its labels in any of: {_shown(columns or table.columns)}"
        remedy = "Choose with --label-column"
        if table.trouble or not table.columns:
            problem = table.trouble or "only lists images"
            remedy = "Save it as a CSV file with the columns file and label"
        return InputError(
            f"{table.name} {problem}. {remedy}, or give --labels-from folders, which gives {reading}."
        )

    def _sources(self, choices: Sequence[_Choice]) -> list[_Source]:
        values = {whole_number(cell) for _, column in choices for cell in set(column.cells)}
        # Judged over all tables, since one split's table may hold only some of the classes.
        marks = missing_marks(values, {*self._folders.classes, *self._options.class_names})
        if marks - {""}:
            shown = listing([f"'{mark}'" for mark in sorted(marks - {""})])
            log.warning(f"Read {shown} as no label. To keep such a class, list all classes in --class-names.")
        return [source for table, column in choices if (source := self._source(table, column, marks)).labels]

    def _source(self, table: LabelTable, column: Column, marks: set[str]) -> _Source:
        if is_nested(column):
            table = replace(table, trouble=f"has lists or objects in the column {column}, not single classes")
        if table.trouble:
            raise self._question(table, [column])
        labels: dict[int, str] = {}
        for line, image, label in zip(
            table.lines, table.images, map(cache(whole_number), column.cells), strict=True
        ):
            if label in _SPREADSHEET_ERRORS:
                raise InputError(
                    f"{table.name}, row {line}: the label is the spreadsheet error {label}. Correct it."
                )
            if label not in marks and self._key(labels.setdefault(image, label)) != self._key(label):
                raise InputError(
                    f"{table.name}, row {line}: {self._images[image]} is labelled both '{labels[image]}' and "
                    f"'{label}'. Keep one label for each image, or choose other labels with --labels-from."
                )
        if missing := table.missing:
            log.warning(
                f"Skipped {len(missing)} rows of {table.name} that name no image: {listing(missing, 5)}."
            )
        return _Source(table.name, labels)

    def _merged(self, sources: Sequence[_Source]) -> dict[int, str]:
        """All labels, in the words of the first source that has each class."""
        merged = _Source(sources[0].name, dict(sources[0].labels))
        for source in sources[1:]:
            renaming = self._renaming(merged, source)
            differences = [] if renaming else self._differences(merged, source)
            numbered = [all(map(is_number, set(at.labels.values()))) for at in (merged, source)]
            unrelated = numbered[0] != numbered[1] and self._keys(merged.classes).isdisjoint(
                self._keys(source.classes)
            )
            if differences or (unrelated and not renaming):
                other = next(at for at in sources if not differences or differences[0] in at.labels)
                raise self._conflict(other, source, differences)
            for image, label in source.labels.items():
                merged.labels.setdefault(image, renaming.get(label, label))
        return merged.labels

    def _conflict(self, first: _Source, second: _Source, differences: Sequence[int]) -> InputError:
        detail = "name their classes in different ways"
        if differences:
            at = differences[0]
            detail = (
                f"disagree on {len(differences):,} of the images: {self._images[at]} is "
                f"'{first.labels[at]}' or '{second.labels[at]}'"
            )
        return InputError(
            f"The labels of {first} and of {second} {detail}. "
            f"Choose with --labels-from {first.name} or --labels-from {second.name}."
        )

    def _differences(self, first: _Source, second: _Source) -> list[int]:
        return [
            at
            for at, label in second.labels.items()
            if self._key(first.labels.get(at, label)) != self._key(label)
        ]

    def _renaming(self, first: _Source, second: _Source) -> dict[str, str]:
        """The first's name for each class of the second, if they are the same classes under other names."""
        both = first.labels.keys() & second.labels.keys()
        pairs = {(second.labels[at], first.labels[at]) for at in both}
        renaming = dict(pairs)
        one_to_one = len(pairs) == len(set(renaming.values())) == len(renaming) == len(second.classes) > 1
        # A few corrected rows must not pass for new names, nor classes that are swapped.
        whole = len(both) == len(first.labels) or all(map(is_number, renaming)) != all(
            map(is_number, first.classes)
        )
        taken = self._keys(first.classes)
        swapped = any(self._key(old) in taken and self._key(old) != self._key(new) for old, new in pairs)
        return renaming if one_to_one and whole and not swapped else {}

    def _keys(self, names: Iterable[str]) -> set[str | Decimal]:
        return {self._key(name) for name in names if name}


def _as_written(table: LabelTable, column: Column) -> _Source:
    return _Source(
        table.name, {at: cell for at, cell in zip(table.images, column.cells, strict=True) if cell}
    )


def _groups_images(column: Column) -> bool:
    return 1 < len(set(column.cells)) < len(column.cells)


def _pass_over(table: LabelTable) -> None:
    if table.columns or table.trouble:
        log.warning(f"Took no labels from {table.name}. If it has them, choose with --label-column.")


def _shown(columns: Sequence[Column]) -> str:
    return listing([str(column) for column in columns if any(column.cells)], 50)
