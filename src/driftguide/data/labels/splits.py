"""The splits that tables give the images, by their columns or by their own names."""

from collections.abc import Sequence
from itertools import compress

from driftguide.data.labels.columns import find_column, flagged_split, splits_in, truth
from driftguide.data.labels.tables import LabelTable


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
        for image, split in _splits_by_columns(table, splits, label_column).items():
            splits[image] = split
    return splits


def _splits_by_columns(
    table: LabelTable, so_far: Sequence[str | None], label_column: str | None
) -> dict[int, str]:
    """The split of each image that a column of splits names, or that columns such as `is_valid` mark."""
    for column in table.columns:
        if splits := splits_in(table, column):
            return {
                image: splits[cell] for image, cell in zip(table.images, column.cells, strict=True) if cell
            }
    labels = label_column and find_column(table, label_column)
    flags = {split: at for at in table.columns if at != labels and (split := flagged_split(table, at))}
    if not flags:
        return {}
    rest = next((split for split in ("train", "test") if split not in flags), "validation")
    # What no column marks stays in the split that already holds it out.
    found = {image: rest for image in table.images if so_far[image] in (None, "train")}
    for split in sorted(flags, key=lambda split: split != "train"):
        found |= dict.fromkeys(compress(table.images, map(truth, flags[split].cells)), split)
    return found
