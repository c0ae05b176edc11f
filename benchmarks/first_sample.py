"""The wait for one sample from the command line, under this checkout and another, in turns."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import typer

from benchmarks.commands import report


def seconds(checkout: Path, cache: Path, *arguments: object) -> float:
    """From the start of the process to its end."""
    environment = os.environ | {"PYTHONPATH": str(checkout / "src"), "DRIFTGUIDE_CACHE": str(cache)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    command = [sys.executable, "-m", "driftguide", *map(str, arguments)]
    began = time.perf_counter()
    subprocess.run(command, env=environment, cwd=cache.parent, capture_output=True, check=True)
    return time.perf_counter() - began


def main(other: Path, rounds: int = 3) -> None:
    """OTHER is a checkout of driftguide. It trains a model of series, which both must be able to read."""
    checkouts = {"other": other.resolve(), "this": Path(__file__).parents[1]}
    with TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "walks.npy", np.random.default_rng(0).normal(size=(200, 1, 24)).cumsum(2))
        seconds(checkouts["other"], folder / "other", "train", "walks.npy", "--out", "series", "--steps", 10)
        jobs = {
            "cifar10, with an empty cache": (False, ["--class", "horse"]),
            "cifar10": (True, ["--class", "horse"]),
            "a series": (True, ["series"]),
        }
        for who, checkout in checkouts.items():
            seconds(checkout, folder / who, "sample", "-n", 1)
        for title, (is_warm, arguments) in jobs.items():
            times: dict[str, list[float]] = {who: [] for who in checkouts}
            for who in list(checkouts) * rounds:
                cache = folder / who if is_warm else Path(mkdtemp(dir=folder))
                times[who].append(seconds(checkouts[who], cache, "sample", *arguments, "-n", 1))
            medians = {who: round(statistics.median(spent), 2) for who, spent in times.items()}
            report(title, medians | {"ratio": round(medians["this"] / medians["other"], 2)})


if __name__ == "__main__":
    typer.run(main)
