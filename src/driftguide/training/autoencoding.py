"""The objective of a VAE or a hierarchical VAE: its whole variational bound, in bits/dim."""

import torch
from torch import Tensor, nn

from driftguide.data.image_set import ImageSet
from driftguide.diffusion.noise import Noise, Stream
from driftguide.training.inputs.examples import ImageSource, Order
from driftguide.training.loop.task import Task
from driftguide.training.recipes import AutoencoderRecipe


class Autoencoding(Task[tuple[Tensor, Tensor]]):
    def __init__(self, data: ImageSet, recipe: AutoencoderRecipe, device: torch.device) -> None:
        self.recipe = recipe
        self.device = device
        self.activations = recipe.network.activations
        self.images = ImageSource(data, Order.shuffled(data, recipe.seed), recipe)

    def batch(self, positions: range) -> tuple[Tensor, Tensor]:
        noise = Noise(self.recipe.seed, positions, [self.recipe.network.latents], Stream.TRAINING_NOISE)
        return self.images(positions)[0], noise.start()

    def losses(self, network: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        x, noise = (tensor.to(self.device) for tensor in batch)
        return torch.stack(list(network(x, noise, self.recipe.image.peak + 1).values())).sum(0)
