"""Every other sampler's defaults on `cifar10`, and picking the best of many unguided images."""

from pathlib import Path

import torch
import typer

import driftguide as dg
from benchmarks.commands import report
from benchmarks.judge import Judge


@torch.no_grad()
def best_of(model: dg.Model, pool: torch.Tensor, candidates: int, count: int) -> dg.ImageSet:
    """For each image, the classifier's favourite among that many draws. Classes share one pool."""
    scores = model.classifier(pool, model.schedule.level(0)).log_softmax(1)
    rng = torch.Generator().manual_seed(0)
    chosen = []
    for label in range(len(model.classes)):
        drawn = torch.randperm(len(pool), generator=rng)[: count // len(model.classes) * candidates]
        groups = drawn.view(-1, candidates)
        chosen.append(groups.gather(1, scores[groups, label].argmax(1, keepdim=True))[:, 0])
    images = pool[torch.stack(chosen, 1).flatten()]
    return dg.ImageSet.from_tensor(images, model.classes * (len(images) // len(model.classes)))


def main(cifar: Path, lossless: Path, n: int = 200, pool: int = 600, seed: int = 2029) -> None:
    """CIFAR is CIFAR-10 with its test split. LOSSLESS is the real images for KID and recall."""
    judge = Judge(dg.read_images(cifar).split("test"), dg.read_images(lossless))
    model = dg.load("cifar10", device="cpu")
    for sampler in ("dpmpp", "ddim", "ddpm", "smc"):
        samples = model.sample("all", n, seed=seed, sampler=sampler)
        cost = {
            "calls": samples.manifest["network_calls"],
            "seconds_an_image": samples.manifest["seconds"] / n,
        }
        report(sampler, judge.score(samples.as_data()) | cost)
    unguided = model.sample(n=pool, seed=seed, quality="fast")
    for quality in ("balanced", "best"):
        seconds = model.sample("all", 50, quality=quality).manifest["seconds"] / 50
        candidates = round(seconds / (unguided.manifest["seconds"] / pool))
        title = f"the best of {candidates}, in the time of the quality {quality}"
        calls = candidates * unguided.manifest["network_calls"]
        report(title, judge.score(best_of(model, unguided.images, candidates, n)) | {"calls": calls})


if __name__ == "__main__":
    typer.run(main)
