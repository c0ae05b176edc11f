"""Steering `cifar10` with a classifier that never saw noise: as it is, and after distilling it."""

from pathlib import Path

import torch
import typer

import driftguide as dg
from benchmarks.clean_classifier import train_clean_classifier
from benchmarks.commands import report
from benchmarks.judge import Judge


def main(
    cifar: Path,
    lossless: Path,
    work: Path = Path("runs/clean-guidance"),
    n: int = 100,
    distilled_n: int = 500,
    steps: int = 2000,
    seed: int = 2027,
) -> None:
    """CIFAR is CIFAR-10 with both splits. What is finished in WORK is not made again."""
    data, resnet, own_samples = dg.read_images(cifar), work / "resnet", work / "own-samples"
    if not (resnet / "preprocessor_config.json").exists():
        train_clean_classifier(data.split("train"), resnet)
    if not own_samples.exists():
        dg.load("cifar10").sample_to(own_samples, n=1500, steps=8, seed=7)
    dg.distil("cifar10", resnet, work / "distilled", data=own_samples, flip=True, steps=steps)

    model, test = dg.load("cifar10", classifier=resnet), data.split("test").subset(range(1000))
    with torch.no_grad():
        guesses = torch.cat([model.clean_classifier(batch).argmax(1) for _, batch in test.batches(100)])
    report("the clean classifier", {"accuracy": float((guesses.numpy() == test.labels).mean())})
    judge = Judge(data.split("test"), dg.read_images(lossless))
    for title, steered, count in (
        ("distilled", dg.load(work / "distilled"), distilled_n),
        ("as it is", model, n),
    ):
        samples = steered.sample("all", count, seed=seed)
        report(title, judge.score(samples.as_data()) | {"network_calls": samples.manifest["network_calls"]})


if __name__ == "__main__":
    typer.run(main)
