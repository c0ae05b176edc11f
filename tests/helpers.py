from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from driftguide import InputError
from driftguide.checkpoints import hub
from driftguide.generation.request import SampleRequest
from driftguide.support.tensors import read_tensors

SHARED = Path(__file__).parents[2] / "shared"
TINY = {"preset": "tiny", "batch_size": 4, "preview_every": 0, "device": "cpu"}


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs ../shared/{name}, which is not part of the repository")
    return SHARED / name


def needs_cifar10():
    try:
        hub.download(hub.CIFAR10.repository)
    except InputError as error:
        pytest.skip(f"needs the hub once: {error}")


def last(steps):
    return deque(steps, maxlen=1)[0].x


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels)).save(path, **options)
    return path


def flat(value, shape=(8, 8)):
    return np.full(shape, value, dtype=np.uint8)


def write_bars(folder, each=12, shape=(8, 8), colour=False, classes=("across", "down")):
    """A bright bar on mid gray, lying in the first class and standing in the second."""
    rng = np.random.default_rng(0)
    for label, name in enumerate(classes):
        for index in range(each):
            pixels = flat(128, (*shape, 3) if colour else shape)
            view = pixels.swapaxes(0, label % 2)
            start = rng.integers(1, len(view) - 2)
            view[start : start + 2] = (255, 200, 0) if colour else 255
            save_image(folder / name / f"{index}.png", pixels)
    return folder


def bar_logits(images):
    """An ordinary classifier of the bars: rows differ if one lies, and columns if one stands."""
    return 20 * torch.stack([images.mean(3).var(2), images.mean(2).var(2)], 1).mean(2)


def randomised(network, seed=0):
    """A fresh network ends in zeros, which would hide every fault before them."""
    rng = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in network.parameters():
            size = weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.3
            weight.add_(torch.randn(weight.shape, generator=rng) * size * 0.5)
    return network.eval()


def checkpoint(out, part="denoiser"):
    """All of a run's state but its clock."""
    tensors = read_tensors(out / f"{part}-training/checkpoint.safetensors")
    return {name: value.clone() for name, value in tensors.items() if name != "progress.seconds"}


def assert_same(first, second, atol=0.0):
    torch.testing.assert_close(first, second, rtol=0, atol=atol)


def planned(model, classes, n, options):
    """A checked run of samples that is not carried out, to look at its plan or its manifest."""
    return model.run(SampleRequest.of(**options | {"classes": classes, "n": n}))


def write_plates(folder, count, seed):
    """Gray plates of several sizes. Every second has a dark blot, which its mask shows."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        pixels = rng.normal(170, 3, [(32, 32), (32, 44), (41, 32)][index % 3])
        if index % 2:
            mask = np.zeros(pixels.shape, np.uint8)
            top, left = rng.integers(2, 24, 2)
            mask[top : top + 6, left : left + 6] = 255
            pixels[mask > 0] = 40
            save_image(folder / "masks" / f"{index}.png", mask)
        save_image(
            folder / "plates" / ("blotted" if index % 2 else "clean") / f"{index}.png",
            pixels.astype(np.uint8),
        )
    return folder
