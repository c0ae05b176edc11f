"""`likelihood` and `tune` on `cifar10` from an empty cache, and the recommended scale on a fresh seed."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import typer

import driftguide as dg
from benchmarks.commands import report, run
from benchmarks.judge import Judge

BOUND = ("bits_per_dim", "standard_error", "prior", "steps", "decoder", "count")


def timed(*arguments: object) -> dict[str, Any]:
    """The minutes include starting Python."""
    began = time.perf_counter()
    return run(*arguments) | {"minutes": round((time.perf_counter() - began) / 60, 1)}


def main(
    cifar: Path, lossless: Path, out: Path = Path("reports/measuring"), n: int = 200, seed: int = 2026
) -> None:
    """CIFAR is CIFAR-10 with both splits. OUT gets the commands' pictures."""
    judge = Judge(dg.read_images(cifar).split("test"), dg.read_images(lossless))
    with TemporaryDirectory() as empty:
        os.environ["DRIFTGUIDE_CACHE"] = empty
        bound = timed("likelihood", "cifar10", lossless, "--out", out / "likelihood")
        report("likelihood", {key: bound[key] for key in (*BOUND, "minutes")})
        sweep = timed("tune", "cifar10", "--reference", cifar, "--out", out / "tune")
        for row in sweep["sweep"]:
            report("sweep", {key: round(row[key], 3) for key in ("scale", "class_rate", "kid", "recall")})
        report("tune", {key: sweep[key] for key in ("recommended_scale", "minutes")})
        samples = dg.load("cifar10").sample("all", n, seed=seed, scale=sweep["recommended_scale"])
        report("the recommended scale", judge.score(samples.as_data()))


if __name__ == "__main__":
    typer.run(main)
