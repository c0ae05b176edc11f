"""`train`: from images to a model folder, for any family of model."""

from dataclasses import replace
from typing import Any, Unpack

from driftguide import options
from driftguide.checkpoints.loading import load_denoiser
from driftguide.commands.inputs import Data, as_images, needs_pixels
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.data.reading import sides
from driftguide.results import Trained
from driftguide.support.console import log
from driftguide.support.declarations import only, takes_options
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError
from driftguide.training.autoencoder import train_autoencoder
from driftguide.training.denoiser.run import train_denoiser
from driftguide.training.loop.budget import Budget
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.recipes import AutoencoderRecipe, DenoiserRecipe


@takes_options
def train(data: Data, out: options.ModelFolder, **asked: Unpack[options.Train]) -> Trained:
    """Train a diffusion model or a VAE into the folder `out`, or resume the run that is there."""
    budget = Budget(asked)
    with RunFolder.held(out, "denoiser", choose_device(asked.get("device"))) as folder:
        autoencoder_folder = replace(folder, part="autoencoder")
        earlier_vae = autoencoder_folder.earlier_recipe(AutoencoderRecipe)
        family = asked.get("family") or (earlier_vae.network.family if earlier_vae else "ddpm")
        if earlier_vae:
            autoencoder_folder.check_unchanged(earlier_vae, {"family": family})
        choices: dict[str, Any] = dict(only(options.DenoiserChoices, asked))
        if family != "ddpm":
            for name in choices:
                raise InputError(f"`{name}` belongs to a DDPM, not to the family {family}. Drop it.")
            images = as_images(data, asked, size=asked.get("size"), need_labels=False)
            needs_pixels(images.format, "A VAE")
            return train_autoencoder(images, family, _stated(images, asked), autoencoder_folder, budget)

        earlier = folder.earlier_recipe(DenoiserRecipe)
        base = load_denoiser(choices["start_from"], {}).as_denoiser() if "start_from" in choices else None
        if base and base.spec.schedule.build().is_continuous:
            raise InputError(
                "A model in continuous time cannot be fine-tuned here. Choose another `start_from`."
            )
        choices.setdefault(
            "conditional", earlier.conditional if earlier else bool(base and base.spec.classes)
        )
        if choices["conditional"] and not earlier and "conditional" not in asked:
            log.info("The base model has classes, so labels are learned too, unless `conditional` is off.")
        crop = choices.get("crop", earlier and earlier.crop)
        if crop and "size" in asked:
            raise InputError("`crop` keeps the images' own resolution. Drop it, or drop `size`.")
        if crop and choices["conditional"]:
            raise InputError("An image's label may not hold for its crops. Turn `conditional` off.")
        images = as_images(
            data,
            asked,
            size=crop or asked.get("size"),
            need_labels=choices["conditional"],
            like=earlier.image if earlier else base.spec.image if base else None,
        )
        return train_denoiser(images, base, _stated(images, asked) | choices, folder, budget)


def _stated(images: ImageSet, asked: options.Train) -> dict[str, Any]:
    """The settings that the recipes of every family have."""
    stated: dict[str, Any] = dict(only(options.Optimising, asked))
    if (size := asked.get("size")) is not None:
        height, width = sides(size)
        stated["image"] = (
            ImageFormat.parse(dict(images.format.at_size(height, width)), "`size`")
            if not images.format.is_series
            else images.format
        )
    return stated
