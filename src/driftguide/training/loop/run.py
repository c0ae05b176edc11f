"""What the runs of denoisers, classifiers and VAEs have in common."""

from collections.abc import Callable
from typing import Any

from torch import nn

from driftguide.backbones.backbone import Backbone
from driftguide.checkpoints.specs import TrainingSummary
from driftguide.checkpoints.stored import Stored
from driftguide.data.files.limits import check_model_size
from driftguide.data.image_set import ImageSet
from driftguide.data.labels.attributes import check_not_continuous
from driftguide.data.pixels import ImageFormat
from driftguide.generation.own_samples import preview_png
from driftguide.plots.curves import plot_loss
from driftguide.plots.series import Bands, bands_of
from driftguide.results import Trained
from driftguide.support.console import log
from driftguide.support.errors import InputError, out_of_memory
from driftguide.support.files import write_bytes
from driftguide.support.names import listing
from driftguide.support.tensors import Tensors, parameter_count
from driftguide.training.inputs.held_out import standing
from driftguide.training.loop.budget import Budget
from driftguide.training.loop.learner import Learner, seeded_training
from driftguide.training.loop.log import read_log
from driftguide.training.loop.loop import Loop
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.loop.task import Task
from driftguide.training.recipes import ImageRecipe, Recipe

_BAND_SERIES = 2000


def with_learnable_classes(data: ImageSet, purpose: str, column: str | None = None) -> ImageSet:
    """Keep only the classes that have training images: the others could be asked for, and never learned."""
    if data.attributes:
        return data
    counts = data.training_images().class_counts
    present = [name for name, count in counts.items() if count]
    if len(present) < 2:
        found = f"only the class '{present[0]}'" if present else "no labels"
        raise InputError(
            f"{purpose} needs at least two classes, and the training images have {found}. Sort them into a "
            "folder for each class, add a labels CSV, or give `prefix_labels`."
        )
    check_not_continuous(column, {name: counts[name] for name in present})
    if absent := [name for name, count in counts.items() if not count]:
        log.warning(f"Left out classes with no training image: {listing(absent)}.")
    return data.with_classes(present)


def data_fingerprint(images: ImageSet, earlier: ImageRecipe | None) -> str:
    """For a run that reads no labels. Those of 0.1.0 stored a fingerprint of the labels too."""
    with_labels = earlier is not None and earlier.data == images.fingerprint
    return images.fingerprint if with_labels else images.pixel_fingerprint


def training_format(images: ImageSet, asked: ImageFormat | None, longest: int) -> ImageFormat:
    """The format asked for, or else the data's own, shrunk until no side is above `longest`."""
    image = images.format
    if image.is_series:
        return image
    zoom = min(1, longest / max(image.height, image.width))
    image = asked or image.at_size(max(1, round(image.height * zoom)), max(1, round(image.width * zoom)))
    check_model_size(image.height, image.width)
    if image != images.format:
        log.info(f"Training at {image}. See `size`.")
    return image


def check_flip(image: ImageFormat, stated: dict[str, Any]) -> None:
    if image.is_series and stated.get("flip"):
        raise InputError("`flip` would run signals backwards. Drop it.")


def signal_bands(data: ImageSet) -> Bands | None:
    if not data.format.is_series:
        return None
    few = data.at_random(_BAND_SERIES, 0)
    return bands_of(few.images(range(len(few))), few.class_names)


def write_preview(backbone: Backbone, folder: RunFolder, learner: Learner) -> None:
    write_bytes(folder.path / "previews" / f"{learner.progress.step:07}.png", preview_png(backbone))


def summary(learner: Learner) -> TrainingSummary:
    progress = learner.progress
    seen = progress.step * learner.recipe.batch_size
    return TrainingSummary(step=progress.step, images_seen=seen, minutes=round(progress.seconds / 60, 2))


def fit(
    build: Callable[[], nn.Module],
    task: Task[Any],
    recipe: Recipe,
    folder: RunFolder,
    budget: Budget,
    stored: Callable[[Learner], Stored[Any, Any]],
    report: Callable[[Learner], None],
    snapshot: Callable[[], Tensors] = dict,
) -> Trained:
    """Train to the end of the budget. `stored` gives the model to save, and `report` looks at it.

    `snapshot` gives the weights to keep as one from the start.
    """
    world = folder.world
    remedy = "this training step. Lower `micro_batch`, or use smaller images"
    with seeded_training(recipe.seed, folder.device), out_of_memory(remedy):
        micro_batch = budget.asked.get("micro_batch")
        precision = budget.asked["precision"]
        learner = Learner(
            build(), task, recipe, folder.device, world, micro_batch=micro_batch, precision=precision
        )
        learner.snapshot = snapshot()
        parameters = parameter_count(learner.network)
        where = f"{folder.device} in {world.size} processes" if world.size > 1 else folder.device
        log.info(f"Training {parameters:,} parameters for {budget} on {where}. Ctrl-C saves and stops.")

        def report_with_loss() -> None:
            plot_loss(folder.path / "loss.png", read_log(folder.path))
            report(learner)

        loop = Loop(learner, folder, budget, lambda: stored(learner).republish(folder.out), report_with_loss)
        loop.run()
    done = summary(learner)
    held_out = world.on_leader(lambda: standing(read_log(folder.path), done.images_seen))
    if held_out and loop.stopped_early:
        held_out["verdict"] = "stopped early"
    result: Trained = {
        "out": str(folder.out),
        "loss": learner.progress.loss,
        "parameters": parameters,
        "step": done.step,
        "images_seen": done.images_seen,
        "minutes": done.minutes,
        "classes": dict(stored(learner).spec).get("classes"),
    }
    return {**result, "held_out": held_out} if held_out else result
