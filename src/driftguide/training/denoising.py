"""The objectives of a DDPM: simple, hybrid, and the variational bound."""

import torch
from torch import Tensor, nn

from driftguide.data.image_set import ImageSet
from driftguide.diffusion.bound import prior_bits, step_bits
from driftguide.diffusion.prediction import Target, split_output, training_target, x0_from
from driftguide.diffusion.process import Transition, diffuse, reverse_kernel
from driftguide.training.examples import Examples, ExampleSource, ImageSource, Order
from driftguide.training.recipes import DenoiserRecipe, Objective
from driftguide.training.task import Task


class Denoising(Task[Examples]):
    def __init__(self, data: ImageSet, recipe: DenoiserRecipe, device: torch.device) -> None:
        self.recipe = recipe
        self.device = device
        self.activations = recipe.network.activations(recipe.image.height, recipe.image.width)
        order = Order.shuffled(data, recipe.seed)
        self.source = ExampleSource(
            ImageSource(data, order, recipe, label_dropout=recipe.label_dropout), recipe
        )

    def batch(self, positions: range) -> Examples:
        return self.source(positions)

    def losses(self, network: nn.Module, batch: Examples) -> Tensor:
        recipe = self.recipe
        schedule = self.source.schedule
        x0, noise, labels, timesteps = batch.to(self.device)
        step = Transition.at(schedule, timesteps)
        x = diffuse(x0, step.noisier, noise)
        shown = labels.where(labels >= 0, recipe.network.class_count) if recipe.conditional else None
        output = network(x, timesteps.to(self.device), shown)
        simple, bits = denoising_losses(
            output, x0, noise, step, recipe.prediction, recipe.objective, recipe.image.peak + 1
        )
        if bits is None:
            return simple
        if recipe.objective == "hybrid":
            return simple + bits * len(schedule) / 1000
        # One term over its probability estimates the sum of all terms without bias, in bits/dim.
        prior = prior_bits(x0, schedule.level(len(schedule) - 1))
        return prior + bits / self.source.probabilities[timesteps].to(bits.dtype).to(self.device)


def denoising_losses(
    output: Tensor,
    x0: Tensor,
    noise: Tensor,
    step: Transition,
    target: Target,
    objective: Objective,
    values: int,
) -> tuple[Tensor, Tensor | None]:
    """The squared error of a network's `output`, and the step's term of the bound if the objective has it."""
    predicted, variance = split_output(output, x0)
    simple = (predicted - training_target(target, x0, noise, step.noisier)).square().flatten(1).mean(1)
    if objective == "simple":
        return simple, None
    # In the hybrid loss the bound trains the variance alone (Nichol and Dhariwal 2021).
    x = diffuse(x0, step.noisier, noise)
    predicted = predicted.detach() if objective == "hybrid" else predicted
    estimate = x0_from(predicted, target, x, step.noisier)
    kernel = reverse_kernel(estimate, x, step, "small" if variance is None else variance)
    return simple, step_bits(x0, x, step, kernel, values)
