"""A decoder's losses: a perceptual one, and discriminators on frozen features (Sauer et al. 2021)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from driftguide.data.image_set import ImageSet
from driftguide.diffusion.noise import Noise, Stream, generator
from driftguide.networks.decoder import Decoder, DecoderConfig
from driftguide.recipes.recipe import DecoderRecipe
from driftguide.training.decoder.features import Features
from driftguide.training.inputs.examples import DataOrder, ImageSource
from driftguide.training.loop.task import Task

# One value for each of the feature maps, from the finest to the coarsest.
_DISCRIMINATOR_WIDTHS = (32, 48, 96, 128)
_ADVERSARIAL_WEIGHT = 0.15
_ADVERSARIAL_WARM_UP = 200
# Images are judged through a window that moves, so that the ResNet's strides leave no grid in them.
_MARGIN_SHARE = 1 / 16


class Batch(NamedTuple):
    real: Tensor
    noise: Tensor
    window: tuple[slice, slice]
    adversarial_weight: float


class Discriminator(nn.Module):
    """Gives a logit for each patch of one feature map."""

    gain: Tensor

    def __init__(self, maps: Tensor, depth: int) -> None:
        super().__init__()
        width = _DISCRIMINATOR_WIDTHS[depth]
        patch = 2 if depth == 0 else 1
        self.register_buffer("gain", 1 / maps.float().square().mean().sqrt().clamp(min=1e-6).cpu())
        self.projection = nn.Conv2d(maps.shape[1], width, patch, stride=patch)
        self.layers = nn.Sequential(
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv2d(width, width, 3, stride=2 if depth < 2 else 1, padding=1),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv2d(width, 1, 1),
        )

    def forward(self, maps: Tensor) -> Tensor:
        return self.layers(self.projection(maps) * self.gain).float()

    def frozen(self, maps: Tensor) -> Tensor:
        """The logits, with no gradient in the weights."""
        weights = {name: weight.detach() for name, weight in self.named_parameters()}
        return functional_call(self, weights, maps)


class Contest(nn.Module):
    """A decoder and its discriminators. One backward pass gives each side the gradient of its own loss."""

    def __init__(self, config: DecoderConfig, real_maps: Sequence[Tensor]) -> None:
        super().__init__()
        self.decoder = Decoder(config)
        self.discriminators = nn.ModuleList(Discriminator(maps, at) for at, maps in enumerate(real_maps))

    def forward(self, batch: Batch, features: Features) -> Tensor:
        """The decoder's loss for each example."""
        made = self.decoder(self.decoder.shrink(batch.real), batch.noise)
        with torch.no_grad():
            real_maps = features(batch.real[..., *batch.window])
        made_maps = features(made[..., *batch.window])

        losses = _mean((made - batch.real).abs())
        for discriminator, real, fake in zip(self.discriminators, real_maps, made_maps, strict=True):
            assert isinstance(discriminator, Discriminator)
            perceptual = discriminator.gain * _mean((fake - real).abs())
            adversarial = _mean(F.softplus(-discriminator.frozen(fake)))
            own = _mean(F.softplus(-discriminator(real)) + F.softplus(discriminator(fake.detach())))
            # The last term adds the discriminator's gradient, and nothing to the value.
            losses = losses + perceptual + batch.adversarial_weight * adversarial + (own - own.detach())
        return losses


def _mean(values: Tensor) -> Tensor:
    return values.mean((1, 2, 3)).float()


class Decoding(Task[Batch]):
    def __init__(
        self, data: ImageSet, recipe: DecoderRecipe, features: Features, device: torch.device
    ) -> None:
        self.recipe = recipe
        self.features = features
        self.device = device
        self.activations = recipe.network.fine_width * recipe.image.height * recipe.image.width
        self.images = ImageSource(data, DataOrder.shuffled(data, recipe.seed), recipe)

    def batch(self, positions: range) -> Batch:
        recipe = self.recipe
        step = positions.start // recipe.batch_size
        noise = Noise(recipe.seed, positions, recipe.network.noise_shape, Stream.TRAINING_NOISE).start()
        rng = generator(recipe.seed, step, Stream.CROPS)
        down, across = (_window(side, rng) for side in recipe.network.size)
        weight = _ADVERSARIAL_WEIGHT * min(1, (step + 1) / _ADVERSARIAL_WARM_UP)
        return Batch(self.images(positions)[0], noise, (down, across), weight)

    def losses(self, network: nn.Module, batch: Batch) -> Tensor:
        on_device = batch._replace(real=batch.real.to(self.device), noise=batch.noise.to(self.device))
        return network(on_device, self.features)


def _window(side: int, rng: np.random.Generator) -> slice:
    margin = round(side * _MARGIN_SHARE)
    start = int(rng.integers(margin + 1))
    return slice(start, start + side - margin)
