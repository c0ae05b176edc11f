"""What `train` and `train_classifier` have in common."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from driftguide.checkpoints.sources import holds_model
from driftguide.checkpoints.specs import TrainingSummary
from driftguide.data.image_set import ImageSet
from driftguide.data.limits import check_model_size
from driftguide.data.pixels import ImageFormat
from driftguide.pipeline.job import Job
from driftguide.plots.curves import plot_loss
from driftguide.plots.grid import Grid
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import write_bytes
from driftguide.support.names import listing
from driftguide.support.records import given
from driftguide.support.tensors import parameter_count
from driftguide.support.world import World
from driftguide.training.journal import read_journal
from driftguide.training.learner import Learner, seeded_training
from driftguide.training.loop import Loop, RunOptions
from driftguide.training.recipes import Recipe
from driftguide.training.run_folder import RunFolder
from driftguide.training.task import Task

_READING = ("prefix_labels", "label_column", "class_names")


def sort_options(options: Mapping[str, Any], default_minutes: float) -> tuple[dict[str, Any], RunOptions]:
    """Split keyword arguments into those of `read_images` and those of the loop."""
    reading = {name: value for name, value in options.items() if name in _READING and value}
    rest = given({name: value for name, value in options.items() if name not in _READING})
    budget = {} if {"steps", "minutes"} & rest.keys() else {"minutes": default_minutes}
    return reading, RunOptions.parse(budget | rest, "Training options")


def with_learnable_classes(data: ImageSet, purpose: str) -> ImageSet:
    """Keep only the classes that have training images: the others could be asked for, and never learned."""
    counts = data.training_images().class_counts
    present = [name for name, count in counts.items() if count]
    if len(present) < 2:
        found = f"only the class '{present[0]}'" if present else "no labels"
        raise InputError(
            f"{purpose} needs at least two classes, and the training images have {found}. Sort them into a "
            "folder for each class, add a labels CSV, or give --prefix-labels."
        )
    if absent := [name for name, count in counts.items() if not count]:
        log.warning(f"Left out classes with no training image: {listing(absent)}.")
    return data.with_classes(present)


def training_format(images: ImageSet, asked: ImageFormat | None, longest: int) -> ImageFormat:
    """The format asked for, or else the data's own, shrunk until no side is above `longest`."""
    image = images.format
    zoom = min(1, longest / max(image.height, image.width))
    sides = {"height": max(1, round(image.height * zoom)), "width": max(1, round(image.width * zoom))}
    image = asked or image.model_copy(update=sides)
    check_model_size(image.height, image.width)
    if image != images.format:
        log.info(f"Training at {image}. See --size.")
    return image


def refuse_other_model(folder: RunFolder) -> None:
    if holds_model(folder.out):
        raise InputError(f"{folder.out} already holds a model, which would be lost. Choose another --out.")


def write_preview(job: Job, folder: RunFolder, learner: Learner) -> None:
    """The same noise every time, so that previews show the model's change alone."""
    grid = Grid()
    for batch in job.batches(World()):
        grid.add(batch.images, batch.classes)
    write_bytes(folder.path / "previews" / f"{learner.progress.step:07}.png", grid.png())


def summary(learner: Learner) -> TrainingSummary:
    progress = learner.progress
    seen = progress.step * learner.recipe.batch_size
    return TrainingSummary(step=progress.step, images_seen=seen, minutes=round(progress.seconds / 60, 2))


def run_training(
    build: Callable[[], nn.Module],
    task: Task[Any],
    recipe: Recipe,
    folder: RunFolder,
    options: RunOptions,
    device: torch.device,
    publish: Callable[[Learner], None],
    report: Callable[[Learner], None],
) -> dict[str, Any]:
    """Train in a folder that is already held."""
    world: World = folder.world
    with seeded_training(recipe.seed, device):
        learner = Learner(
            build(), task, recipe, device, world, micro_batch=options.micro_batch, precision=options.precision
        )
        parameters = parameter_count(learner.network)
        budget = f"{options.minutes:g} minutes" if options.minutes else f"{options.steps:,} steps"
        where = f"{device}" + (f" in {world.size} processes" if world.size > 1 else "")
        log.info(f"Training {parameters:,} parameters for {budget} on {where}. Ctrl-C saves and stops.")

        def report_with_loss() -> None:
            plot_loss(folder.path / "loss.png", read_journal(folder.path))
            report(learner)

        Loop(learner, folder, options, lambda: publish(learner), report_with_loss).run()
    result = {"out": str(folder.out), "loss": learner.progress.loss, "parameters": parameters}
    return result | summary(learner).model_dump()
