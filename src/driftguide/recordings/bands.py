"""The plot of a real recording with the median and the band of what was drawn."""

from PIL import Image

from driftguide.data.recordings.columns import Values
from driftguide.data.recordings.layout import Recording
from driftguide.data.recordings.table import Table
from driftguide.plots.recordings import Traces, plot_recording
from driftguide.recordings.frames import axis_of


def plot_bands(table: Table, recording: Recording, quantiles: Values, remark: str) -> Image.Image:
    """`quantiles` has the recording's steps, with NaN where no band is drawn."""
    traces = [
        Traces(column.name, recording.values[:, at], quantiles=quantiles[..., at], classes=column.classes)
        for at, column in enumerate(table.layout.columns)
    ]
    name = f"{table.sheet.name} {recording.name}".strip()
    return plot_recording(f"{name}, {remark}", axis_of(table.layout, recording.times), traces)
