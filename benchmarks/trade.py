"""What `guidance` trades: the class rate against the variety, on both bundled models."""

from pathlib import Path

import typer

import driftguide as dg
from benchmarks.commands import report
from benchmarks.judge import Judge, fashion_judge, read_fashion

STRENGTHS = (0.25, 0.5, 1, 2, 3)


def sweep(name: str, judge: Judge, n: int, seed: int) -> None:
    model = dg.load(name)
    for guidance in STRENGTHS:
        scores = judge.score(model.sample("all", n, guidance=guidance, seed=seed).as_data())
        del scores["by_class"]
        report(f"{name}, guidance {guidance:g}", scores)


def main(cifar: Path, lossless: Path, fashion: Path, n: int = 200, seed: int = 2028) -> None:
    sweep("cifar10", Judge(dg.read_images(cifar).split("test"), dg.read_images(lossless)), n, seed)
    sweep("fashion", fashion_judge(read_fashion(fashion)), n, seed)


if __name__ == "__main__":
    typer.run(main)
