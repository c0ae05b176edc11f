"""The default sampler on `cifar10`, beside the reference recipe and beside keeping the best of N."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import typer
from diffusers import UNet2DModel

import driftguide as dg
from benchmarks.commands import read_samples, report, run
from benchmarks.judge import Judge
from driftguide.checkpoints.hub import CIFAR10

CANDIDATES = 2


def reference_recipe(model: dg.Model, count: int, seed: int) -> tuple[torch.Tensor, list[str], float]:
    """250 ancestral steps with the mean shift at scale 10, on diffusers' U-Net, with our classifier."""
    unet = UNet2DModel.from_pretrained(CIFAR10.repository, revision=CIFAR10.revision).to(model.device).eval()
    denoiser = dg.network_denoiser(lambda x, timesteps, _: unet(x, timesteps).sample, "epsilon")
    levels, images, began = dg.make_grid(model.schedule, 250), [], time.perf_counter()
    for start in range(0, count, 20):
        indices = range(start, min(start + 20, count))
        guide = dg.class_guide(model.classifier, [index % len(model.classes) for index in indices])
        noise = dg.Noise(seed, indices, model.image.shape)
        steered = dg.guided(denoiser, dg.Guidance(guide, scale=10), clip=True)
        *_, last = dg.ddpm(steered, noise.start().to(model.device), levels, noise, form="mean-shift")
        images.append(last.x.cpu())
    classes = [model.classes[index % len(model.classes)] for index in range(count)]
    return torch.cat(images), classes, time.perf_counter() - began


@torch.no_grad()
def best_of_n(model: dg.Model, count: int, calls: int, seed: int) -> tuple[torch.Tensor, list[str], float]:
    """Spend one image's calls on two unguided candidates, and keep the one that the classifier prefers."""
    began, labels = time.perf_counter(), torch.arange(count) % len(model.classes)
    pool = model.sample(n=count * CANDIDATES, seed=seed, steps=calls // CANDIDATES).images
    logits = model.classifier(pool.to(model.device), model.schedule.level(0)).cpu()
    best = logits.log_softmax(1).unflatten(0, (count, CANDIDATES))[range(count), :, labels].argmax(1)
    kept = pool.unflatten(0, (count, CANDIDATES))[range(count), best]
    return kept, [model.classes[label] for label in labels], time.perf_counter() - began


def main(
    cifar: Path, lossless: Path, n: int = 500, reference_n: int = 10, best_of_n_n: int = 50, seed: int = 2026
) -> None:
    """CIFAR is CIFAR-10 with its test split. LOSSLESS is the real images for KID and recall."""
    judge = Judge(dg.read_images(cifar).split("test"), dg.read_images(lossless))
    report("judge on the real images", {"accuracy": judge.real_accuracy})
    with TemporaryDirectory() as folder:
        default = run("sample", "--class", "all", "-n", n, "--seed", seed, "--out", folder)
        samples = read_samples(Path(folder))
    pace = default["seconds"] / n
    cost = {key: default[key] for key in ("network_calls", "peak_megabytes", "device")}
    report("default", judge.score(samples) | cost | {"seconds_an_image": round(pace, 2)})

    model = dg.load("cifar10")
    for title, generate in {
        "reference recipe": lambda: reference_recipe(model, reference_n, seed),
        f"best of {CANDIDATES}": lambda: best_of_n(model, best_of_n_n, default["network_calls"], seed),
    }.items():
        images, classes, seconds = generate()
        each = seconds / len(images)
        timing = {"seconds_an_image": round(each, 2), "times_the_default": round(each / pace, 1)}
        report(title, judge.score(dg.ImageSet.from_tensor(images, classes)) | timing)


if __name__ == "__main__":
    typer.run(main)
