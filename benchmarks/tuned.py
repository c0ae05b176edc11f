"""A copy of `fashion` before and after `tune --save`, on fresh noise."""

from pathlib import Path
from tempfile import TemporaryDirectory

import typer

import driftguide as dg
from benchmarks.commands import report
from benchmarks.judge import read_fashion, training_split_judge


def main(fashion: Path, n: int = 200, seed: int = 2031) -> None:
    """FASHION is the folder of IDX files."""
    model = dg.load("fashion")
    data = read_fashion(fashion)
    with TemporaryDirectory() as folder:
        result = dg.tune(model, data, save=folder)
        tuned = dg.load(folder)
    report("tune", {key: result[key] for key in ("seconds", "recommended_scale", "qualities")})
    judge = training_split_judge(data)
    for title, sampler, quality in (
        ("before", model, None),
        ("fast", tuned, "fast"),
        ("default", tuned, None),
    ):
        samples = sampler.sample("all", n, seed=seed, quality=quality)
        report(title, judge.score(samples.as_data()) | {"calls": samples.manifest["network_calls"]})


if __name__ == "__main__":
    typer.run(main)
