"""A VAE and a hierarchical VAE on Fashion-MNIST, each trained for the same time."""

import math
from pathlib import Path

import typer

import driftguide as dg
from benchmarks.commands import report
from benchmarks.judge import fashion_judge, read_fashion


def main(
    fashion: Path, work: Path = Path("runs/families"), minutes: float = 4, n: int = 200, seed: int = 2026
) -> None:
    """FASHION is the folder of IDX files. What is finished in WORK is not trained again."""
    data = read_fashion(fashion)
    judge = fashion_judge(data)
    for name in ("vae", "hvae"):
        trained = dg.train(data, work / name, family=name, minutes=minutes, preview_every=0)
        model = dg.load(work / name)
        bound, samples = dg.likelihood(model, data, n=n, seed=seed), model.sample(n=n, seed=seed)
        figures = {key: trained[key] for key in ("parameters", "step")}
        figures |= {key: round(bound[key], 3) for key in ("bits_per_dim", "standard_error", "decoder")}
        to_nats = bound["dimensions"] * math.log(2)
        figures |= {f"{key}_nats": round(bound[key] * to_nats, 1) for key in ("prior", "steps")}
        figures |= {"seconds_an_image": round(samples.manifest["seconds"] / n, 4)}
        report(name, figures | judge.score(samples.as_data()))


if __name__ == "__main__":
    typer.run(main)
