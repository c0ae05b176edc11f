"""The `.ts` files of the UCR and UEA archives."""

import numpy as np

from driftguide.data.files.tables import Column, Line, split_lines
from driftguide.data.forms.tables import TableLayout, cell_pattern
from driftguide.data.series.tables import SeriesTable, as_series
from driftguide.support.errors import InputError


def read_ts(title: str, text: str) -> SeriesTable:
    """Each line holds one series: its channels with colons between them, and perhaps last its label."""
    tags, body = _tags_and_body(text)
    if "@data" not in tags or not body:
        raise InputError(
            f"{title} has no series under a line @data. Give a .ts file of the UCR or UEA archive."
        )
    if "@timestamps true" in tags:
        raise InputError(
            f"{title} has time stamps. Resample its series to even steps, and save them without."
        )
    labelled = not tags.isdisjoint(("@classlabel true", "@targetlabel true"))
    labels = [fields.pop().strip() for _, fields in body] if labelled else []
    channels = len(body[0][1])
    rows = []
    for line, fields in body:
        if len(fields) != channels or not fields:
            raise InputError(
                f"{title}, line {line}: it has another number of channels than the first series."
            )
        rows += [(line, channel.split(",")) for channel in fields]
    series = as_series(title, rows)
    places = np.arange(channels * series.shape[1]).reshape(channels, -1).tolist()
    layout = TableLayout(cell_pattern(",:"), [line for line, _ in body], places)
    if channels > 1:
        series = series.reshape(len(body), channels, -1)
    if not labelled:
        return SeriesTable(series, layout)
    columns = [Column(channels + 1, "label", labels)]
    if "@targetlabel true" in tags:
        return SeriesTable(series, layout, columns, target="label")
    return SeriesTable(series, layout, columns, label="label")


def _tags_and_body(text: str) -> tuple[set[str], list[Line]]:
    """The first two words of each line that starts with @, and the fields of each line of data."""
    tags = set()
    body = []
    for number, line in enumerate(map(str.strip, split_lines(text)), 1):
        if line.startswith("@"):
            tags.add(" ".join(line.lower().split()[:2]))
        elif line and line[0] not in "#%":
            body.append((number, line.split(":")))
    return tags, body
