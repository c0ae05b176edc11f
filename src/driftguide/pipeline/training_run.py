"""What `train` and `train_classifier` have in common."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from driftguide.checkpoints.specs import TrainingSummary
from driftguide.data.image_set import ImageSet
from driftguide.data.reading import read_images
from driftguide.plots.curves import plot_loss
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import listing
from driftguide.support.records import given
from driftguide.support.world import World
from driftguide.training.journal import read_journal
from driftguide.training.learner import Learner, seed_torch
from driftguide.training.loop import Loop, RunOptions
from driftguide.training.recipes import Recipe
from driftguide.training.run_folder import RunFolder
from driftguide.training.task import Task

Data = ImageSet | str | os.PathLike[str]
_READING = ("prefix_labels", "label_column", "class_names")


def sort_options(options: Mapping[str, Any], default_minutes: float) -> tuple[dict[str, Any], RunOptions]:
    """Split keyword arguments into those of `read_images` and those of the loop."""
    reading = {name: value for name, value in options.items() if name in _READING and value}
    rest = given({name: value for name, value in options.items() if name not in _READING})
    budget = {} if {"steps", "minutes"} & rest.keys() else {"minutes": default_minutes}
    return reading, RunOptions.parse(budget | rest, "Training options")


def as_images(data: Data, reading: Mapping[str, Any]) -> ImageSet:
    if not isinstance(data, ImageSet):
        data = read_images(data, **reading)
    elif reading.keys() - {"size"}:
        raise InputError("Options for reading labels belong in the call of `read_images` that made the data.")
    log.info(f"Found {data!r}.")
    return data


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
    """Train in a folder that is already held. The caller's random state is left as it was."""
    world: World = folder.world
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        seed_torch(recipe.seed, 0)
        learner = Learner(
            build(), task, recipe, device, world, micro_batch=options.micro_batch, precision=options.precision
        )
        parameters = sum(weight.numel() for weight in learner.network.parameters())
        budget = f"{options.minutes:g} minutes" if options.minutes else f"{options.steps:,} steps"
        where = f"{device}" + (f" in {world.size} processes" if world.size > 1 else "")
        log.info(f"Training {parameters:,} parameters for {budget} on {where}. Ctrl-C saves and stops.")

        def report_with_loss() -> None:
            plot_loss(folder.path / "loss.png", read_journal(folder.path))
            report(learner)

        Loop(learner, folder, options, lambda: publish(learner), report_with_loss).run()
    result = {"out": str(folder.out), "loss": learner.progress.loss, "parameters": parameters}
    return result | summary(learner).model_dump()
