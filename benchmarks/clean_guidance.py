"""Steering `cifar10` with a classifier that never saw noise: as it is, and after distilling it."""

from pathlib import Path

import torch
import typer

import driftguide as dg
from benchmarks.clean_classifier import train_clean_classifier
from benchmarks.commands import report
from benchmarks.judge import Judge

EXAMPLE = {"tabby": "cat", "sports car": "automobile"}
"""The manual's classes of ImageNet, and what the judge should call each."""


def main(
    cifar: Path,
    lossless: Path,
    work: Path = Path("runs/clean-guidance"),
    n: int = 100,
    distilled_n: int = 500,
    seed: int = 2029,
    as_it_is_seed: int = 5,
) -> None:
    """CIFAR is CIFAR-10 with both splits. What is finished in WORK is not made again."""
    data = dg.read_images(cifar)
    resnet = work / "resnet"
    if not (resnet / "preprocessor_config.json").exists():
        train_clean_classifier(data.split("train"), resnet)
    report("the student", dg.distil("cifar10", resnet, work / "distilled", flip=True)["strength"])
    example = dg.distil("cifar10", "microsoft/resnet-50", work / "example", classes=list(EXAMPLE))
    report("the example's student", example["strength"])

    model = dg.load("cifar10", classifier=resnet)
    test = data.split("test").subset(range(1000))
    with torch.no_grad():
        guesses = torch.cat([model.guiding.clean(batch).argmax(1) for _, batch in test.batches(100)])
    report("the clean classifier", {"accuracy": float((guesses.numpy() == test.labels).mean())})
    judge = Judge(data.split("test"), dg.read_images(lossless))
    for title, samples in (
        ("as it is", model.sample("all", n, seed=as_it_is_seed)),
        ("distilled", dg.load(work / "distilled").sample("all", distilled_n, seed=seed)),
    ):
        report(title, judge.score(samples.as_data()) | {"network_calls": samples.manifest["network_calls"]})
    images = dg.load(work / "example").sample(list(EXAMPLE), 2 * n, seed=seed).images
    scores = judge.score(dg.ImageSet.from_tensor(images, [*EXAMPLE.values()] * n))
    report("the manual's example", {key: scores[key] for key in ("class_rate", "by_class")})


if __name__ == "__main__":
    typer.run(main)
