"""How long a user waits: for help, for a first image, and for ten times as many."""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from benchmarks.commands import report, run

PROGRAM = [str(Path(sys.executable).with_name("driftguide"))]


def seconds_for_help() -> float:
    began = time.perf_counter()
    subprocess.run([*PROGRAM, "--help"], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def seconds_to_first_image(*options: str) -> float:
    """From starting the process until a PNG is on the disk."""
    with TemporaryDirectory() as folder:
        began = time.time()
        command = [*PROGRAM, "sample", "--class", "horse", "--out", folder, *options]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return min(path.stat().st_mtime for path in Path(folder).glob("images/**/*.png")) - began


def main(n: int = 100) -> None:
    report("--help", {"seconds": round(statistics.median(seconds_for_help() for _ in range(9)), 3)})
    seconds_to_first_image("-n", "1")  # Fills the caches.
    report(
        "first image", {"seconds": round(statistics.median(seconds_to_first_image() for _ in range(3)), 2)}
    )
    runs = []
    for count in (n, 10 * n):
        with TemporaryDirectory() as folder:
            runs.append(run("sample", "--class", "all", "--quality", "fast", "-n", count, "--out", folder))
    for name in ("seconds", "peak_megabytes"):
        small, large = (done[name] for done in runs)
        report(name, {f"{n}": small, f"{10 * n}": large, "ratio": round(large / small, 2)})


if __name__ == "__main__":
    typer.run(main)
