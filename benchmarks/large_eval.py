"""The peak memory of `eval` at a tenth of the papers' 50,000 samples, and at all of them."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from transformers import Dinov2Config, Dinov2Model

from benchmarks.commands import report, run

# As wide as dinov2-small's features, but with one layer and 16 patches, so that extraction takes minutes.
STAND_IN = Dinov2Config(
    hidden_size=384, num_hidden_layers=1, num_attention_heads=6, patch_size=56, mlp_ratio=1
)


def peak_megabytes(count: int, folder: Path) -> int:
    """Both sides are `count` images of 32×32 colour noise, in ten classes."""
    rng, sides = np.random.default_rng(count), [folder / f"{name}.npz" for name in ("samples", "reference")]
    for path in sides:
        np.savez(path, rng.integers(256, size=(count, 32, 32, 3), dtype=np.uint8), np.arange(count) % 10)
    options = ("--features", folder / "features", "--out", folder / f"report-{count}")
    return run("eval", sides[0], "--reference", sides[1], *options)["peak_megabytes"]


def main(count: int = 5000) -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["DRIFTGUIDE_CACHE"] = str(folder / "cache")
        Dinov2Model(STAND_IN).save_pretrained(folder / "features")
        small, large = (peak_megabytes(size, folder) for size in (count, 10 * count))
    report("peak megabytes", {f"{count}": small, f"{10 * count}": large, "ratio": round(large / small, 2)})


if __name__ == "__main__":
    typer.run(main)
