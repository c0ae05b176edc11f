"""Fine-tuning for images much larger than the base model's: it keeps its size, and gets a decoder."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from driftguide.checkpoints.specs import DecoderSpec, DenoiserSpec
from driftguide.checkpoints.stored import StoredDecoder, StoredDenoiser
from driftguide.data.files.limits import check_model_size
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.generation.own_samples import plan_own_samples
from driftguide.kinds.registry import kind_of
from driftguide.networks.decoder import DecoderConfig
from driftguide.plots.grid import Grid
from driftguide.recipes.recipe import DecoderRecipe, DenoiserRecipe
from driftguide.results import Trained
from driftguide.support.console import log
from driftguide.support.files import write_bytes
from driftguide.training.decoder.features import Features
from driftguide.training.decoder.task import Contest, Decoding
from driftguide.training.denoiser.fine_tuning import is_large
from driftguide.training.denoiser.run import train_denoiser
from driftguide.training.inputs.preparation import random_images
from driftguide.training.loop.budget import TrainingBudget
from driftguide.training.loop.learner import Learner
from driftguide.training.loop.run import TrainingRun, summary
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.overrides import DenoiserOverrides

_LEAST_ZOOM = 2
_DEFAULT_STEPS = 7680
_STEPS_A_DENOISER_STEP = 12
_SAMPLES_AFTER = 3900
_SAMPLES = 512
_SHARE_OF_MINUTES = 0.6
_VALUES_FOR_GAINS = 2**19
_PREVIEWED = 16


class Sizes(NamedTuple):
    small: ImageFormat
    """The denoiser's format."""
    large: ImageFormat


def two_sizes(
    images: ImageSet, base: StoredDenoiser | None, wanted: ImageFormat | None, folder: RunFolder
) -> Sizes | None:
    """The sizes of a run that is to have a decoder. A run that was fine-tuned without one may gain one."""
    start: DenoiserRecipe | DenoiserSpec
    if earlier := folder.earlier_recipe(DenoiserRecipe):
        begun = replace(folder, part=StoredDecoder.PART).earlier_recipe(DecoderRecipe)
        wanted = wanted or (begun.image if begun else earlier.enlarged)
        if begun:
            folder.check_unchanged(begun, image=wanted)
        if not earlier.start_from or earlier.crop:
            return None
        start = earlier
    elif base:
        wanted = wanted or images.format.at_size(*base.image.shape[1:])
        start = base.spec
    else:
        return None
    if not (wanted and is_large(start.network) and kind_of(wanted).has_picture_files):
        return None
    zoom = min(wanted.height / start.image.height, wanted.width / start.image.width)
    small = wanted.at_size(round(wanted.height / zoom), round(wanted.width / zoom))
    return Sizes(small, wanted) if zoom >= _LEAST_ZOOM else None


def train_with_decoder(
    images: ImageSet,
    base: StoredDenoiser | None,
    overrides: DenoiserOverrides,
    sizes: Sizes,
    folder: RunFolder,
    budget: TrainingBudget,
) -> Trained:
    """Fine-tune the denoiser on small copies of the images, and then train its decoder."""
    check_model_size(sizes.large.height, sizes.large.width)
    # A missing library or connection must show now, and not after the denoiser's training.
    features = Features(folder.device)
    log.info(f"The denoiser learns {sizes.small}. A decoder then learns to enlarge that to {sizes.large}.")
    is_new = folder.earlier_recipe(DenoiserRecipe) is None
    overrides = replace(overrides, image=sizes.small, enlarged=sizes.large if is_new else None)
    of_denoiser = replace(budget, minutes=budget.minutes and budget.minutes * (1 - _SHARE_OF_MINUTES))
    result = train_denoiser(images, base, overrides, folder, of_denoiser)
    of_decoder = replace(
        budget,
        steps=budget.steps and budget.steps * _STEPS_A_DENOISER_STEP,
        minutes=budget.minutes and budget.minutes * _SHARE_OF_MINUTES,
    )
    result["decoder"] = _train_decoder(images, sizes.large, features, folder, of_decoder)
    return result


def _train_decoder(
    images: ImageSet, image: ImageFormat, features: Features, denoisers: RunFolder, budget: TrainingBudget
) -> Trained:
    folder = replace(denoisers, part=StoredDecoder.PART)
    tuned = denoisers.earlier_recipe(DenoiserRecipe)
    assert tuned is not None
    recipe = folder.earlier_recipe(DecoderRecipe) or DecoderRecipe(
        data=tuned.data,
        image=image,
        flip=tuned.flip,
        seed=tuned.seed,
        network=DecoderConfig(shape=tuned.image.shape, size=image.shape[1:]),
        batch_size=max(folder.world.size, 16 if folder.device.type == "cuda" else 4),
        learning_rate=8e-4,
        adamw_rate_factor=0.9,
        warm_up_steps=20,
        decay_after=1500,
        samples_after=_SAMPLES_AFTER,
    )
    folder.begin(recipe)
    training = images.training_images().without_attributes().as_format(image).resized_once()
    sample = partial(folder.world.on_leader, partial(_own_samples, folder, recipe.seed))
    task = Decoding(training, recipe, features, sample, folder.device)
    return DecoderRun(folder, recipe, training, features).fit(task, budget)


def _own_samples(folder: RunFolder, seed: int) -> Tensor:
    log.info(f"Drawing {_SAMPLES} samples, for the decoder to learn from too.")
    backbone = StoredDenoiser.read(folder.out).backbone(folder.device, "The model")
    # The next seed, so that the decoder has not learned from the first samples that a user sees.
    return plan_own_samples(backbone, (seed + 1) % 2**64).images(range(_SAMPLES))


@dataclass
class DecoderRun(TrainingRun[DecoderRecipe]):
    training: ImageSet
    features: Features

    def default_examples(self) -> int:
        return _DEFAULT_STEPS * self.recipe.batch_size

    def initial_network(self) -> Contest:
        real = random_images(self.training, _VALUES_FOR_GAINS).to(self.folder.device)
        return Contest(self.recipe.network, self.features(real))

    def stored(self, learner: Learner) -> StoredDecoder:
        assert isinstance(learner.ema.network, Contest)
        spec = DecoderSpec(image=self.recipe.image, network=self.recipe.network, training=summary(learner))
        return StoredDecoder(spec, learner.ema.network.decoder)

    @torch.no_grad()
    def report(self, learner: Learner) -> None:
        """Draw some of the real images, shrunk and enlarged again."""
        decoder = self.stored(learner).network
        few = self.training.at_random(_PREVIEWED, 0)
        enlarged = decoder(decoder.shrink(few.images(range(len(few))).to(self.folder.device))).cpu()
        grid = Grid().add(enlarged, [None] * len(enlarged))
        write_bytes(self.folder.path / "previews" / f"{learner.progress.step:07}.png", grid.png())
