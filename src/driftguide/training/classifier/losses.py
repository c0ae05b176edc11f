"""Training a noise-aware classifier: on pixels, on whole images of any size, or on a denoiser's features."""

import math
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.acceleration.tuned_unet import TunedUNet
from driftguide.data.image_set import ImageSet
from driftguide.data.labels.attributes import output_slices
from driftguide.diffusion.noise import Stream, generator
from driftguide.diffusion.process import diffuse
from driftguide.guidance.guides import mean_and_variance
from driftguide.networks.feature_head import FeatureHeadConfig
from driftguide.networks.patch_classifier import pooled
from driftguide.support.devices import images_at_once
from driftguide.support.tensors import Tensors
from driftguide.support.world import World
from driftguide.training.classifier.distilling import TaughtSource, Teacher
from driftguide.training.inputs.examples import Examples, ExampleSource, ImageSource, Order
from driftguide.training.loop.task import Task
from driftguide.training.recipes import ClassifierRecipe

_PATCH_WEIGHT = 20
_MOST_GAIN = 0.03
_WARM_UP_STEPS = 200


def balanced_examples(data: ImageSet, recipe: ClassifierRecipe, teacher: Teacher | None) -> ExampleSource:
    images = ImageSource(
        data, Order.balanced(data, recipe.seed), recipe, recipe.shift, whole=recipe.kind == "patches"
    )
    if teacher is None:
        return ExampleSource(images, recipe)
    partners = replace(images, order=Order.shuffled(data, recipe.seed))
    return ExampleSource(TaughtSource(images, partners, teacher), recipe)


def label_losses(outputs: Tensor, labels: Tensor, recipe: ClassifierRecipe) -> Tensor:
    """One for each example. A missing cell adds nothing."""
    cross_entropy = partial(F.cross_entropy, reduction="none", label_smoothing=recipe.label_smoothing)
    if not recipe.attributes:
        return cross_entropy(outputs, labels)
    total = outputs.new_zeros(len(outputs))
    for attribute, own, wanted in zip(
        recipe.attributes, output_slices(recipe.attributes), labels.T, strict=True
    ):
        if attribute.range:
            mean, variance = mean_and_variance(outputs[:, own])
            # Weighted so, faint noise does not drown out the rest (Seitzer et al. 2022).
            loss = (
                (mean - wanted.nan_to_num()).square() / variance + variance.log()
            ) * variance.detach().sqrt()
        else:
            loss = cross_entropy(outputs[:, own], wanted.nan_to_num().long())
        total = total + loss * ~wanted.isnan()
    return total


def _patch_losses(patches: Tensor, labels: Tensor, recipe: ClassifierRecipe) -> Tensor:
    """Each patch is given its image's classes. Chance is taken off, as most patches can reach no more."""
    columns = [(slice(None), labels)]
    if recipe.attributes:
        every = zip(recipe.attributes, output_slices(recipe.attributes), labels.T, strict=True)
        columns = [
            (own, wanted.nan_to_num(-1).long()) for attribute, own, wanted in every if attribute.classes
        ]
    total = patches.new_zeros(len(patches))
    for own, wanted in columns:
        ratios = F.softplus(patches[:, own])
        each = F.cross_entropy(
            ratios, wanted[:, None].expand(-1, ratios.shape[2]), reduction="none", ignore_index=-1
        )
        excess = each.mean(1) - math.log(ratios.shape[1]) * (wanted >= 0)
        # A cause fills a part of an image. Else a trait of the whole, such as its camera, would win.
        total = total + excess.where(excess > 0, _MOST_GAIN * (excess / _MOST_GAIN).tanh())
    return total


class PixelClassifying(Task[Examples]):
    def __init__(self, source: ExampleSource, recipe: ClassifierRecipe, device: torch.device) -> None:
        self.recipe = recipe
        self.device = device
        self.activations = 12 * recipe.image.height * recipe.image.width
        self.source = source

    def batch(self, positions: range) -> Examples:
        return self.source(positions)

    def losses(self, network: nn.Module, batch: Examples) -> Tensor:
        x0, noise, labels, timesteps = batch.to(self.device)
        level = self.source.schedule.level(timesteps)
        return label_losses(network(diffuse(x0, level, noise), level), labels, self.recipe)


class PatchClassifying(Task[list[Examples]]):
    """Images of one size go through the network together."""

    def __init__(
        self, source: ExampleSource, recipe: ClassifierRecipe, device: torch.device, pixels: int
    ) -> None:
        self.source = source
        self.recipe = recipe
        self.device = device
        self.activations = 4 * pixels

    def batch(self, positions: range) -> list[Examples]:
        singles = (self.source(range(position, position + 1)) for position in positions)
        groups = groupby(singles, key=lambda examples: examples.x0.shape)
        return [Examples(*map(torch.cat, zip(*group, strict=True))) for _, group in groups]

    def losses(self, network: nn.Module, batch: list[Examples]) -> Tensor:
        return torch.cat([self._losses(network, examples.to(self.device)) for examples in batch])

    def _losses(self, network: nn.Module, examples: Examples) -> Tensor:
        """An image's loss is content with one cause. That of its patches asks for all the others too."""
        level = self.source.schedule.level(examples.timesteps)
        losses = []
        for patches in network(diffuse(examples.x0, level, examples.noise), level, pool=False):
            of_patches = _patch_losses(patches, examples.labels, self.recipe)
            of_image = label_losses(pooled(patches), examples.labels, self.recipe)
            losses.append(of_image + min(_PATCH_WEIGHT, patches.shape[2] / 50) * self._warmth * of_patches)
        return torch.stack(losses).mean(0)

    def prepare(self, step: int) -> None:
        """The patches' loss is mostly noise until something has been found."""
        self._warmth = min(1, step / _WARM_UP_STEPS)


class Features(NamedTuple):
    values: Tensor
    labels: Tensor
    timesteps: Tensor


class FeatureClassifying(Task[Features]):
    """The U-Net costs a thousand times the head, so its features are kept in a bank and used many times.

    Every few steps, fresh examples take the place of the oldest.
    """

    BANK = 16384
    FRESH = 16
    STEPS_BETWEEN = 4

    def __init__(
        self,
        source: ExampleSource,
        recipe: ClassifierRecipe,
        unet: TunedUNet,
        device: torch.device,
        world: World,
    ) -> None:
        assert isinstance(recipe.network, FeatureHeadConfig)
        self.recipe = recipe
        self.unet = unet
        self.device = device
        self.world = world
        self.taps = recipe.network.taps
        self.activations = recipe.network.features
        self.source = source
        self.bank = Features(
            torch.empty(self.BANK, recipe.network.features, dtype=torch.float16),
            torch.empty(self.BANK, len(recipe.attributes))
            if recipe.attributes
            else torch.empty(self.BANK, dtype=torch.long),
            torch.empty(self.BANK, dtype=torch.long),
        )
        self.made = 0

    def prepare(self, step: int) -> None:
        if self.made > step // self.STEPS_BETWEEN * self.FRESH:
            return
        own = self.world.share(range(self.made, self.made + self.FRESH))
        image = self.recipe.image
        size = images_at_once(
            self.unet.unet.config.activations(image.height, image.width), self.device, training=False
        )
        pieces = [self._extract(own[start : start + size]) for start in range(0, len(own), size)]
        pieces = [piece for share in self.world.gather(pieces) for piece in share]
        start = self.made % self.BANK
        for stored, fresh in zip(self.bank, zip(*pieces, strict=True), strict=True):
            stored[start : start + self.FRESH] = torch.cat(fresh)
        self.made += self.FRESH

    @torch.no_grad()
    def _extract(self, positions: range) -> Features:
        x0, noise, labels, timesteps = self.source(positions)
        level = self.source.schedule.level(timesteps)
        x = diffuse(x0, level, noise).to(self.device)
        labels = labels.argmax(1) if self.recipe.teacher else labels
        return Features(self.unet.pooled_features(self.taps, x, level).cpu(), labels, timesteps)

    def batch(self, positions: range) -> Features:
        step, start = divmod(positions.start, self.recipe.batch_size)
        rng = generator(self.recipe.seed, step, Stream.REPLAY)
        drawn = rng.integers(min(self.made, self.BANK), size=self.recipe.batch_size)
        rows = torch.from_numpy(drawn[start : start + len(positions)])
        return Features(*(stored[rows] for stored in self.bank))

    def losses(self, network: nn.Module, batch: Features) -> Tensor:
        logits = network(batch.values.to(self.device).float(), self.source.schedule.level(batch.timesteps))
        return label_losses(logits, batch.labels.to(self.device), self.recipe)

    def state(self) -> Tensors:
        filled = {name: stored[: self.made] for name, stored in self.bank._asdict().items()}
        return filled | {"made": torch.tensor(self.made)}

    def restore(self, tensors: Tensors) -> None:
        self.made = int(tensors["made"])
        for name, stored in self.bank._asdict().items():
            stored[: self.made] = tensors[name]
