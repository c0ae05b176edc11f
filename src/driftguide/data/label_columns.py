"""What the columns of a table hold: classes, splits, or other facts about the images."""

import re
from collections.abc import Sequence
from itertools import chain

import numpy as np

from driftguide.data.label_tables import Column, LabelTable
from driftguide.data.labels import LABEL_WORDS, is_number, split_in, words
from driftguide.data.tables import whole_number
from driftguide.support.names import fold

_CLASS_WORDS = set(LABEL_WORDS) - {"y"}
_QUALIFIERS = {"name", "id", "index", "idx", "number", "true", "gt", "ground", "truth", "image", "fine"}
_OTHER_FACTS = {
    *("caption", "captions", "text", "prompt", "description", "comment", "comments", "note", "notes"),
    *("license", "licence", "author", "photographer", "credit", "copyright", "url", "link", "path"),
    *("width", "height", "xmin", "xmax", "ymin", "ymax", "bbox", "x", "date", "timestamp"),
    *("confidence", "conf", "md", "sha", "hash", "checksum", "fold", "unnamed", "remark", "remarks"),
}
_SPLIT_HEADINGS = {"split", "set", "subset", "partition"}
_NUMBERED_PARTITIONS = {"0": "train", "1": "validation", "2": "test"}
_NESTED = re.compile(r"[\[{].*[,:].*[\]}]", re.DOTALL)
_BOX_COLUMNS = 4
_MIN_ROWS_TO_JUDGE = 5
_MIN_SENTENCE_WORDS = 5


def table_splits(table: LabelTable) -> dict[int, str]:
    """The split of each image that a column of splits names."""
    for column in table.columns:
        if splits := _splits_in(table, column):
            return {
                image: splits[cell] for image, cell in zip(table.images, column.cells, strict=True) if cell
            }
    return {}


def _splits_in(table: LabelTable, column: Column) -> dict[str, str]:
    """The split that each value stands for, if this is a column of splits."""
    values = set(column.cells) - {""}
    heading = fold(column.heading)
    celeba = heading == "partition" or (not heading and "partition" in table.name_words)
    if celeba and values <= _NUMBERED_PARTITIONS.keys():
        return _NUMBERED_PARTITIONS
    only_splits = len(values) > 1 and all(map(split_in, values)) and not _is_label_heading(heading)
    if heading == "split" or only_splits or (heading in _SPLIT_HEADINGS and any(map(split_in, values))):
        return {value: split_in(value) or fold(value) for value in values}
    return {}


def declared_columns(table: LabelTable) -> list[Column]:
    """The columns that say that they hold labels: `label` before `class_name`, and one-hot columns as one."""
    filled = [column for column in table.columns if any(column.cells)]
    exact = [column for column in filled if fold(column.heading) in _CLASS_WORDS]
    close = [column for column in filled if _is_label_heading(column.heading)]
    # An empty column of labels still shows that the others are something else.
    empty = [column for column in table.columns if _is_label_heading(column.heading)][:1]
    if named := exact or close or _one_hot(table) or empty:
        return named
    possible = possible_columns(table) if table.is_called_labels else []
    return possible if len(possible) == 1 else []


def possible_columns(table: LabelTable) -> list[Column]:
    """The columns that could hold classes: not splits, boxes, captions, ids, licences and the like."""
    filled = [column for column in table.columns if any(column.cells) and not _splits_in(table, column)]
    if headed := [column for column in filled if column.heading]:
        all_there_is = table.is_called_labels and len(headed) == 1
        filled = [column for column in headed if all_there_is or not _is_other_fact(column.heading)]
    else:
        numeric = [column for column in filled if all(map(is_number, set(column.cells)))]
        filled = [column for column in filled if len(numeric) < _BOX_COLUMNS or column not in numeric]
    return [column for column in filled if is_nested(column) or not _is_free_text(column, table)]


def is_nested(column: Column) -> bool:
    """Whether cells hold lists or objects, such as several labels or boxes."""
    return any(map(_NESTED.fullmatch, set(column.cells)))


def find_column(table: LabelTable, asked: str) -> Column | None:
    """The column with that heading, or else with that number."""
    headed = (column for column in table.columns if column.heading == asked)
    alike = (column for column in table.columns if fold(column.heading) == fold(asked))
    numbered = (column for column in table.columns if str(column.number) == asked)
    return next(chain(headed, alike, numbered), None)


def _is_label_heading(heading: str) -> bool:
    """`class_name` is one, but `label_confidence` and `license_category` are not."""
    found = set(words(heading))
    return bool(found & _CLASS_WORDS) and found <= _CLASS_WORDS | _QUALIFIERS


def _is_other_fact(heading: str) -> bool:
    # Alone, `y` is the usual name of the labels. In `y_1` or `nose_y` it is a coordinate.
    found = words(heading)
    return not _OTHER_FACTS.isdisjoint(found) or ("y" in found and len(found) > 1)


def _is_free_text(column: Column, table: LabelTable) -> bool:
    """Whether hardly any value comes twice, as in captions, ids and measurements."""
    distinct = set(column.cells)
    if len(distinct) <= 0.8 * len(column.cells):
        return False
    sentences = all(len(cell.split()) >= _MIN_SENTENCE_WORDS for cell in distinct)
    return sentences or (len(distinct) >= _MIN_ROWS_TO_JUDGE and not table.is_called_labels)


def _one_hot(table: LabelTable) -> list[Column]:
    """A 0/1 column for each class, as one column of their headings. A few rows may have no class."""
    binary = [column for column in table.columns if column.heading and _is_binary(column.cells)]
    if len(binary) < 2 or (len(binary) == 2 and any(at not in binary for at in possible_columns(table))):
        return []
    marked = np.array([column.cells for column in binary], dtype=object).T
    marked = np.isin(marked, [cell for cell in set(marked.flat) if whole_number(cell) == "1"])
    if marked.sum(1).max() > 1 or marked.any(1).mean() < 0.75:
        return []
    cells = [binary[row.argmax()].heading if row.any() else "" for row in marked]
    return [Column(binary[0].number, "one-hot", cells)]


def _is_binary(cells: Sequence[str]) -> bool:
    return bool(cells) and all(whole_number(cell) in ("0", "1") for cell in set(cells))
