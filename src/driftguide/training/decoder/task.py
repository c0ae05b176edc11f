"""A decoder's losses: a perceptual one, and discriminators on frozen features (Sauer et al. 2021).

An example is a real image and one of the denoiser's samples. A sample has no true detail to compare with, so
only the discriminators judge it. Without samples, the decoder would sharpen their faults into brush strokes.
"""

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
from driftguide.support.tensors import Tensors
from driftguide.training.decoder.features import Features
from driftguide.training.inputs.examples import DataOrder, ImageSource
from driftguide.training.loop.task import Task

# One value for each of the feature maps, from the finest to the coarsest.
_PERCEPTUAL_WEIGHTS = (1.0, 1.0, 1.0, 1.0, 0.0)
_DISCRIMINATOR_WIDTHS = (32, 48, 96, 128, 128)
_ADVERSARIAL_WEIGHT = 0.2
_ADVERSARIAL_WARM_UP = 200
# Images are judged through a window that moves, so that the ResNet's strides leave no grid in them.
_MARGIN_SHARE = 1 / 16


class Pairs(NamedTuple):
    real: Tensor
    samples: Tensor
    noise: Tensor
    """The decoder's noise for the real images, and then for the samples."""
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

    def forward(self, batch: Pairs, features: Features) -> Tensor:
        """The decoder's loss for each example."""
        count = len(batch.real)
        made = self.decoder(torch.cat([self.decoder.shrink(batch.real), batch.samples]), batch.noise)
        with torch.no_grad():
            real_maps = features(batch.real[..., *batch.window])
        made_maps = features(made[..., *batch.window])

        losses = _mean((made[:count] - batch.real).abs())
        parts = zip(self.discriminators, _PERCEPTUAL_WEIGHTS, real_maps, made_maps, strict=True)
        for discriminator, weight, real, both in parts:
            assert isinstance(discriminator, Discriminator)
            paired, unpaired = both.split(count)
            if weight:
                losses = losses + weight * discriminator.gain * _mean((paired - real).abs())
            own = _mean(F.softplus(-discriminator(real)))
            for fake in (paired, unpaired):
                losses = (
                    losses + batch.adversarial_weight * _mean(F.softplus(-discriminator.frozen(fake))) / 2
                )
                own = own + _mean(F.softplus(discriminator(fake.detach()))) / 2
            # This adds the discriminator's gradient, and nothing to the value.
            losses = losses + (own - own.detach())
        return losses


def _mean(values: Tensor) -> Tensor:
    return values.mean((1, 2, 3)).float()


class Decoding(Task[Pairs]):
    def __init__(
        self,
        data: ImageSet,
        recipe: DecoderRecipe,
        features: Features,
        samples: Tensor,
        device: torch.device,
    ) -> None:
        self.recipe = recipe
        self.features = features
        self.device = device
        self.activations = recipe.network.fine_width * recipe.image.height * recipe.image.width
        self.images = ImageSource(data, DataOrder.shuffled(data, recipe.seed), recipe)
        self.samples = samples

    def batch(self, positions: range) -> Pairs:
        recipe = self.recipe
        step = positions.start // recipe.batch_size
        samples = self.samples[np.array(positions) % len(self.samples)]
        if recipe.flip:
            is_mirrored = torch.tensor(positions) // len(self.samples) % 2 == 1
            samples = samples.flip(3).where(is_mirrored[:, None, None, None], samples)
        noise = Noise(recipe.seed, positions, recipe.network.noise_shape, Stream.TRAINING_NOISE)
        rng = generator(recipe.seed, step, Stream.CROPS)
        down, across = (_window(side, rng) for side in recipe.network.size)
        weight = _ADVERSARIAL_WEIGHT * min(1, (step + 1) / _ADVERSARIAL_WARM_UP)
        both = torch.cat([noise(0), noise(1)])
        return Pairs(self.images(positions)[0], samples, both, (down, across), weight)

    def losses(self, network: nn.Module, batch: Pairs) -> Tensor:
        real, samples, noise = (tensor.to(self.device) for tensor in (batch.real, batch.samples, batch.noise))
        return network(batch._replace(real=real, samples=samples, noise=noise), self.features)

    def state(self) -> Tensors:
        return {"samples": self.samples}

    def restore(self, tensors: Tensors) -> None:
        self.samples = tensors["samples"].clone()


def _window(side: int, rng: np.random.Generator) -> slice:
    margin = round(side * _MARGIN_SHARE)
    start = int(rng.integers(margin + 1))
    return slice(start, start + side - margin)
