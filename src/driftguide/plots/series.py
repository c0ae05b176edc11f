"""Generated signals beside real ones. A model keeps percentiles of its data, and no series of it."""

import io
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from driftguide.data.pixels import ImageFormat
from driftguide.plots.grid import Grid

Bands = dict[str, list[list[list[float]]]]
"""Percentiles of real series as channels × percentiles × steps, for each class and under "" for all."""
_PERCENTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_CHANNELS = 3
_STEPS = 128
_CLASSES = 12
_LINES = 20
# Percentiles of fewer series would give single ones away.
_MIN_SERIES = 10
_SIZE = (256, 128)
_COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b")


def bands_of(series: Tensor, classes: Sequence[str | None]) -> Bands:
    places = torch.linspace(0, series.shape[3] - 1, min(_STEPS, series.shape[3])).round().long()
    shown = series[:, :_CHANNELS, 0, places]
    groups = {"": shown}
    for name in list(dict.fromkeys(filter(None, classes)))[:_CLASSES]:
        groups[name] = shown[[own == name for own in classes]]
    return {
        name: np.quantile(group.double(), _PERCENTILES, axis=0).swapaxes(0, 1).round(3).tolist()
        for name, group in groups.items()
        if len(group) >= _MIN_SERIES
    }


def line_picture(series: Tensor) -> Image.Image:
    """One C×1×L signal in the model's scale, as a small plot."""
    width, height = _SIZE
    picture = Image.new("RGB", (2 * width, 2 * height), "#f6f6f6")
    reach = max(2.0, float(series.nan_to_num().abs().max()))
    across = np.linspace(4, 2 * width - 4, series.shape[2])
    for channel, colour in zip(series[:, 0].cpu().numpy(), _COLOURS, strict=False):
        points = np.stack([across, height * (1 - 0.97 * channel / reach)], 1)
        for run in np.split(points, np.flatnonzero(np.isnan(channel))):
            if points := run[~np.isnan(run[:, 1])].flatten().tolist():
                ImageDraw.Draw(picture).line(points, colour, 3)
    return picture.reduce(2)


class SeriesGrid(Grid):
    def __init__(self, image: ImageFormat, bands: Mapping[str, list[list[list[float]]]]) -> None:
        self._image = image
        self._bands = bands
        self._lines: dict[str, list[Tensor]] = {}

    def add(self, images: Iterable[Tensor], classes: Sequence[str | None]) -> "SeriesGrid":
        for series, name in zip(images, classes, strict=True):
            if (name or "") in self._lines or len(self._lines) < _CLASSES:
                lines = self._lines.setdefault(name or "", [])
                if len(lines) < _LINES:
                    lines.append(series.clone())
        return self

    @property
    def shown(self) -> int:
        return sum(map(len, self._lines.values()))

    def picture(self) -> Image.Image:
        from matplotlib.figure import Figure  # Slow to import, and images never need it.

        channels = min(_CHANNELS, self._image.channels)
        kinds = ["real", "generated"] if self._bands else ["generated"]
        columns = channels * len(kinds)
        width = 2.6 * columns + 0.8
        height = 1.5 * len(self._lines) + 0.7
        figure = Figure((width, height))
        margins = {
            "left": 0.75 / width,
            "right": 1 - 0.1 / width,
            "top": 1 - 0.35 / height,
            "bottom": 0.35 / height,
        }
        axes = figure.subplots(len(self._lines), columns, sharex=True, squeeze=False, gridspec_kw=margins)
        for row, (name, lines) in zip(axes, self._lines.items(), strict=True):
            row[0].set_ylabel(name[:16], parse_math=False)
            made = self._in_units(torch.stack(lines))
            for channel, pair in enumerate(row.reshape(channels, -1)):
                pair[-1].plot(made[:, channel].T, color=_COLOURS[1], alpha=0.45, linewidth=0.9)
                if self._bands:
                    real = self._in_units(
                        torch.tensor(self._bands.get(name, self._bands[""])).transpose(0, 1)[:, :, None]
                    )
                    steps = np.linspace(0, self._image.width - 1, real.shape[2])
                    for low, high in ((0, 4), (1, 3)):
                        pair[0].fill_between(
                            steps,
                            real[low, channel],
                            real[high, channel],
                            color=_COLOURS[0],
                            alpha=0.25,
                            linewidth=0,
                        )
                    pair[0].plot(steps, real[2, channel], color=_COLOURS[0])
                    pair[1].sharey(pair[0])
                    pair[1].tick_params(labelleft=False)
        for number, plot in enumerate(axes[0]):
            channel, kind = divmod(number, len(kinds))
            which = f", channel {channel}" if self._image.channels > 1 else ""
            plot.set_title(f"{kinds[kind]}{' (5 to 95%)' * (kinds[kind] == 'real')}{which}", fontsize=10)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png")
        return Image.open(buffer).convert("RGB")

    def _in_units(self, series: Tensor) -> Tensor:
        assert self._image.units is not None
        padded = torch.nn.functional.pad(series, (0, 0, 0, 0, 0, self._image.channels - series.shape[1]))
        return self._image.units.unscale(padded)[:, :, 0]
