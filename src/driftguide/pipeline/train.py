"""`train`: from images to a model folder, for any family of model."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from driftguide.checkpoints.sources import Source
from driftguide.data.pixels import ImageFormat
from driftguide.data.reading import Size
from driftguide.networks.autoencoder import Family
from driftguide.pipeline.autoencoder_training import train_autoencoder
from driftguide.pipeline.denoiser_training import train_denoiser
from driftguide.pipeline.inputs import Data, as_images
from driftguide.pipeline.training_run import (
    sort_options,
)
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError
from driftguide.support.records import given
from driftguide.support.world import World
from driftguide.training.recipes import AutoencoderRecipe, DenoiserRecipe
from driftguide.training.run_folder import RunFolder

DEFAULT_MINUTES = 20


def train(
    data: Data,
    out: str | os.PathLike[str],
    *,
    family: str | None = None,
    size: Size | None = None,
    start_from: Source | None = None,
    preset: str | None = None,
    objective: str | None = None,
    prediction: str | None = None,
    schedule: str | None = None,
    timesteps: int | None = None,
    conditional: bool | None = None,
    flip: bool | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int | None = None,
    device: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train a model into the folder `out`, or resume the run that is there. None means "choose for me".

    Args:
        family: "ddpm" (the default), "vae" or "hvae".
        start_from: A model to fine-tune.
        options: steps or minutes, micro_batch, precision, save_every, save_seconds, preview_every; and
            prefix_labels, label_column, class_names as for `read_images`.
    """
    reading, run_options = sort_options(options, DEFAULT_MINUTES)
    chosen_device = choose_device(device)
    folder = RunFolder(Path(out).expanduser(), "denoiser", World.join(chosen_device))
    autoencoder_folder = replace(folder, part="autoencoder")
    earlier = autoencoder_folder.stored_recipe(AutoencoderRecipe)
    family = (family or (earlier.network.family if earlier else "ddpm")).lower()
    if family not in ("ddpm", "vae", "hvae"):
        raise InputError(f"Unknown family '{family}'. Choose ddpm, vae or hvae.")
    if earlier or folder.stored_recipe(DenoiserRecipe):
        folder.refuse_changes({"family": earlier.network.family if earlier else "ddpm"}, {"family": family})

    images = as_images(data, **reading | given({"size": size}))
    asked: dict[str, Any] = {"start_from": start_from, "preset": preset, "objective": objective}
    asked |= {"prediction": prediction, "schedule": schedule, "timesteps": timesteps}
    asked |= {"conditional": conditional, "flip": flip, "seed": seed}
    asked = given(asked | {"batch_size": batch_size, "learning_rate": learning_rate})
    if size is not None:
        height, width = (size, size) if isinstance(size, int) else size
        asked["image"] = ImageFormat.parse(
            dict(images.format) | {"height": height, "width": width}, "The size"
        )
    if family == "ddpm":
        return train_denoiser(images, asked, folder, run_options, chosen_device)
    return train_autoencoder(
        cast(Family, family), images, asked, autoencoder_folder, run_options, chosen_device
    )
