"""What the columns of a table hold: classes, splits, or other facts about the images."""

import re
from collections.abc import Sequence
from itertools import chain, compress

import numpy as np

from driftguide.data.files.tables import whole_number
from driftguide.data.labels.classes import LABEL_WORDS, is_number, split_in, words
from driftguide.data.labels.tables import Column, LabelTable
from driftguide.support.errors import InputError
from driftguide.support.names import fold

_CLASS_WORDS = set(LABEL_WORDS) - {"y"}
_QUALIFIERS = {"name", "id", "index", "idx", "number", "true", "gt", "ground", "truth", "image", "fine"}
_OTHER_FACTS = {
    *("caption", "captions", "text", "prompt", "description", "comment", "comments", "note", "notes"),
    *("license", "licence", "author", "photographer", "credit", "copyright", "url", "link", "path"),
    *("width", "height", "xmin", "xmax", "ymin", "ymax", "bbox", "x", "date", "timestamp"),
    *("confidence", "conf", "md", "sha", "hash", "checksum", "fold", "unnamed", "remark", "remarks"),
}
_MEASURES = {
    *(
        "id",
        "ids",
        "index",
        "idx",
        "uid",
        "uuid",
        "patient",
        "size",
        "sizes",
        "filesize",
        "bytes",
        "width",
        "height",
        "area",
    ),
    *("probability", "prob", "proba", "confidence", "conf", "score"),
}
_FLAG_WORDS = {"is", "in", "for", "image", "img", "set"}
_TRUTH = dict.fromkeys(("1", "true", "yes", "t", "y"), True) | dict.fromkeys(
    ("0", "false", "no", "f", "n"), False
)
_SPLIT_HEADINGS = {"split", "set", "subset", "partition"}
_NUMBERED_PARTITIONS = {"0": "train", "1": "validation", "2": "test"}
_NESTED = re.compile(r"[\[{].*[,:].*[\]}]", re.DOTALL)
_ONE_HOT = "one-hot"
_BOX_COLUMNS = 4
_MIN_ROWS_TO_JUDGE = 5
_MIN_SENTENCE_WORDS = 5


def table_splits(table: LabelTable, so_far: Sequence[str | None], label_column: str | None) -> dict[int, str]:
    """The split of each image that a column of splits names, or that columns such as `is_valid` mark."""
    for column in table.columns:
        if splits := _splits_in(table, column):
            return {
                image: splits[cell] for image, cell in zip(table.images, column.cells, strict=True) if cell
            }
    labels = label_column and find_column(table, label_column)
    flags = {split: at for at in table.columns if at != labels and (split := _flagged_split(table, at))}
    if not flags:
        return {}
    rest = next((split for split in ("train", "test") if split not in flags), "validation")
    # What no column marks stays in the split that already holds it out.
    found = {image: rest for image in table.images if so_far[image] in (None, "train")}
    for split in sorted(flags, key=lambda split: split != "train"):
        found |= dict.fromkeys(compress(table.images, map(_truth, flags[split].cells)), split)
    return found


def _flagged_split(table: LabelTable, column: Column) -> str | None:
    """The split of the rows that are true in a column such as `is_valid`."""
    found = words(column.heading)
    split = split_in(column.heading)
    if not split or len(set(found) - _FLAG_WORDS) != 1 or found == ["train"]:
        return None
    if set(map(_truth, set(column.cells) - {""})) != {True, False}:
        return None
    # Where most images are valid, the word means sound. Beside `is_bus`, `is_train` is a class.
    sound = "valid" in found and 2 * sum(map(bool, map(_truth, column.cells))) > len(column.cells)
    binary = [at for at in table.columns if _is_binary(at)]
    classes = [at for at in binary if not split_in(at.heading)]
    return None if sound or (len(classes) > 1 and column in binary and _joined(binary)) else split


def _truth(cell: str) -> bool | None:
    return _TRUTH.get(whole_number(cell).lower())


def _splits_in(table: LabelTable, column: Column) -> dict[str, str]:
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
    filled = [column for column in table.columns if any(column.cells)]
    exact = [column for column in filled if fold(column.heading) in _CLASS_WORDS]
    close = [column for column in filled if is_label_heading(column.heading)]
    # An empty column of labels still shows that the others are something else.
    empty = [column for column in table.columns if is_label_heading(column.heading)][:1]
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


def _plain_columns(table: LabelTable) -> list[Column]:
    filled = [column for column in table.columns if any(column.cells) and not _splits_in(table, column)]
    filled = [column for column in filled if not _flagged_split(table, column)]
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
    joined = _one_hot(table) if fold(asked) == _ONE_HOT else []
    return next(chain(headed, alike, numbered, joined), None)


def is_label_heading(heading: str) -> bool:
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
    binary = [at for at in table.columns if _is_binary(at) and not _flagged_split(table, at)]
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
                    f"{table.name}, row {line}: that image's {heading} is both '{cells[image]}' and "
                    f"'{cell}'. "
                    "Keep one, or choose a table with `labels_from`."
                )
            cells[image] = cell or cells[image]
    return cells if found else None


def splits_with_tables(
    folders: Sequence[str | None], tables: Sequence[LabelTable], label_column: str | None
) -> list[str | None]:
    """Splits by a column of splits, else by tables such as `test.csv`, else by the folders."""
    splits = list(folders)
    by_name = [(split, table) for table in tables if table.images and (split := table.named_split)]
    # A lone `train.csv` divides nothing. An image that any table holds out is not trained on.
    if {split for split, _ in by_name} != {"train"}:
        with_folders = set(folders) - {None}
        for split, table in by_name:
            open_to_it = (None,) if split in with_folders else (None, "train")
            for image in table.images:
                splits[image] = split if splits[image] in open_to_it else splits[image]
    for table in tables:
        for image, split in table_splits(table, splits, label_column).items():
            splits[image] = split
    return splits
