"""Learning to denoise and to classify points in a plane."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.diffusion.noise import Stream, generator
from driftguide.diffusion.prediction import training_target
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.schedule import Schedule
from driftguide.networks.point_mlp import PointMLP
from driftguide.recipes.recipe import Recipe
from driftguide.support.console import progress_bar
from driftguide.support.world import World
from driftguide.training.inputs.examples import Examples
from driftguide.training.loop.learner import Learner, seeded_training
from driftguide.training.loop.task import Task

_BATCH_SIZE = 512


class _PointTask(Task[Examples]):
    """The task of predicting v, or the labels if there are any."""

    activations = 1

    def __init__(self, xy: Tensor, labels: Tensor | None, schedule: Schedule, seed: int) -> None:
        self.xy = xy
        self.labels = labels
        self.schedule = schedule
        self.seed = seed

    def batch(self, positions: range) -> Examples:
        rng = generator(self.seed, positions.start, Stream.TRAINING_NOISE)
        count = len(positions)
        rows = torch.from_numpy(rng.integers(len(self.xy), size=count))
        noise = torch.from_numpy(rng.standard_normal((count, 2))).float()
        # Squaring favours low noise, where the fine shape is.
        timesteps = torch.from_numpy(rng.random(count) ** 2 * len(self.schedule)).long()
        return Examples(self.xy[rows], noise, rows if self.labels is None else self.labels[rows], timesteps)

    def losses(self, network: nn.Module, batch: Examples) -> Tensor:
        level = self.schedule.level(batch.timesteps)
        output = network(diffuse(batch.x0, level, batch.noise), level)
        if self.labels is not None:
            return F.cross_entropy(output, batch.labels, reduction="none")
        return (output - training_target("v", batch.x0, batch.noise, level)).square().mean(1)


def fit_points(xy: Tensor, labels: Tensor | None, schedule: Schedule, steps: int, seed: int) -> nn.Module:
    """Train a network that predicts v or, with `labels`, a noise-aware classifier."""
    recipe = Recipe(seed=seed, batch_size=_BATCH_SIZE, optimiser="adamw", learning_rate=6e-3, decay_after=400)
    cpu = torch.device("cpu")
    title = "Training the " + ("denoiser" if labels is None else "classifier")
    with seeded_training(seed, cpu), progress_bar(title, steps) as advance:
        network = PointMLP(2, detail=4) if labels is None else PointMLP(int(labels.max()) + 1, detail=2)
        task = _PointTask(xy, labels, schedule, seed)
        learner = Learner(network, task, recipe, cpu, World(), micro_batch=_BATCH_SIZE)
        for _ in range(steps):
            learner.step()
            advance(1)
    return learner.ema.network
