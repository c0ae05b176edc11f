"""Training a DDPM into a model folder, from nothing or from another model."""

import copy
import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from driftguide.checkpoints.saving import check_unused
from driftguide.checkpoints.specs import DenoiserSpec
from driftguide.checkpoints.stored import StoredDenoiser, with_weights
from driftguide.data.crops import cropped_once
from driftguide.data.image_set import ImageSet
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.diffusion.spectrum import Spectrum
from driftguide.networks.transplant import transplant
from driftguide.networks.unet import UNet
from driftguide.results import Trained
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import find_name
from driftguide.support.tensors import Tensors
from driftguide.training.denoiser import presets
from driftguide.training.denoiser.fine_tuning import fine_tuning_defaults
from driftguide.training.denoiser.task import Denoising
from driftguide.training.inputs.held_out import count_to_set_aside, divide
from driftguide.training.loop.budget import Budget
from driftguide.training.loop.learner import Learner
from driftguide.training.loop.run import (
    check_flip,
    data_fingerprint,
    fit,
    signal_bands,
    summary,
    training_format,
    with_learnable_classes,
    write_preview,
)
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.recipes import DenoiserRecipe
from driftguide.training.timesteps import TimestepDensity
from driftguide.tuning import untuned

_SPECTRUM_VALUES = 2**22
_SMALL_SIDE = 32


def train_denoiser(
    images: ImageSet, base: StoredDenoiser | None, stated: dict[str, Any], folder: RunFolder, budget: Budget
) -> Trained:
    """`stated` holds the settings of the recipe that the user gave, and whether it is `conditional`."""
    earlier = folder.earlier_recipe(DenoiserRecipe)
    check_flip(images.format, stated)
    images = images.without_attributes()
    if stated["conditional"]:
        inherited = (earlier.classes if earlier else base and base.spec.classes) or []
        images = _with_classes(images, inherited)
        stated = stated | {"data": images.training_images().fingerprint}
    else:
        stated = stated | {"data": data_fingerprint(images.training_images(), earlier)}
    if base:
        stated["start_from"] = base.digest
    new_recipe = partial(_new_recipe, images, base, stated, folder.device)
    recipe = folder.resume_or_start(DenoiserRecipe, stated, new_recipe, lambda: check_unused(folder.out))
    if not (earlier or recipe.crop) and folder.device.type == "cpu":
        _suggest_a_route(recipe)

    classes = images.classes if recipe.conditional else None
    training, held_out = divide(images.as_format(recipe.image), recipe.set_aside)
    prepared = cropped_once if recipe.crop else ImageSet.resized_once
    training = prepared(training)
    spectrum = None if recipe.image.is_series else _spectrum_of(training)
    bands = signal_bands(training)

    def stored(learner: Learner) -> StoredDenoiser:
        assert isinstance(learner.ema.network, UNet)
        spec = DenoiserSpec(
            image=recipe.image,
            schedule=recipe.schedule,
            prediction=recipe.prediction,
            network=recipe.network,
            classes=classes,
            crops=bool(recipe.crop),
            spectrum=spectrum,
            bands=bands,
            qualities=recipe.qualities,
            snapshot=bool(learner.snapshot),
            recommended=untuned.denoiser_recommendations(
                clip=recipe.clip, has_qualities=bool(recipe.qualities), is_series=recipe.image.is_series
            ),
            training=summary(learner),
        )
        earlier = (
            with_weights(lambda: UNet(recipe.network), learner.snapshot, folder.path)
            if spec.snapshot
            else None
        )
        return StoredDenoiser(spec, learner.ema.network, snapshot=earlier)

    def bases_snapshot() -> Tensors:
        """What fine-tuning adds shows against the base, or against the snapshot that the base has."""
        # On images of another shape the base is no denoiser, and moving away from it would add grain.
        if base is None or base.spec.image.shape != recipe.image.shape:
            return {}
        return _transplanted(base.snapshot or base.network, base, recipe).state_dict()

    def preview(learner: Learner) -> None:
        # A backbone changes its network's memory layout, which would change the rounding of later averages.
        backbone = copy.deepcopy(stored(learner)).backbone(folder.device, "preview")
        write_preview(backbone, folder, learner)

    task = Denoising(training, recipe, folder.device, prepared(held_out) if held_out else None)
    return fit(
        partial(_initial_network, recipe, base, training),
        task,
        recipe,
        folder,
        budget,
        stored,
        preview,
        bases_snapshot,
    )


def _with_classes(images: ImageSet, inherited: list[str]) -> ImageSet:
    """The classes of the model that it starts from keep their places, and new ones follow."""
    if not inherited:
        return with_learnable_classes(images, "`conditional`")
    present = [name for name, count in images.training_images().class_counts.items() if count]
    return images.with_classes(
        [*inherited, *(name for name in present if find_name(name, inherited) is None)]
    )


def _new_recipe(
    data: ImageSet, base: StoredDenoiser | None, stated: dict[str, Any], device: torch.device
) -> DenoiserRecipe:
    images = data.training_images()
    for name in (
        stated.keys() & {"image", "crop", "preset", "prediction", "objective"}
        if data.format.is_series
        else ()
    ):
        raise InputError(f"Signals have one network and recipe. Drop `{name.replace('image', 'size')}`.")
    if crop := stated.get("crop"):
        images = images.at_size(crop, crop)
        stated = stated | {"image": images.format}
    if base:
        for name in stated.keys() & {"preset", "prediction", "schedule", "timesteps"}:
            raise InputError(f"`start_from` brings its own network, schedule and prediction. Drop `{name}`.")
        values = _fine_tuning_values(images, base, stated, device)
    else:
        preset = stated.get("preset", "gpu" if device.type == "cuda" else "cpu")
        image = training_format(images, stated.get("image"), presets.LONGEST_SIDE[preset])
        schedule = ScheduleSpec(
            kind=stated.get("schedule", "linear"), timesteps=stated.get("timesteps", 1000)
        )
        schedule.build()  # Refuses one that is too short or too long.
        values = (
            presets.series_defaults(image, schedule.timesteps)
            if image.is_series
            else presets.denoiser_defaults(preset, image)
        )
        values |= {"preset": preset, "image": image, "schedule": schedule, "objective": "simple"}

    values |= presets.crop_defaults(values, on_cpu=device.type == "cpu") if crop else {}
    values |= {name: value for name, value in stated.items() if name not in ("schedule", "timesteps")}
    if values["objective"] == "bound":
        values["density"] = TimestepDensity(kind="harmonic")
    values["classes"] = images.classes if values["conditional"] else None
    values["set_aside"] = count_to_set_aside(data)
    # The filters' clip would hide from the bound how far a pixel overshoots, and it then diverges.
    if (
        values["preset"] in presets.FILTERED
        and not values["image"].is_series
        and values["prediction"] == "v"
        and values["objective"] != "bound"
    ):
        values["network"]["filter_levels"] = values["schedule"].timesteps
    values["network"] |= {
        "channels": values["image"].channels,
        "null_label": True,
        "learned_variance": values["objective"] != "simple",
        "class_count": len(values["classes"] or []),
    }
    return DenoiserRecipe.parse(values, "Training settings")


def _fine_tuning_values(
    images: ImageSet, base: StoredDenoiser, stated: dict[str, Any], device: torch.device
) -> dict[str, Any]:
    spec = base.spec
    if spec.image.units or images.format.units:
        images = images.as_format(spec.image)
    at_its_size = images.at_size(spec.image.height, spec.image.width).format
    image = training_format(images, stated.get("image", at_its_size), max(spec.image.shape[1:]))
    spectrum = _spectrum_of(images.as_format(image), _SPECTRUM_VALUES // 4)
    return fine_tuning_defaults(base, image, spectrum, on_cpu=device.type == "cpu")


def _spectrum_of(images: ImageSet, values: int = _SPECTRUM_VALUES) -> Spectrum:
    return Spectrum.fit(_some(images, values))


def _some(images: ImageSet, values: int) -> Tensor:
    few = images.at_random(max(2, values // math.prod(images.format.shape)), 0)
    return few.images(range(len(few)))


def _initial_network(recipe: DenoiserRecipe, base: StoredDenoiser | None, data: ImageSet) -> UNet:
    if base:
        return _transplanted(base.network, base, recipe)
    network = UNet(recipe.network)
    alpha_bars = recipe.schedule.build().alpha_bars
    if network.filters:
        network.filters.log_snrs.copy_(alpha_bars.logit())
    if network.gaussian:
        network.gaussian.fit(_some(data, _SPECTRUM_VALUES), alpha_bars)
    return network


def _transplanted(network: UNet, base: StoredDenoiser, recipe: DenoiserRecipe) -> UNet:
    rows = [find_name(name, base.spec.classes or []) for name in recipe.classes or []]
    return transplant(network, recipe.network, rows)


def _suggest_a_route(recipe: DenoiserRecipe) -> None:
    """For a CPU, whose minutes go further from a pretrained model and at a small size."""
    image = recipe.image
    if image.is_series:
        return
    side = max(image.height, image.width)
    if recipe.preset == "cpu" and image.channels == 3 and side >= _SMALL_SIDE:
        log.info("If these are photographs, `start_from` cifar10 gives much better images in the same time.")
    elif side >= 2 * _SMALL_SIDE:
        log.info(
            f"On a CPU, `size` {_SMALL_SIDE} learns from at least four times the images in the same time."
        )
