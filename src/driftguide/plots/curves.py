"""The loss of a run, and a classifier's accuracy by noise level."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from driftguide.support.files import atomic_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Rows = Sequence[Mapping[str, float]]


def plot_loss(path: Path, journal: Rows) -> None:
    with _chart(path) as axes:
        losses = [entry["loss"] for entry in journal]
        axes.plot([entry["step"] for entry in journal], losses, marker="." if len(journal) < 30 else "")
        axes.set(
            xlabel="step", ylabel="training loss", yscale="log" if min(losses, default=0) > 0 else "linear"
        )


def plot_accuracy(path: Path, accuracies: Rows) -> None:
    with _chart(path) as axes:
        timesteps = [row["timestep"] for row in accuracies]
        title = f"{accuracies[0]['images']:,} held-out images"
        axes.plot(timesteps, [100 * row["accuracy"] for row in accuracies], marker="o", label=title)
        axes.axhline(100 * accuracies[0]["chance"], color="gray", linestyle="--", label="chance")
        axes.set(xlabel="timestep (more noise to the right)", ylabel="accuracy, %", ylim=(0, 102))
        axes.legend()


@contextmanager
def _chart(path: Path) -> Iterator["Axes"]:
    from matplotlib.figure import Figure  # Slow to import, and sampling never needs it.

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    axes.grid(alpha=0.3, which="both")
    yield axes
    with atomic_file(path) as file:
        figure.savefig(file, format="png", dpi=110)
