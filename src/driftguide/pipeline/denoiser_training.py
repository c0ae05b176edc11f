"""`train`: from images to a DDPM in a model folder."""

import copy
import os
from functools import partial
from pathlib import Path
from typing import Any

import torch

from driftguide.checkpoints.sources import Source, holds_model, locate, read_denoiser
from driftguide.checkpoints.specs import DenoiserSpec
from driftguide.checkpoints.stored import StoredDenoiser
from driftguide.data.image_set import ImageSet
from driftguide.data.limits import check_model_size
from driftguide.data.pixels import ImageFormat
from driftguide.data.reading import Size
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.networks.transplant import transplant
from driftguide.networks.unet import UNet
from driftguide.pipeline.model import Model
from driftguide.pipeline.sample_job import SampleJob
from driftguide.pipeline.training_run import (
    Data,
    as_images,
    run_training,
    sort_options,
    summary,
    with_learnable_classes,
)
from driftguide.plots.grid import Grid
from driftguide.support.console import log
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError
from driftguide.support.files import write_bytes
from driftguide.support.names import fold
from driftguide.support.records import given
from driftguide.support.world import World
from driftguide.training import presets
from driftguide.training.denoising import Denoising
from driftguide.training.learner import Learner
from driftguide.training.recipes import DenoiserRecipe
from driftguide.training.run_folder import RunFolder
from driftguide.training.timesteps import TimestepDensity

DEFAULT_MINUTES = 20


def train(
    data: Data,
    out: str | os.PathLike[str],
    *,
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
    """Train a DDPM into the folder `out`, or resume the run that is there. None means "choose for me".

    Args:
        start_from: A model to fine-tune.
        options: steps or minutes, micro_batch, precision, save_every, save_seconds, preview_every; and
            prefix_labels, label_column, class_names as for `read_images`.
    """
    reading, run_options = sort_options(options, DEFAULT_MINUTES)
    chosen_device = choose_device(device)
    folder = RunFolder(Path(out).expanduser(), "denoiser", World.join(chosen_device))
    stored = folder.stored_recipe(DenoiserRecipe)
    base = None if start_from is None else read_denoiser(*locate(start_from))
    if stored and stored.start_from and not base and not folder.has_checkpoint():
        raise InputError(f"The run in {folder.out} has not saved yet, so it needs its --from again.")
    images = as_images(data, reading | given({"size": size}))
    if conditional or (stored and stored.conditional):
        images = with_learnable_classes(images, "--conditional")
    images = images.training_images()

    asked: dict[str, Any] = {"data": images.fingerprint, "start_from": base and base.digest}
    asked |= {"preset": preset, "seed": seed}
    asked |= {"objective": objective, "prediction": prediction, "conditional": conditional, "flip": flip}
    asked = given(asked | {"batch_size": batch_size, "learning_rate": learning_rate})
    if size is not None:
        height, width = (size, size) if isinstance(size, int) else size
        asked["image"] = ImageFormat.parse(
            dict(images.format) | {"height": height, "width": width}, "The size"
        )
    process = given({"kind": schedule, "timesteps": timesteps})
    if stored:
        folder.refuse_changes(dict(stored), asked)
        earlier = {"schedule": stored.schedule.kind, "timesteps": stored.schedule.timesteps}
        folder.refuse_changes(earlier, given({"schedule": schedule, "timesteps": timesteps}))
    recipe = stored or _new_recipe(images, base, asked, process, chosen_device)
    classes = images.classes if recipe.conditional else None

    def check_free() -> None:
        if holds_model(folder.out):
            raise InputError(
                f"{folder.out} already holds a model, which would be lost. Choose another --out."
            )

    def stored_model(learner: Learner) -> StoredDenoiser:
        assert isinstance(learner.average.network, UNet)
        return StoredDenoiser(_describe(recipe, classes, learner), learner.average.network)

    with folder.held(recipe, check_free):
        task = Denoising(images.as_format(recipe.image).resized_once(), recipe, chosen_device)
        result = run_training(
            partial(_initial_network, recipe, base, classes),
            task,
            recipe,
            folder,
            run_options,
            chosen_device,
            publish=lambda learner: stored_model(learner).write(folder.out),
            report=lambda learner: _preview(
                stored_model(learner), chosen_device, folder, learner.progress.step
            ),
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
        image = asked.get("image") or images.format.model_copy(update={"height": height, "width": width})
        values |= presets.fine_tuning_defaults(base.spec.network, image, on_cpu=device.type == "cpu")
        values |= {"schedule": base.spec.schedule, "prediction": base.spec.prediction}
        values |= {"objective": "hybrid"} if base.spec.network.learned_variance else {}
    else:
        preset = asked.get("preset", "gpu" if device.type == "cuda" else "cpu")
        presets.check_preset(preset)
        image = asked.get("image") or _shrunk(images.format, presets.LONGEST_SIDE[preset])
        if process.get("kind", "linear") not in ("linear", "cosine"):
            raise InputError(f"Unknown schedule '{process['kind']}'. Choose linear or cosine.")
        schedule = ScheduleSpec.parse({"kind": "linear", "timesteps": 1000} | process, "The schedule")
        schedule.build()
        values |= presets.denoiser_defaults(preset, image) | {"preset": preset, "schedule": schedule}
    check_model_size(image.height, image.width)
    if image != images.format:
        log.info(f"Training at {image}. See --size.")

    values |= {"image": image} | asked
    if values["objective"] == "bound":
        values["density"] = TimestepDensity(kind="harmonic")
    values["network"] |= {
        "channels": image.channels,
        "learned_variance": values["objective"] != "simple",
        "class_count": len(images.classes or []) if values["conditional"] else 0,
    }
    return DenoiserRecipe.parse(values, "Training settings")


def _shrunk(image: ImageFormat, longest: int) -> ImageFormat:
    zoom = min(1, longest / max(image.height, image.width))
    sides = {"height": max(1, round(image.height * zoom)), "width": max(1, round(image.width * zoom))}
    return image.model_copy(update=sides)


def _initial_network(recipe: DenoiserRecipe, base: StoredDenoiser | None, classes: list[str] | None) -> UNet:
    if base is None:
        return UNet(recipe.network)
    known = {fold(name): row for row, name in enumerate(base.spec.classes or [])}
    return transplant(base.network, recipe.network, [known.get(fold(name)) for name in classes or []])


def _describe(recipe: DenoiserRecipe, classes: list[str] | None, learner: Learner) -> DenoiserSpec:
    return DenoiserSpec(
        image=recipe.image,
        schedule=recipe.schedule,
        prediction=recipe.prediction,
        network=recipe.network,
        classes=classes,
        recommended=presets.denoiser_recommendations(),
        training=summary(learner),
    )


def _preview(denoiser: StoredDenoiser, device: torch.device, folder: RunFolder, step: int) -> None:
    """The same noise every time, so that previews show the model's change alone."""
    # A Model changes its network's memory layout, which would change the rounding of later averages.
    model = Model(
        StoredDenoiser(denoiser.spec, copy.deepcopy(denoiser.network)), None, device, {"model": "preview"}
    )
    shown, settings = model.classes[: Grid.ROWS], {"steps": min(10, len(model.schedule))}
    grid = Grid()
    for batch in SampleJob(model, shown, 3 * len(shown) or 16, 0, None, None, settings).batches(World()):
        grid.add(batch.images, batch.classes)
    write_bytes(folder.path / "previews" / f"{step:07}.png", grid.png())
