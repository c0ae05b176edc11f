"""Recordings over their dates: a plot for each column."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

MAX_COLUMNS = 10
_GIVEN = "#1f77b4"
_DRAWN = "#e8710a"


class Traces(NamedTuple):
    """What one column shows. Each line has a value for each time, with NaN where it is not drawn."""

    name: str
    given: NDArray[Any] | None = None
    samples: Sequence[NDArray[Any]] = ()
    quantiles: NDArray[Any] | None = None
    """The low end of the band, the median and the high end."""
    classes: Sequence[str] = ()


def plot_recording(title: str, times: NDArray[Any], columns: Sequence[Traces]) -> Image.Image:
    from matplotlib import dates
    from matplotlib.figure import Figure  # Slow to import.

    shown = columns[:MAX_COLUMNS]
    height = 1.25 * len(shown) + 0.9
    figure = Figure((10, height))
    margins = {"left": 0.09, "right": 0.98, "top": 1 - 0.6 / height, "bottom": 0.45 / height, "hspace": 0.3}
    plots = figure.subplots(len(shown), sharex=True, squeeze=False, gridspec_kw=margins)[:, 0]
    for plot, column in zip(plots, shown, strict=True):
        for sample in column.samples:
            plot.plot(times, sample, linewidth=0.9, alpha=0.85)
        if column.quantiles is not None:
            low, median, high = column.quantiles
            plot.fill_between(times, low, high, color=_DRAWN, alpha=0.25, linewidth=0, label="5% to 95%")
            plot.plot(times, median, color=_DRAWN, linewidth=1.2, label="median")
        if column.given is not None:
            plot.plot(times, column.given, ".-", color=_GIVEN, linewidth=1.2, markersize=2, label="given")
        if column.classes:
            plot.set_yticks(
                range(len(column.classes)), [name[:10] for name in column.classes], parse_math=False
            )
        plot.set_title(column.name[:80], loc="left", fontsize=10, pad=2, parse_math=False)
        plot.margins(x=0.005)
    if np.issubdtype(times.dtype, np.datetime64):
        axis = plots[-1].xaxis
        axis.set_major_formatter(dates.ConciseDateFormatter(axis.get_major_locator()))
    more = f" ({len(shown)} of {len(columns)} columns)" if len(columns) > len(shown) else ""
    figure.suptitle(title + more, x=0.09, y=1 - 0.08 / height, ha="left", fontsize=11, parse_math=False)
    if shown[0].quantiles is not None:
        figure.legend(*plots[0].get_legend_handles_labels(), loc="upper right", ncols=3, frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return Image.open(buffer).convert("RGB")
