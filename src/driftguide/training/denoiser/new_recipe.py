"""The recipe of a new denoiser: that of a preset or a base model, with the user's overrides."""

from dataclasses import replace

import torch

from driftguide.checkpoints.latents import StoredLatents
from driftguide.checkpoints.stored import StoredDenoiser
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.data.units import Units
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.diffusion.spectrum import Spectrum
from driftguide.kinds.registry import kind_of
from driftguide.recipes.recipe import DenoiserRecipe
from driftguide.recipes.timesteps import TimestepDensity
from driftguide.support.errors import InputError
from driftguide.training.denoiser.fine_tuning import fine_tuning_recipe
from driftguide.training.denoiser.presets import PRESETS
from driftguide.training.inputs.held_out import count_to_set_aside, images_to_spare
from driftguide.training.inputs.preparation import random_images, training_format
from driftguide.training.overrides import DenoiserOverrides

_VALUES_FOR_A_SPECTRUM = 2**20
_PIXELS_A_CPU_STEP = 2**15


def new_recipe(
    data: ImageSet,
    fingerprint: str,
    base: StoredDenoiser | None,
    overrides: DenoiserOverrides,
    device: torch.device,
    latents: StoredLatents | None = None,
) -> DenoiserRecipe:
    images = data.training_images()
    if overrides.crop:
        images = images.at_size(overrides.crop, overrides.crop)
        overrides = replace(overrides, image=images.format)
    if base:
        recipe = _from_base(images, fingerprint, base, overrides, device)
    elif latents:
        recipe = _on_latents(latents, fingerprint, overrides, device)
        overrides = replace(overrides, image=None)
    else:
        recipe = _from_preset(images.format, fingerprint, overrides, device)
    if overrides.crop:
        recipe = _for_crops(recipe, device)
    # The recipe holds these already, as its `schedule` and its `latents`.
    recipe = recipe.changed(**replace(overrides, schedule=None, timesteps=None, autoencoder=None).given())

    if recipe.objective == "bound":
        recipe = recipe.changed(density=TimestepDensity(kind="harmonic"))
    classes = images.classes if recipe.conditional else None
    ends = {
        "channels": recipe.image.channels,
        "learned_variance": recipe.objective != "simple",
        "class_count": len(classes or []),
        "null_label": True,
    }
    network = recipe.network.model_copy(update=ends)
    recipe = recipe.changed(set_aside=count_to_set_aside(data), spared=images_to_spare(data))
    return recipe.changed(network=network, classes=classes)


def _from_preset(
    own: ImageFormat, fingerprint: str, overrides: DenoiserOverrides, device: torch.device
) -> DenoiserRecipe:
    name = overrides.preset or ("gpu" if device.type == "cuda" else "cpu")
    preset = PRESETS[name]
    image = training_format(own, overrides.image, preset.longest_side)
    timesteps = 1000 if overrides.timesteps is None else overrides.timesteps
    schedule = ScheduleSpec(kind=overrides.schedule or "linear", timesteps=timesteps)
    schedule.build()  # Refuses one that is too short or too long.
    defaults = kind_of(image).denoiser_defaults(timesteps)
    if defaults is None:
        defaults = preset.defaults(image)
        # The filters' clip would hide from the bound how far a pixel overshoots, and it then diverges.
        if preset.has_filters and overrides.prediction in (None, "v") and overrides.objective != "bound":
            filtered = defaults.network.model_copy(update={"filter_levels": timesteps})
            defaults = defaults.changed(network=filtered)
    return DenoiserRecipe(
        **dict(defaults),
        data=fingerprint,
        preset=name,
        image=image,
        schedule=schedule,
        objective="simple",
        conditional=False,
    )


def _on_latents(
    latents: StoredLatents, fingerprint: str, overrides: DenoiserOverrides, device: torch.device
) -> DenoiserRecipe:
    if overrides.objective not in (None, "simple"):
        raise InputError("The bound is one on pixels, so latents take the `objective` simple. Drop it.")
    shape = latents.state_shape
    image = ImageFormat.of_units(Units.unscaled(shape))
    recipe = _from_preset(image, fingerprint, replace(overrides, image=image), device)
    density = recipe.density
    if density.kind == "logistic":
        density = TimestepDensity.of_latents(-0.5, density.spread, shape)
    # Latents have no range to clip to, and the noise filters clip.
    network = recipe.network.model_copy(update={"filter_levels": 0})
    return recipe.changed(latents=latents.spec, density=density, network=network, clip=False)


def _from_base(
    images: ImageSet,
    fingerprint: str,
    base: StoredDenoiser,
    overrides: DenoiserOverrides,
    device: torch.device,
) -> DenoiserRecipe:
    if name := overrides.first_given("preset", "prediction", "schedule", "timesteps"):
        raise InputError(f"`start_from` brings its own network, schedule and prediction. Drop `{name}`.")
    images = kind_of(base.spec.image).for_fine_tuning(images)
    size = base.spec.image.shape[1:]
    image = training_format(images.format, overrides.image or images.at_size(*size).format, max(size))
    spectrum = Spectrum.fit(random_images(images.as_format(image), _VALUES_FOR_A_SPECTRUM))
    return fine_tuning_recipe(base, fingerprint, image, spectrum, on_cpu=device.type == "cpu")


def _for_crops(recipe: DenoiserRecipe, device: torch.device) -> DenoiserRecipe:
    """A model of crops edits and restores, so it trains on fainter noise, and on a CPU in smaller steps."""
    batch_size = recipe.batch_size
    if device.type == "cpu":
        batch_size = min(batch_size, max(4, _PIXELS_A_CPU_STEP // recipe.image.height**2))
    density = TimestepDensity(kind="logistic", centre=-0.9, spread=0.85)
    return recipe.changed(batch_size=batch_size, density=density)
