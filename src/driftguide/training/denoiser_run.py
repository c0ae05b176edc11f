"""Training a DDPM into a model folder, from nothing or from another model."""

import copy
import math
from functools import partial
from typing import Any

import torch

from driftguide.checkpoints.saving import check_unused
from driftguide.checkpoints.specs import DenoiserSpec
from driftguide.checkpoints.stored import StoredDenoiser
from driftguide.data.image_set import ImageSet
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.diffusion.spectrum import Spectrum
from driftguide.networks.transplant import transplant
from driftguide.networks.unet import UNet
from driftguide.results import Trained
from driftguide.sampling.registry import DEFAULT_SAMPLER
from driftguide.support.errors import InputError
from driftguide.support.names import find_name
from driftguide.training import presets
from driftguide.training.denoising import Denoising
from driftguide.training.learner import Learner
from driftguide.training.loop import Budget
from driftguide.training.recipes import DenoiserRecipe
from driftguide.training.run import (
    data_fingerprint,
    fit,
    summary,
    training_format,
    with_learnable_classes,
    write_preview,
)
from driftguide.training.run_folder import RunFolder
from driftguide.training.timesteps import TimestepDensity

_SPECTRUM_VALUES = 2**22
_PREVIEW_STEPS = 10


def train_denoiser(
    images: ImageSet, base: StoredDenoiser | None, stated: dict[str, Any], folder: RunFolder, budget: Budget
) -> Trained:
    """`stated` holds the settings of the recipe that the user gave, and whether it is `conditional`."""
    earlier = folder.earlier_recipe(DenoiserRecipe)
    if stated["conditional"]:
        inherited = (earlier.classes if earlier else base and base.spec.classes) or []
        images = _with_classes(images, inherited).training_images()
        stated = stated | {"data": images.fingerprint}
    else:
        images = images.training_images()
        stated = stated | {"data": data_fingerprint(images, earlier)}
    if base:
        stated["start_from"] = base.digest
    new_recipe = partial(_new_recipe, images, base, stated, folder.device)
    recipe = folder.resume_or_start(DenoiserRecipe, stated, new_recipe, lambda: check_unused(folder.out))

    classes = images.classes if recipe.conditional else None
    images = images.as_format(recipe.image).resized_once()
    few = images.at_random(_SPECTRUM_VALUES // math.prod(recipe.image.shape), 0)
    spectrum = Spectrum.fit(few.images(range(len(few))))

    def stored(learner: Learner) -> StoredDenoiser:
        assert isinstance(learner.ema.network, UNet)
        spec = DenoiserSpec(
            image=recipe.image,
            schedule=recipe.schedule,
            prediction=recipe.prediction,
            network=recipe.network,
            classes=classes,
            spectrum=spectrum,
            recommended=presets.denoiser_recommendations(clip=recipe.clip),
            training=summary(learner),
        )
        return StoredDenoiser(spec, learner.ema.network)

    def preview(learner: Learner) -> None:
        # A backbone changes its network's memory layout, which would change the rounding of later averages.
        backbone = copy.deepcopy(stored(learner)).backbone(folder.device, "preview")
        steps = min(_PREVIEW_STEPS, recipe.schedule.timesteps)
        write_preview(backbone, folder, learner, steps=steps, precision="float32")

    task = Denoising(images, recipe, folder.device)
    return fit(partial(_initial_network, recipe, base), task, recipe, folder, budget, stored, preview)


def _with_classes(images: ImageSet, inherited: list[str]) -> ImageSet:
    """The classes of the model that it starts from keep their places, and new ones follow."""
    if not inherited:
        return with_learnable_classes(images, "`conditional`")
    present = [name for name, count in images.training_images().class_counts.items() if count]
    return images.with_classes(
        [*inherited, *(name for name in present if find_name(name, inherited) is None)]
    )


def _new_recipe(
    images: ImageSet, base: StoredDenoiser | None, stated: dict[str, Any], device: torch.device
) -> DenoiserRecipe:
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
        values = presets.denoiser_defaults(preset, image)
        values |= {"preset": preset, "image": image, "schedule": schedule, "objective": "simple"}

    values |= {name: value for name, value in stated.items() if name not in ("schedule", "timesteps")}
    if values["objective"] == "bound":
        values["density"] = TimestepDensity(kind="harmonic")
    values["classes"] = images.classes if values["conditional"] else None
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
    at_its_size = images.at_size(spec.image.height, spec.image.width).format
    image = training_format(images, stated.get("image", at_its_size), max(spec.image.shape[1:]))
    return presets.fine_tuning_defaults(spec.network, image, on_cpu=device.type == "cpu") | {
        "preset": None,
        "image": image,
        "schedule": spec.schedule,
        "prediction": spec.prediction,
        "objective": "hybrid" if spec.network.learned_variance else "simple",
        "clip": spec.recommended.get(spec.sampler or DEFAULT_SAMPLER, {}).get("clip", True),
    }


def _initial_network(recipe: DenoiserRecipe, base: StoredDenoiser | None) -> UNet:
    if base is None:
        return UNet(recipe.network)
    rows = [find_name(name, base.spec.classes or []) for name in recipe.classes or []]
    return transplant(base.network, recipe.network, rows)
