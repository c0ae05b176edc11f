"""Charts: a run's loss, a classifier's accuracy, the terms of the bound, and a sweep of guidance."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from driftguide.support.files import atomic_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Rows = Sequence[Mapping[str, Any]]


def plot_loss(path: Path, journal: Rows) -> None:
    with _chart(path) as axes:
        losses = _column(journal, "loss")
        axes.plot(_column(journal, "step"), losses, marker="." if len(journal) < 30 else "")
        if measured := [entry for entry in journal if "held_out_loss" in entry]:
            for name, images in (("held_out_loss", "held-out"), ("seen_loss", "training")):
                label = f"the saved model on {images} images"
                axes.plot(_column(measured, "step"), _column(measured, name), ".-", label=label)
            axes.legend()
        axes.set(xlabel="step", ylabel="loss", yscale="log" if min(losses, default=0) > 0 else "linear")


def plot_accuracy(path: Path, accuracies: Rows) -> None:
    with _chart(path) as axes:
        timesteps = _column(accuracies, "timestep")
        title = f"{accuracies[0]['images']:,} held-out images"
        axes.plot(timesteps, 100 * _column(accuracies, "accuracy"), marker="o", label=title)
        axes.axhline(100 * accuracies[0]["chance"], color="gray", linestyle="--", label="chance")
        axes.set(xlabel="timestep (more noise to the right)", ylabel="accuracy, %", ylim=(0, 102))
        axes.legend()


def plot_bound(path: Path, result: Mapping[str, Any]) -> None:
    def title(band: Mapping[str, Any]) -> str:
        end = f"–{band['last']}" if band["last"] > band["first"] else ""
        return f"t = {band['first']}{end}, σ = {band['noise']:.2g}"

    middle = [(title(band), band["bits_per_dim"]) for band in result["by_noise"]]
    parts = [("decoder", result["decoder"]), *(middle or [("steps", result["steps"])])]
    names, heights = zip(*parts, ("prior", result["prior"]), strict=True)
    with _chart(path, height=1.5 + len(names) / 4) as axes:
        bars = axes.barh(names, heights, color=["C1", *["C0"] * (len(names) - 2), "C2"])
        axes.bar_label(bars, fmt="%.3g", padding=3)
        axes.invert_yaxis()
        axes.margins(x=0.1)
        axes.set(xlabel="bits/dim", title="{bits_per_dim:.3f} bits/dim on {count:,} images".format(**result))


def plot_sweep(path: Path, sweep: Rows, recommended: float) -> None:
    with _chart(path) as axes:
        recalls, rates = _column(sweep, "recall"), 100 * _column(sweep, "class_rate")
        errors = [row["errors"] for row in sweep]
        recall_errors, rate_errors = _column(errors, "recall"), 100 * _column(errors, "class_rate")
        axes.errorbar(recalls, rates, rate_errors, recall_errors, marker="o", ecolor="lightgray")
        for row, point in zip(sweep, zip(recalls, rates, strict=True), strict=True):
            label = f"{row['scale']:g} (KID {row['kid']:.2f})"
            axes.annotate(label, point, xytext=(6, -11), textcoords="offset points", fontsize=8)
            if row["scale"] == recommended:
                axes.plot(*point, "*C1", markersize=16, label=f"recommended: {recommended:g}", zorder=3)
        axes.margins(x=0.2)
        axes.set(xlabel="diversity (recall)", ylabel="class rate, %", ylim=(0, 104))
        axes.legend()


def _column(rows: Rows, name: str) -> NDArray[np.float64]:
    return np.array([row[name] for row in rows], dtype=float)


@contextmanager
def _chart(path: Path, height: float = 4) -> Iterator["Axes"]:
    with figure(path, 6.4, height) as page:
        axes = page.subplots()
        axes.set_axisbelow(True)
        axes.grid(alpha=0.3, which="both")
        yield axes


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator["Figure"]:
    """A matplotlib figure of that many inches, which is saved as a PNG when the block ends."""
    from matplotlib.figure import Figure  # Slow to import, and sampling never needs it.

    page = Figure(figsize=(width, height), layout="constrained")
    yield page
    with atomic_file(path) as file:
        page.savefig(file, format="png", dpi=110)
