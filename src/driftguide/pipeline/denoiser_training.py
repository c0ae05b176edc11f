"""Training a DDPM into a model folder."""

import copy
import math
from functools import partial
from typing import Any

import torch

from driftguide.checkpoints.specs import DenoiserSpec
from driftguide.checkpoints.stored import StoredDenoiser
from driftguide.data.image_set import ImageSet
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.diffusion.spectrum import Spectrum
from driftguide.networks.transplant import transplant
from driftguide.networks.unet import UNet
from driftguide.pipeline.job import Job
from driftguide.pipeline.loading import load_denoiser
from driftguide.pipeline.model import Model
from driftguide.pipeline.training_run import (
    refuse_other_model,
    run_training,
    summary,
    training_format,
    with_learnable_classes,
    write_preview,
)
from driftguide.plots.grid import Grid
from driftguide.support.errors import InputError
from driftguide.support.names import find_name
from driftguide.support.records import given
from driftguide.training import presets
from driftguide.training.denoising import Denoising
from driftguide.training.learner import Learner
from driftguide.training.loop import RunOptions
from driftguide.training.recipes import DenoiserRecipe
from driftguide.training.run_folder import RunFolder
from driftguide.training.timesteps import TimestepDensity

_SPECTRUM_VALUES = 2**22


def train_denoiser(
    images: ImageSet, asked: dict[str, Any], folder: RunFolder, options: RunOptions, device: torch.device
) -> dict[str, Any]:
    asked, stored = dict(asked), folder.stored_recipe(DenoiserRecipe)
    base = load_denoiser(asked["start_from"]) if "start_from" in asked else None
    if stored and stored.start_from and not base and not folder.has_checkpoint():
        raise InputError(f"The run in {folder.out} has not saved yet, so it needs its --from again.")
    if asked.get("conditional") or (stored and stored.conditional):
        images = with_learnable_classes(images, "--conditional")
    images = images.training_images()

    asked |= given({"data": images.fingerprint, "start_from": base and base.digest})
    schedule, timesteps = asked.pop("schedule", None), asked.pop("timesteps", None)
    process = given({"kind": schedule, "timesteps": timesteps})
    if stored:
        folder.refuse_changes(dict(stored), asked)
        earlier = {"schedule": stored.schedule.kind, "timesteps": stored.schedule.timesteps}
        folder.refuse_changes(earlier, given({"schedule": schedule, "timesteps": timesteps}))
    recipe = stored or _new_recipe(images, base, asked, process, device)
    classes = images.classes if recipe.conditional else None

    def stored_model(learner: Learner) -> StoredDenoiser:
        assert isinstance(learner.average.network, UNet)
        return StoredDenoiser(_describe(recipe, classes, spectrum, learner), learner.average.network)

    with folder.held(recipe, lambda: refuse_other_model(folder)):
        images = images.as_format(recipe.image).resized_once()
        task, few = (
            Denoising(images, recipe, device),
            images.at_random(_SPECTRUM_VALUES // math.prod(recipe.image.shape), 0),
        )
        spectrum = Spectrum.fit(few.images(range(len(few))))
        result = run_training(
            partial(_initial_network, recipe, base, classes),
            task,
            recipe,
            folder,
            options,
            device,
            publish=lambda learner: stored_model(learner).republish(folder.out),
            report=lambda learner: write_preview(_preview(stored_model(learner), device), folder, learner),
        )
    return result | {"classes": classes}


def _new_recipe(
    images: ImageSet,
    base: StoredDenoiser | None,
    asked: dict[str, Any],
    process: dict[str, Any],
    device: torch.device,
) -> DenoiserRecipe:
    values: dict[str, Any] = {"objective": "simple", "conditional": False, "preset": None}
    if base:
        if process or {"preset", "prediction"} & asked.keys():
            raise InputError("--from brings its own network, schedule and prediction. Drop those options.")
        height, width = base.spec.image.shape[1:]
        inherited = images.format.model_copy(update={"height": height, "width": width})
        image = training_format(images, asked.get("image", inherited), max(height, width))
        values |= presets.fine_tuning_defaults(base.spec.network, image, on_cpu=device.type == "cpu")
        values |= {"schedule": base.spec.schedule, "prediction": base.spec.prediction}
        values |= {"objective": "hybrid"} if base.spec.network.learned_variance else {}
    else:
        preset = asked.get("preset", "gpu" if device.type == "cuda" else "cpu")
        presets.check_preset(preset)
        image = training_format(images, asked.get("image"), presets.LONGEST_SIDE[preset])
        if process.get("kind", "linear") not in ("linear", "cosine"):
            raise InputError(f"Unknown schedule '{process['kind']}'. Choose linear or cosine.")
        schedule = ScheduleSpec.parse({"kind": "linear", "timesteps": 1000} | process, "The schedule")
        schedule.build()
        values |= presets.denoiser_defaults(preset, image) | {"preset": preset, "schedule": schedule}

    values |= {"image": image} | asked
    if values["objective"] == "bound":
        values["density"] = TimestepDensity(kind="harmonic")
    values["network"] |= {
        "channels": image.channels,
        "null_label": True,
        "learned_variance": values["objective"] != "simple",
        "class_count": len(images.classes or []) if values["conditional"] else 0,
    }
    return DenoiserRecipe.parse(values, "Training settings")


def _initial_network(recipe: DenoiserRecipe, base: StoredDenoiser | None, classes: list[str] | None) -> UNet:
    if base is None:
        return UNet(recipe.network)
    rows = [find_name(name, base.spec.classes or []) for name in classes or []]
    return transplant(base.network, recipe.network, rows)


def _describe(
    recipe: DenoiserRecipe, classes: list[str] | None, spectrum: Spectrum, learner: Learner
) -> DenoiserSpec:
    return DenoiserSpec(
        image=recipe.image,
        schedule=recipe.schedule,
        prediction=recipe.prediction,
        network=recipe.network,
        classes=classes,
        spectrum=spectrum,
        recommended=presets.denoiser_recommendations(),
        training=summary(learner),
    )


def _preview(denoiser: StoredDenoiser, device: torch.device) -> Job:
    # A Model changes its network's memory layout, which would change the rounding of later averages.
    model = Model(
        StoredDenoiser(denoiser.spec, copy.deepcopy(denoiser.network)), None, device, {"model": "preview"}
    )
    shown = model.classes[: Grid.ROWS]
    return model.job(shown, 3 * len(shown) or 16, steps=min(10, len(model.schedule)), precision="float32")
