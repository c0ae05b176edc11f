"""Training a VAE or a hierarchical VAE into a model folder."""

import torch
from torch import Tensor, nn

from driftguide.checkpoints.specs import AutoencoderSpec
from driftguide.checkpoints.stored import StoredAutoencoder
from driftguide.data.image_set import ImageSet
from driftguide.diffusion.noise import Noise, Stream
from driftguide.networks.autoencoder import Autoencoder, AutoencoderConfig, Family, autoencoder_network
from driftguide.recipes.recipe import AutoencoderRecipe
from driftguide.results import Trained
from driftguide.training.inputs.examples import DataOrder, ImageSource
from driftguide.training.inputs.preparation import training_format, unlabelled_fingerprint
from driftguide.training.loop.budget import TrainingBudget, scaled_to_size
from driftguide.training.loop.learner import Learner
from driftguide.training.loop.run import TrainingRun, summary
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.loop.task import Task
from driftguide.training.overrides import Overrides

_DEFAULT_EXAMPLES = 400_000
_LONGEST_SIDE = 64


def train_autoencoder(
    images: ImageSet, family: Family, overrides: Overrides, folder: RunFolder, budget: TrainingBudget
) -> Trained:
    """Train an autoencoder of that family, or resume the run that is in the folder."""
    images = images.training_images()
    recipe = folder.earlier_recipe(AutoencoderRecipe)
    fingerprint = unlabelled_fingerprint(images, recipe)
    if recipe:
        folder.check_unchanged(recipe, family=family, **overrides.given(), data=fingerprint)
    else:
        folder.check_holds_no_model()
        image = training_format(images.format, overrides.image, _LONGEST_SIDE)
        recipe = AutoencoderRecipe(
            data=fingerprint,
            image=image,
            network=AutoencoderConfig.sized_for(family, image.shape),
            batch_size=32,
            learning_rate=2e-3,
            decay_after=500,
            weight_decay=0.05,
        ).changed(**overrides.given())
    folder.begin(recipe)
    task = Autoencoding(images.as_format(recipe.image).resized_once(), recipe, folder.device)
    return AutoencoderRun(folder, recipe).fit(task, budget)


class AutoencoderRun(TrainingRun[AutoencoderRecipe]):
    def default_examples(self) -> int:
        return scaled_to_size(_DEFAULT_EXAMPLES, self.recipe.image)

    def initial_network(self) -> Autoencoder:
        return autoencoder_network(self.recipe.network)

    def stored(self, learner: Learner) -> StoredAutoencoder:
        assert isinstance(learner.ema.network, Autoencoder)
        recipe = self.recipe
        spec = AutoencoderSpec(image=recipe.image, network=recipe.network, training=summary(learner))
        return StoredAutoencoder(spec, learner.ema.network)

    def report(self, learner: Learner) -> None:
        self.write_preview(self.stored(learner), learner.progress.step)


class Autoencoding(Task[tuple[Tensor, Tensor]]):
    """The loss is the whole variational bound, in bits/dim."""

    def __init__(self, data: ImageSet, recipe: AutoencoderRecipe, device: torch.device) -> None:
        self.recipe = recipe
        self.device = device
        self.activations = recipe.network.activations
        self.images = ImageSource(data, DataOrder.shuffled(data, recipe.seed), recipe)

    def batch(self, positions: range) -> tuple[Tensor, Tensor]:
        noise = Noise(self.recipe.seed, positions, [self.recipe.network.latents], Stream.TRAINING_NOISE)
        return self.images(positions)[0], noise.start()

    def losses(self, network: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        x, noise = (tensor.to(self.device) for tensor in batch)
        return torch.stack(list(network(x, noise, self.recipe.image.peak + 1).values())).sum(0)
