"""A training run: the part that denoisers, classifiers and VAEs have in common."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from torch import nn

from driftguide.checkpoints.card import write_card
from driftguide.checkpoints.specs import TrainingSummary
from driftguide.checkpoints.stored import Stored, StoredAutoencoder, StoredDenoiser
from driftguide.generation.own_samples import preview_png
from driftguide.recipes.recipe import Recipe
from driftguide.results import HeldOut, Trained
from driftguide.support.console import log
from driftguide.support.errors import out_of_memory
from driftguide.support.files import write_bytes
from driftguide.support.tensors import Tensors, parameter_count
from driftguide.training.loop.budget import TrainingBudget
from driftguide.training.loop.learner import Learner, seeded_training
from driftguide.training.loop.log import read_log
from driftguide.training.loop.loop import Loop
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.loop.standing import (
    Entries,
    generator_memorises,
    has_levelled,
    is_overfitting,
    standing,
)
from driftguide.training.loop.task import Task

# Held-out losses wander early in a run.
_LEAST_SHARE_OF_DEFAULT = 1 / 3

R = TypeVar("R", bound=Recipe)


@dataclass
class TrainingRun(ABC, Generic[R]):
    """A subclass says which network to start from, how it is stored, and what is reported about it."""

    folder: RunFolder
    recipe: R

    @abstractmethod
    def default_examples(self) -> int:
        """How many examples a run learns from by default. It is the same on a slow machine and a fast one."""

    @abstractmethod
    def initial_network(self) -> nn.Module: ...

    def initial_snapshot(self) -> Tensors:
        """The weights that serve as the snapshot from the first step on, if there are any."""
        return {}

    @abstractmethod
    def stored(self, learner: Learner) -> Stored[Any, Any]:
        """The averaged weights with their description, ready to be saved."""

    @abstractmethod
    def report(self, learner: Learner) -> None:
        """Draw or measure the averaged weights, without changing them."""

    def memorises(self, measured: Entries) -> bool:
        """Whether the log's held-out and training losses have drifted apart."""
        return generator_memorises(measured)

    def has_stopped_improving(self, measured: Entries) -> bool:
        return has_levelled(measured)

    def _is_finished(self, budget: TrainingBudget, measured: Entries) -> bool:
        if self.recipe.stops_early and is_overfitting(measured):
            return True
        least = _LEAST_SHARE_OF_DEFAULT * budget.default_steps
        may_end = budget.is_default and bool(measured) and measured[-1]["step"] >= least
        return may_end and self.has_stopped_improving(measured)

    def publish(self, learner: Learner) -> None:
        self.stored(learner).republish(self.folder.out)
        write_card(self.folder.out)

    def fit(self, task: Task[Any], budget: TrainingBudget) -> Trained:
        """Train to the end of the budget."""
        folder = self.folder
        world = folder.world
        budget = replace(budget, default_steps=math.ceil(self.default_examples() / self.recipe.batch_size))
        remedy = "this training step. Lower `micro_batch`, or use smaller images"
        with seeded_training(self.recipe.seed, folder.device), out_of_memory(remedy):
            network = self.initial_network()
            learner = Learner(
                network, task, self.recipe, folder.device, world, budget.micro_batch, budget.precision
            )
            learner.snapshot = self.initial_snapshot()
            parameters = parameter_count(network)
            where = f"{folder.device} in {world.size} processes" if world.size > 1 else folder.device
            log.info(f"Training {parameters:,} parameters for {budget} on {where}. Ctrl-C saves and stops.")
            loop = Loop(
                learner, folder, budget, self.publish, self.report, partial(self._is_finished, budget)
            )
            loop.run()
        done = summary(learner)
        result: Trained = {
            "out": str(folder.out),
            "loss": learner.progress.loss,
            "parameters": parameters,
            "step": done.step,
            "images_seen": done.images_seen,
            "minutes": done.minutes,
            "classes": world.on_leader(lambda: dict(self.stored(learner).spec).get("classes")),
        }
        if held_out := world.on_leader(lambda: self._standing(learner)):
            result["held_out"] = held_out
            # A recipe that stops at the first sign of memorising has not memorised yet.
            if loop.stopped_early and (self.recipe.stops_early or held_out["verdict"] != "memorising"):
                held_out["verdict"] = "stopped early"
        return result

    def _standing(self, learner: Learner) -> HeldOut | None:
        _, saved_step = learner.kept()
        return standing(read_log(self.folder.path), summary(learner).images_seen, self.memorises, saved_step)

    def write_preview(self, model: StoredDenoiser | StoredAutoencoder, step: int) -> None:
        # A backbone changes its network's memory layout, which would change the rounding of later averages.
        backbone = copy.deepcopy(model).backbone(self.folder.device, "preview")
        write_bytes(self.folder.path / "previews" / f"{step:07}.png", preview_png(backbone))


def summary(learner: Learner) -> TrainingSummary:
    progress = learner.progress
    seen = progress.step * learner.recipe.batch_size
    return TrainingSummary(step=progress.step, images_seen=seen, minutes=round(progress.seconds / 60, 2))
