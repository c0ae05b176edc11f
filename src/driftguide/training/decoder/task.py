"""A decoder's losses: a perceptual one, and discriminators on frozen features (Sauer et al. 2021).

At first it enlarges real images that were shrunk. Later every second input is one of the denoiser's samples,
whose faults it would otherwise sharpen. A sample has no true detail, so only the discriminators judge it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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
_DISCRIMINATOR_WIDTHS = (32, 48, 96, 128, 128)
# The last map is left to a discriminator, which joins with the samples.
_PERCEPTUAL_DEPTH = 4
_ADVERSARIAL_WEIGHT = 0.15
_ADVERSARIAL_WARM_UP = 200
# Images are judged through a window that moves, so that the ResNet's strides leave no grid in them.
_MARGIN_SHARE = 1 / 16


class Batch(NamedTuple):
    real: Tensor
    samples: Tensor
    noise: Tensor
    distance_weights: Tensor
    """The weight of the distance to the real image. Where it is 0, the decoder is given the sample."""
    adversarial_weight: float
    window: tuple[slice, slice]
    depth: int
    """How many feature maps are judged."""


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
        is_paired = batch.distance_weights[:, None, None, None] > 0
        made = self.decoder(self.decoder.shrink(batch.real).where(is_paired, batch.samples), batch.noise)
        with torch.no_grad():
            real_maps = features(batch.real[..., *batch.window], batch.depth)
        made_maps = features(made[..., *batch.window], batch.depth)

        distance = _mean((made - batch.real).abs())
        adversarial = own = torch.zeros_like(distance)
        for depth, (real, fake) in enumerate(zip(real_maps, made_maps, strict=True)):
            discriminator = self.discriminators[depth]
            assert isinstance(discriminator, Discriminator)
            if depth < _PERCEPTUAL_DEPTH:
                distance = distance + discriminator.gain * _mean((fake - real).abs())
            adversarial = adversarial + _mean(F.softplus(-discriminator.frozen(fake)))
            own = own + _mean(F.softplus(-discriminator(real)) + F.softplus(discriminator(fake.detach())))
        # Several processes can train together only if every weight has a gradient.
        own = own + 0 * sum(weight.sum() for weight in self.discriminators[batch.depth :].parameters())
        # The last term adds the discriminators' gradient, and nothing to the value.
        return (
            batch.distance_weights * distance + batch.adversarial_weight * adversarial + (own - own.detach())
        )


def _mean(values: Tensor) -> Tensor:
    return values.mean((1, 2, 3)).float()


class Decoding(Task[Batch]):
    def __init__(
        self,
        data: ImageSet,
        recipe: DecoderRecipe,
        features: Features,
        sample: Callable[[], Tensor],
        device: torch.device,
    ) -> None:
        """`sample` makes the denoiser's samples. It is called once, as the checkpoint keeps them."""
        self.recipe = recipe
        self.features = features
        self.device = device
        self.activations = recipe.network.fine_width * recipe.image.height * recipe.image.width
        self.images = ImageSource(data, DataOrder.shuffled(data, recipe.seed), recipe)
        self._sample = sample
        self._samples: Tensor | None = None

    def prepare(self, step: int) -> None:
        if step >= self.recipe.samples_after and self._samples is None:
            self._samples = self._sample()

    def batch(self, positions: range) -> Batch:
        recipe = self.recipe
        step = positions.start // recipe.batch_size
        rng = generator(recipe.seed, step, Stream.CROPS)
        down, across = (_window(side, rng) for side in recipe.network.size)
        batch = Batch(
            real=self.images(positions)[0],
            samples=torch.zeros(()),
            noise=Noise(recipe.seed, positions, recipe.network.noise_shape, Stream.TRAINING_NOISE).start(),
            distance_weights=torch.ones(len(positions)),
            adversarial_weight=_ADVERSARIAL_WEIGHT * min(1, (step + 1) / _ADVERSARIAL_WARM_UP),
            window=(down, across),
            depth=_PERCEPTUAL_DEPTH,
        )
        if self._samples is None:
            return batch
        places = torch.tensor(positions)
        turns = places // 2
        samples = self._samples[turns % len(self._samples)]
        if recipe.flip:
            epochs = turns // len(self._samples)
            samples = samples.where(epochs[:, None, None, None] % 2 == 0, samples.flip(3))
        return batch._replace(
            samples=samples,
            distance_weights=2.0 * (places % 2),
            adversarial_weight=2 * _ADVERSARIAL_WEIGHT,
            depth=len(_DISCRIMINATOR_WIDTHS),
        )

    def losses(self, network: nn.Module, batch: Batch) -> Tensor:
        parts: Any = (part.to(self.device) if isinstance(part, Tensor) else part for part in batch)
        return network(Batch(*parts), self.features)

    def state(self) -> Tensors:
        return {} if self._samples is None else {"samples": self._samples}

    def restore(self, tensors: Tensors) -> None:
        self._samples = tensors["samples"].clone() if tensors else None


def _window(side: int, rng: np.random.Generator) -> slice:
    margin = round(side * _MARGIN_SHARE)
    start = int(rng.integers(margin + 1))
    return slice(start, start + side - margin)
