"""The objectives of a DDPM: simple, hybrid, and the variational bound."""

from functools import partial

import torch
from torch import Tensor, nn

from driftguide.acceleration.calibration import Calibration
from driftguide.acceleration.in_place import sharing_weights
from driftguide.acceleration.training_unet import for_training
from driftguide.data.image_set import ImageSet
from driftguide.diffusion.bound import prior_bits, step_bits
from driftguide.diffusion.prediction import PredictionType, split_output, training_target, x0_from
from driftguide.diffusion.process import Transition, diffuse, reverse_kernel
from driftguide.networks.unet import UNet
from driftguide.recipes.recipe import DenoiserRecipe, Objective
from driftguide.support.devices import images_at_once
from driftguide.support.tensors import Tensors
from driftguide.training.inputs.examples import DataOrder, Examples, ExampleSource, ImageSource
from driftguide.training.inputs.held_out import MAX_HELD_OUT
from driftguide.training.loop.task import Task

_HELD_OUT_ACTIVATIONS = 2**22
_MIN_HELD_OUT = 8


class Denoising(Task[Examples]):
    def __init__(
        self, data: ImageSet, recipe: DenoiserRecipe, device: torch.device, held_out: ImageSet | None = None
    ) -> None:
        self.recipe = recipe
        self.device = device
        self.activations = recipe.network.activations(recipe.image.height, recipe.image.width)
        self.source = self._source(data, recipe.label_dropout)
        self._peaks: Tensors = {}
        if held_out:
            fitting = _HELD_OUT_ACTIVATIONS // self.activations
            self.held_out_count = min(max(fitting, _MIN_HELD_OUT), MAX_HELD_OUT)
            sets = {"held_out_loss": held_out, "seen_loss": data}
            self.probes = {name: partial(self._probe, self._source(one, 0)) for name, one in sets.items()}

    def _source(self, data: ImageSet, label_dropout: float) -> ExampleSource:
        recipe = self.recipe
        images = ImageSource(data, DataOrder.shuffled(data, recipe.seed), recipe, label_dropout=label_dropout)
        return ExampleSource(images, recipe)

    def batch(self, positions: range) -> Examples:
        return self.source(positions)

    def fastest(self, network: nn.Module) -> nn.Module:
        assert isinstance(network, UNet)
        shape = self.recipe.image.shape

        def peaks() -> Tensors:
            # The checkpoint keeps the peaks, so that a resumed run rounds as an unbroken one does.
            if not self._peaks:
                unet = sharing_weights(network).eval()
                calibration = Calibration.measure(unet, shape, self.source.schedule, self.recipe.prediction)
                self._peaks = calibration.peaks
            return self._peaks

        return for_training(network, shape, peaks)

    def _probe(self, source: ExampleSource, network: nn.Module) -> Tensor:
        size = images_at_once(self.activations, self.device, training=True)
        positions = range(self.held_out_count)
        parts = [positions[start : start + size] for start in positions[::size]]
        return torch.cat([self.losses(network, source(part)) for part in parts])

    def state(self) -> Tensors:
        return self._peaks

    def restore(self, tensors: Tensors) -> None:
        self._peaks = {name: peaks.clone() for name, peaks in tensors.items()}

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
        if recipe.max_loss_weight > 1:
            simple = simple * (1 / step.noisier.alpha_bar).clamp(max=recipe.max_loss_weight).to(simple)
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
    target: PredictionType,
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
