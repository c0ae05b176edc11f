"""`restore --denoise` on photographs with several kinds of noise, beside BM3D (`pip install bm3d`)."""

import io
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import typer
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

import driftguide as dg
from benchmarks.commands import report

Array = NDArray[np.float64]
SIDE = 128


def stored(image: Array, quality: int | None = None, subsampling: str = "4:2:0") -> Array:
    """An image from 0 to 255 as it is read back from 8 bits, or from a JPEG of that quality."""
    rounded = image.round().clip(0, 255)
    if quality is None:
        return rounded
    file = io.BytesIO()
    Image.fromarray(rounded.astype(np.uint8)).save(file, "JPEG", quality=quality, subsampling=subsampling)
    return np.asarray(Image.open(file), float)


def smooth(noise: Array, sigma: float) -> Array:
    blurred = gaussian_filter(noise, (sigma, sigma, 0), mode="wrap")
    return np.asarray(blurred / blurred.std())


def camera(image: Array, noise: Array) -> Array:
    """Slightly correlated shot and read noise in linear light, then a tone curve and JPEG."""
    light = (image / 255) ** 2.2
    light += np.sqrt(0.004 * light + 0.00005) * smooth(noise, 0.5)
    return stored(255 * light.clip(0, 1) ** (1 / 2.2), 90)


# Each kind's damage, given standard normal noise, and the σ that BM3D is told. None is the RMS error.
KINDS: dict[str, tuple[Callable[[Array, Array], Array], float | None]] = {
    "white": (lambda x, n: stored(x + 25 * n), 25),
    "jpeg-85": (lambda x, n: stored(x + 25 * n, 85), 25),
    "jpeg-85-444": (lambda x, n: stored(x + 25 * n, 85, "4:4:4"), 25),
    "jpeg-75": (lambda x, n: stored(x + 15 * n, 75), 15),
    "blurred": (lambda x, n: stored(x + 15 * smooth(n, 1)), 15),
    "channels": (lambda x, n: stored(x + 18 * n[..., :1] + 9 * n[::-1]), 20),
    "shadows": (lambda x, n: stored(x + (35 - 30 * x / 255) * n), None),
    "camera": (camera, None),
    "clean": (lambda x, n: x, None),
}


def middle(file: Path) -> Array:
    image = np.asarray(Image.open(file).convert("RGB"), float)
    top, left = ((side - SIDE) // 2 for side in image.shape[:2])
    return image[top : top + SIDE, left : left + SIDE]


@cache
def loaded(name: str) -> dg.Model:
    return dg.load(name, device="cpu")


def restored(name: str, given: Array, **damage: Any) -> Array:
    planes = torch.tensor(given / 127.5 - 1).float().permute(2, 0, 1)
    return (loaded(name).restore(planes, **damage).images[0].permute(1, 2, 0).double().numpy() + 1) * 127.5


def decibels(image: Array, clean: Array) -> float:
    # Rounding to 8 bits would leave an error of 1/12.
    return round(10 * float(np.log10(255**2 / max(np.mean((image - clean) ** 2), 1 / 12))), 2)


def peer(noisy: Array, sigma: float) -> Array:
    import bm3d  # type: ignore[import-not-found,import-untyped,unused-ignore]

    profile = bm3d.BM3DProfile()
    profile.num_threads = 1
    return np.asarray(255 * bm3d.bm3d_rgb(noisy / 255, max(sigma, 0.3) / 255, profile).clip(0, 1))


def main(
    photographs: list[Path], kinds: str = ",".join(KINDS), methods: str = "input,photo,cifar10,bm3d"
) -> None:
    """Report the PSNR of the middle of each photograph, their mean, and the CPU seconds for one."""
    denoisers: dict[str, Callable[[Array, float], Array]] = {
        "input": lambda noisy, _: noisy,
        "photo": lambda noisy, _: restored("photo", noisy, denoise=True),
        "cifar10": lambda noisy, _: restored("cifar10", noisy, denoise=True),
        "bm3d": peer,
    }
    for kind in kinds.split(","):
        damage, sigma = KINDS[kind]
        for method in methods.split(","):
            scores = []
            began = time.process_time()
            for seed, clean in enumerate(map(middle, photographs)):
                noisy = damage(clean, np.random.default_rng(seed).standard_normal(clean.shape))
                result = denoisers[method](noisy, sigma or float((noisy - clean).std()))
                scores.append(decibels(result, clean))
            seconds = round((time.process_time() - began) / len(photographs), 2)
            report(
                f"{kind}, {method}",
                {"mean": round(np.mean(scores), 2), "each": scores, "seconds": seconds},
            )


if __name__ == "__main__":
    typer.run(main)
