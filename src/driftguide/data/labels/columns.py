"""What the columns of a table hold: classes, splits, or other facts about the images."""

import re
from collections.abc import Sequence
from itertools import chain, filterfalse

import numpy as np

from driftguide.data.files.decoding import is_image
from driftguide.data.files.tables import Column, whole_number
from driftguide.data.labels.classes import CLASS_WORDS, YES_OR_NO, is_number, split_in, words
from driftguide.data.labels.tables import LabelTable
from driftguide.support.errors import InputError
from driftguide.support.names import fold

_QUALIFIERS = {"name", "id", "index", "idx", "number", "true", "gt", "ground", "truth", "image", "fine"}
_OTHER_FACTS = {
    *("caption", "captions", "text", "prompt", "description", "comment", "comments", "note", "notes"),
    *("license", "licence", "author", "photographer", "credit", "copyright", "url", "link", "path"),
    *("width", "height", "xmin", "xmax", "ymin", "ymax", "bbox", "x", "date", "timestamp"),
    *("confidence", "conf", "md", "sha", "hash", "checksum", "fold", "unnamed", "remark", "remarks"),
}
_MEASURES = {
    *("id", "ids", "index", "idx", "uid", "uuid", "patient"),
    *("size", "sizes", "filesize", "bytes", "width", "height", "area"),
    *("probability", "prob", "proba", "confidence", "conf", "score"),
}
_FLAG_WORDS = {"is", "in", "for", "image", "img", "set"}
_SPLIT_HEADINGS = {"split", "set", "subset", "partition"}
_NUMBERED_PARTITIONS = {"0": "train", "1": "validation", "2": "test"}
_NESTED = re.compile(r"[\[{].*[,:].*[\]}]", re.DOTALL)
_ONE_HOT = "one-hot"
_BOX_COLUMNS = 4
_MIN_ROWS_TO_JUDGE = 5
_MIN_SENTENCE_WORDS = 5


def flagged_split(table: LabelTable, column: Column) -> str | None:
    """The split of the rows that are true in a column such as `is_valid`."""
    found = words(column.heading)
    split = split_in(column.heading)
    if not split or len(set(found) - _FLAG_WORDS) != 1 or found == ["train"]:
        return None
    if set(map(truth, set(column.cells) - {""})) != {True, False}:
        return None
    # Where most images are valid, the word means sound. Beside `is_bus`, `is_train` is a class.
    sound = "valid" in found and 2 * sum(map(bool, map(truth, column.cells))) > len(column.cells)
    binary = [at for at in table.columns if _is_binary(at)]
    classes = [at for at in binary if not split_in(at.heading)]
    return None if sound or (len(classes) > 1 and column in binary and _joined(binary)) else split


def truth(cell: str) -> bool | None:
    return YES_OR_NO.get(whole_number(cell).lower())


def splits_in(table: LabelTable, column: Column) -> dict[str, str]:
    """The split that each value stands for, if this is a column of splits."""
    values = set(column.cells) - {""}
    heading = fold(column.heading)
    celeba = heading == "partition" or (not heading and "partition" in table.name_words)
    if celeba and values <= _NUMBERED_PARTITIONS.keys():
        return _NUMBERED_PARTITIONS
    only_splits = len(values) > 1 and all(map(split_in, values)) and not is_label_heading(heading)
    if heading == "split" or only_splits or (heading in _SPLIT_HEADINGS and any(map(split_in, values))):
        return {value: split_in(value) or fold(value) for value in values}
    return {}


def declared_columns(table: LabelTable) -> list[Column]:
    """The columns that say that they hold labels: `label` before `class_name`, and one-hot columns as one."""
    filled = _filled(table)
    exact = [column for column in filled if fold(column.heading) in CLASS_WORDS]
    close = [column for column in filled if is_label_heading(column.heading)]
    # An empty column of labels still shows that the others are something else.
    empty = [
        column for column in table.columns if is_label_heading(column.heading) and not any(column.cells)
    ][:1]
    if named := exact or close or _undisputed_one_hot(table) or empty:
        return named
    possible = possible_columns(table) if table.is_called_labels else []
    return possible if len(possible) == 1 else []


def possible_columns(table: LabelTable) -> list[Column]:
    """The columns that could hold classes: not splits, boxes, captions, licences and the like."""
    return _plain_columns(table) + _one_hot(table)


def is_measure(column: Column) -> bool:
    """Whether a column is headed as ids, sizes or other measurements, which are classes only on request."""
    found = words(column.heading)
    if not found or found in (["y"], ["grade"]) or is_label_heading(column.heading):
        return False
    fractions = any(is_number(cell) and "." in whole_number(cell) for cell in set(column.cells))
    return fractions or found[-1] in _MEASURES


def _filled(table: LabelTable) -> list[Column]:
    """The columns that hold anything but the names of further files, such as masks."""
    return [column for column in table.columns if not all(map(_is_file, filter(None, column.cells)))]


def _is_file(cell: str) -> bool:
    return is_image(cell) or cell.lower().endswith(".npy")


def _plain_columns(table: LabelTable) -> list[Column]:
    """The columns that could each hold the classes by itself."""
    filled = [at for at in _filled(table) if not splits_in(table, at) and not flagged_split(table, at)]
    kept = [column for column in filled if column.heading]
    if not kept:
        kept = _without_boxes(filled)
    elif len(kept) > 1 or not table.is_called_labels:
        kept = list(filterfalse(_is_other_fact, kept))
    return [column for column in kept if is_nested(column) or not _is_free_text(column, table)]


def _without_boxes(columns: list[Column]) -> list[Column]:
    """Drop the columns of numbers if they are enough for the corners of a box."""
    texts = [column for column in columns if not all(map(is_number, set(column.cells)))]
    return texts if len(columns) - len(texts) >= _BOX_COLUMNS else columns


def is_nested(column: Column) -> bool:
    """Whether cells hold lists or objects, such as several labels or boxes."""
    return any(map(_NESTED.fullmatch, set(column.cells)))


def find_column(table: LabelTable, asked: str) -> Column | None:
    """The column with that heading, or else with that number."""
    headed = (column for column in table.columns if column.heading == asked)
    alike = (column for column in table.columns if fold(column.heading) == fold(asked))
    numbered = (column for column in table.columns if str(column.number) == asked)
    joined = _one_hot(table) if fold(asked) == _ONE_HOT else []
    return next(chain(headed, alike, numbered, joined), None)


def is_label_heading(heading: str) -> bool:
    """Whether a heading says labels, as `class_name` does and `label_confidence` does not."""
    found = set(words(heading))
    return bool(found & CLASS_WORDS) and found <= CLASS_WORDS | _QUALIFIERS


def _is_other_fact(column: Column) -> bool:
    # Alone, `y` is the usual name of the labels. In `y_1` or `nose_y` it is a coordinate.
    found = words(column.heading)
    return not _OTHER_FACTS.isdisjoint(found) or ("y" in found and len(found) > 1)


def _is_free_text(column: Column, table: LabelTable) -> bool:
    """Whether hardly any value comes twice, as in captions, ids and measurements."""
    distinct = set(column.cells)
    if len(distinct) <= 0.8 * len(column.cells):
        return False
    sentences = all(len(cell.split()) >= _MIN_SENTENCE_WORDS for cell in distinct)
    return sentences or (len(distinct) >= _MIN_ROWS_TO_JUDGE and not table.is_called_labels)


def _undisputed_one_hot(table: LabelTable) -> list[Column]:
    """The one-hot reading, unless another column divides the images in another way."""
    if not (joined := _one_hot(table)):
        return []
    others = [at for at in _plain_columns(table) if not _is_binary(at) and len(set(at.cells)) > 1]
    return joined if all(is_measure(other) or _repeats(other, joined[0]) for other in others) else []


def _repeats(column: Column, one_hot: Column) -> bool:
    """Whether a column gives each one-hot class its own number or name."""
    pairs = {pair for pair in zip(column.cells, one_hot.cells, strict=True) if all(pair)}
    one_to_one = len({cell for cell, _ in pairs}) == len({name for _, name in pairs}) == len(pairs)
    return one_to_one and all(is_number(cell) or {*words(cell)} <= {*words(name)} for cell, name in pairs)


def _one_hot(table: LabelTable) -> list[Column]:
    binary = [at for at in table.columns if _is_binary(at) and not flagged_split(table, at)]
    return _joined(binary) if len(binary) > 1 else []


def _joined(binary: Sequence[Column]) -> list[Column]:
    """A 0/1 column for each class, as one column of their headings. A few rows may have no class."""
    marked = np.array([column.cells for column in binary], dtype=object).T
    marked = np.isin(marked, [cell for cell in set(marked.flat) if whole_number(cell) == "1"])
    if marked.sum(1).max() > 1 or marked.any(1).mean() < 0.75:
        return []
    cells = [binary[row.argmax()].heading if row.any() else "" for row in marked]
    return [Column(binary[0].number, _ONE_HOT, cells)]


def _is_binary(column: Column) -> bool:
    values = set(column.cells)
    return bool(column.heading and values) and all(whole_number(cell) in ("0", "1") for cell in values)


def column_cells(tables: Sequence[LabelTable], count: int, heading: str) -> list[str | None] | None:
    """Each of `count` images' cell under that heading, in whichever of the tables has it."""
    found = [(table, column) for table in tables if (column := find_column(table, heading))]
    cells: list[str | None] = [None] * count
    for table, column in found:
        if table.trouble:
            raise InputError(f"{table.name} {table.trouble}.")
        for line, image, cell in zip(table.lines, table.images, column.cells, strict=True):
            if cell and cells[image] not in (None, cell):
                raise InputError(
                    f"{table.name}, row {line}: that image's {heading} is both '{cells[image]}' "
                    f"and '{cell}'. Keep one, or choose a table with `labels_from`."
                )
            cells[image] = cell or cells[image]
    return cells if found else None
