"""Weka's ARFF files, in which the UCR and UEA archives also come."""

import io
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from driftguide.data.files.tables import Column, split_lines
from driftguide.data.forms.tables import TableLayout, cell_pattern
from driftguide.data.read_options import ReadOptions
from driftguide.data.series.columns import names_labels
from driftguide.data.series.tables import SeriesTable, as_series, divide_columns, places_of
from driftguide.support.errors import InputError, as_input_error
from driftguide.support.extras import import_extra

_FLAT_CELL = cell_pattern(",\t", quoted=r"""'[^'\r\n]*'|"[^"\r\n]*\"""")
# The channels of a relational attribute stand between quotes, with a backslash and an n between them.
_RELATIONAL_CELL = r"""[ '"]*(?P<value>[^,'"\\\r\n]*)[ '"]*(?P<end>,|\\n|\r\n?|\n|\Z)"""


def read_arff(title: str, text: str, options: ReadOptions) -> SeriesTable:
    """Each row holds one series: in numbered attributes, or in a relational one of its channels."""
    arff = import_extra("scipy.io.arff", "arff")
    faults = (OSError, ValueError, LookupError, NotImplementedError, StopIteration)
    with as_input_error(f"Cannot read {title} as ARFF", "Save it as CSV or as a .ts file.", *faults):
        records, header = arff.loadarff(io.StringIO(text, newline=None))
        kinds = dict(zip(header.names(), header.types(), strict=True))
        nested = [_channels(records[name]) for name, kind in kinds.items() if kind == "relational"]
    if not len(records):
        raise InputError(f"{title} has no series under its line @data. Give a file that has some.")
    flat = [name for name, kind in kinds.items() if kind != "relational"]
    others = [Column(number, name, _cells(records[name])) for number, name in enumerate(flat, 1)]
    if nested:
        series = nested[0]
        first = list(kinds.values()).index("relational")
        places = (first + np.arange(series[0].size)).reshape(series[0].shape).tolist()
    else:
        channels, others = divide_columns(title, others, options)
        places = places_of(channels)
        rows = zip(*(column.cells for channel in channels for column in channel), strict=True)
        series = as_series(title, list(enumerate(map(list, rows), 1))).reshape(
            len(records), len(channels), -1
        )
    series = series[:, 0] if series.shape[1] == 1 else series
    layout = TableLayout(_RELATIONAL_CELL if nested else _FLAT_CELL, _data_rows(text), places)
    # In Weka, what is to be learned comes last.
    last = others[-1].heading if others else ""
    if kinds.get(last) == "nominal":
        return SeriesTable(series, layout, others, label=last)
    return SeriesTable(series, layout, others, target=last if names_labels(last) else None)


def _data_rows(text: str) -> list[int]:
    lines = [line.strip().lower() for line in split_lines(text)]
    first = next(number for number, line in enumerate(lines, 1) if line.startswith("@data"))
    return [number for number, line in enumerate(lines, 1) if number > first and line and line[0] != "%"]


def _channels(relations: NDArray[Any]) -> NDArray[Any]:
    return np.stack([structured_to_unstructured(relation, np.float64) for relation in relations])


def _cells(values: NDArray[Any]) -> list[str]:
    return ["" if cell == "?" else cell for cell in values.astype(str).tolist()]
