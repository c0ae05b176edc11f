"""Pictures of diffusion on points in a plane."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from driftguide.diffusion.schedule import Schedule
from driftguide.plots.curves import figure
from driftguide.plots.trajectory import gif_bytes
from driftguide.support.files import write_bytes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

REACH = 2.8
_SIDE = 2.3


class Scatter(NamedTuple):
    """One panel of points, or of arrows that start at them."""

    title: str
    points: Tensor
    labels: Tensor | int | None = None
    """The class that colours each point, or one class for all of them."""
    arrows: Tensor | None = None


def plot_panels(path: Path, title: str, panels: Sequence[Scatter], behind: Tensor | None = None) -> None:
    """Draw the panels side by side, over the gray points `behind`."""
    with figure(path, _SIDE * len(panels), _SIDE + 0.6) as page:
        page.suptitle(title, parse_math=False)
        for axes, panel in zip(page.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            _draw(axes, panel, behind)


def animate_panels(path: Path, frames: Sequence[Sequence[Scatter]], behind: Tensor) -> None:
    """Write a GIF with one row of panels in each frame."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    page = Figure(figsize=(3 * len(frames[0]), 3.2), dpi=80)
    page.subplots_adjust(0.01, 0.02, 0.99, 0.9, wspace=0.04)
    canvas = FigureCanvasAgg(page)
    row = page.subplots(1, len(frames[0]), squeeze=False)[0]
    pictures = []
    for axes, panel in zip(row, frames[0], strict=True):
        _draw(axes, panel, behind)
    for frame in frames:
        for axes, panel in zip(row, frame, strict=True):
            axes.title.set_text(panel.title)
            axes.collections[-1].set_offsets(panel.points)
        canvas.draw()
        pictures.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    write_bytes(path, gif_bytes(pictures, 90))


def plot_schedule(path: Path, schedule: Schedule) -> None:
    with figure(path, 9, 2.8) as page:
        variances, mix, ratio = page.subplots(1, 3)
        variances.semilogy(schedule.betas)
        variances.set_title("β: the variance that a step adds")
        mix.plot(schedule.alpha_bars.sqrt(), label="signal √ᾱ")
        mix.plot((1 - schedule.alpha_bars).sqrt(), label="noise √(1 − ᾱ)")
        mix.set_title("what x_t is made of")
        mix.legend()
        ratio.plot(schedule.alpha_bars.logit())
        ratio.set_title("log signal-to-noise ratio")
        for axes in (variances, mix, ratio):
            axes.set_xlabel("timestep t")
            axes.grid(alpha=0.3)


def _draw(axes: "Axes", panel: Scatter, behind: Tensor | None) -> None:
    if behind is not None:
        axes.scatter(behind[:, 0], behind[:, 1], s=3, color="0.85", linewidths=0)
    if panel.arrows is not None:
        # Far from the data a few arrows dwarf the rest, so the longest tenth are cut to one length.
        lengths = panel.arrows.norm(dim=1, keepdim=True)
        shown = panel.arrows / lengths.clamp(min=float(lengths.quantile(0.9)))
        axes.quiver(
            *panel.points.T, *shown.T, color="C3", angles="xy", scale_units="xy", scale=3, width=0.005
        )
    else:
        labels = np.broadcast_to(-1 if panel.labels is None else panel.labels, len(panel.points))
        colours = [f"C{at}" if at >= 0 else "0.2" for at in labels]
        axes.scatter(panel.points[:, 0], panel.points[:, 1], s=3, c=colours, linewidths=0)
    axes.set(xlim=(-REACH, REACH), ylim=(-REACH, REACH), xticks=[], yticks=[], aspect="equal")
    axes.set_title(panel.title, fontsize=10, parse_math=False)
