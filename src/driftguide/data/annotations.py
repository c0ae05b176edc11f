"""The labels, or the columns of attributes, of all parts of a data set together."""

from collections.abc import Sequence

from driftguide.data.files.tables import Cells
from driftguide.data.labels.attributes import joins_findings
from driftguide.data.labels.classes import Labels, differ_only_in_spelling, name_numbers
from driftguide.data.parts import Part
from driftguide.data.read_options import FOLDERS, ReadOptions
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold


def read_annotations(
    parts: Sequence[Part], options: ReadOptions, *, required: bool
) -> tuple[Labels, dict[str, Cells]]:
    """Each stored image's label, or else its cell in each column of attributes, by the column's heading.

    Unless they are `required`, trouble with the labels leaves the images without any.
    """
    unlabelled = Labels([None] * sum(len(part.images) for part in parts))
    try:
        columns = _attribute_columns(parts, options)
        return unlabelled if columns else _read_labels(parts, options), columns
    except InputError as error:
        if required:
            raise
        log.info(f"The images are read without labels. For a job that needs them: {error}")
        return unlabelled, {}


def _attribute_columns(parts: Sequence[Part], options: ReadOptions) -> dict[str, Cells]:
    """The columns that are asked for, or none if that is just one column of classes."""
    if not options.column:
        return {heading: _attribute_cells(parts, heading, options) for heading in options.columns}
    cells = [] if options.class_names else _cells(parts, options.column)
    return {options.column: cells} if joins_findings(cells) else {}


def _attribute_cells(parts: Sequence[Part], heading: str, options: ReadOptions) -> Cells:
    cells = _cells(parts, heading)
    if not cells and fold(heading) not in ("label", "class", FOLDERS):
        raise InputError(
            f"The data has no column '{heading}'. Correct `label_column` or `numeric`. "
            "Class folders and an array's labels are called label."
        )
    cells = cells or _read_labels(parts, options).values
    if fold(heading) == "label" and options.class_names:
        return name_numbers(cells, options.class_names, options.case_sensitive)
    return cells


def _cells(parts: Sequence[Part], heading: str) -> Cells:
    """A column's cells through all the parts, or no cells if no part has the column."""
    each = [part.read_column(heading) for part in parts]
    if not any(each):
        return []
    return [cell for part, own in zip(parts, each, strict=True) for cell in own or [None] * len(part.images)]


def _read_labels(parts: Sequence[Part], options: ReadOptions) -> Labels:
    from_a_table = options.column is not None or options.source not in (None, FOLDERS)
    if [options.prefixes, options.source == FOLDERS, from_a_table].count(True) > 1:
        raise InputError("Labels come from `prefix_labels`, `labels_from` folders or a table. Choose one.")
    each = [part.read_labels() for part in parts]
    values = [label for labels in each for label in labels.values]
    case_sensitive = options.case_sensitive or any(labels.case_sensitive for labels in each)
    if names := options.class_names:
        named = name_numbers(values, names, case_sensitive)
        return Labels(named, names, case_sensitive or differ_only_in_spelling(names))
    return Labels(values, [name for labels in each for name in labels.classes], case_sensitive)
