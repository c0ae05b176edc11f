"""What `guidance` trades: the class rate against the variety, on both bundled models."""

from pathlib import Path

import typer

import driftguide as dg
from benchmarks.commands import report
from benchmarks.judge import Judge, read_fashion

STRENGTHS = (0.25, 0.5, 1, 2, 3)


def sweep(name: str, judge: Judge, n: int, seed: int) -> None:
    model = dg.load(name)
    for guidance in STRENGTHS:
        scores = judge.score(model.sample("all", n, guidance=guidance, seed=seed).as_data())
        del scores["by_class"]
        report(f"{name}, guidance {guidance:g}", scores)


def main(data: Path, lossless: Path | None = None, n: int = 200, seed: int = 2028) -> None:
    """DATA is CIFAR-10 if --lossless is given, and else Fashion-MNIST."""
    if lossless:
        sweep("cifar10", Judge(dg.read_images(data).split("test"), dg.read_images(lossless)), n, seed)
        return
    fashion = read_fashion(data)
    judge = Judge(fashion.split("test").subset(range(600)), fashion.split("train").subset(range(200)))
    sweep("fashion", judge, n, seed)


if __name__ == "__main__":
    typer.run(main)
