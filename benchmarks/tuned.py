"""A copy of `fashion` before and after `tune --save`, on fresh noise."""

from pathlib import Path
from tempfile import TemporaryDirectory

import typer

import driftguide as dg
from benchmarks.commands import report
from benchmarks.judge import Judge


def main(fashion: Path, n: int = 200, seed: int = 2031) -> None:
    """FASHION is the folder of IDX files."""
    model = dg.load("fashion")
    data = dg.read_images(fashion, class_names=model.classes)
    with TemporaryDirectory() as folder:
        result = dg.tune(model, data, save=folder)
        tuned = dg.load(folder)
    report("tune", {key: result[key] for key in ("seconds", "recommended_scale", "qualities")})
    real = data.split("train").at_random(1000, 0)
    judge = Judge(real, real)
    for title, sampler, quality in (
        ("before", model, None),
        ("fast", tuned, "fast"),
        ("default", tuned, None),
    ):
        samples = sampler.sample("all", n, seed=seed, quality=quality)
        report(title, judge.score(samples.as_data()) | {"calls": samples.manifest["network_calls"]})


if __name__ == "__main__":
    typer.run(main)
