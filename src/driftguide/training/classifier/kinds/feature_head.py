"""A classifier for few labels: a small head, trained on the features of the frozen denoiser."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeGuard

import torch
from torch import Tensor, nn

from driftguide.acceleration.choice import candidates
from driftguide.acceleration.tuned_unet import TunedUNet
from driftguide.backbones.network import UNetBackbone
from driftguide.checkpoints.latents import StoredLatents
from driftguide.checkpoints.sources import AnyDenoiser
from driftguide.checkpoints.stored import StoredDenoiser
from driftguide.data.image_set import ImageSet
from driftguide.diffusion.noise import Stream, generator
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.schedule import Level
from driftguide.guidance.guides import Classifier
from driftguide.kinds.registry import kind_of
from driftguide.networks.feature_head import FeatureHead, FeatureHeadConfig
from driftguide.recipes.recipe import ClassifierDefaults, ClassifierRecipe
from driftguide.recipes.timesteps import TimestepDensity
from driftguide.sampling.defaults import Recommendations
from driftguide.support.devices import images_at_once
from driftguide.support.errors import InputError
from driftguide.support.tensors import Tensors
from driftguide.training.classifier.kinds.kind import (
    ClassifierKind,
    NetworkInputs,
    default_shift,
    typical_class_size,
)
from driftguide.training.classifier.losses import label_losses
from driftguide.training.inputs.examples import ExampleSource
from driftguide.training.loop.precision import as_state, stored_precision
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.loop.task import Task
from driftguide.tuning import untuned

FEW_LABELS = 500
"""With fewer images than this in a typical class, a head is the default."""


def has_features(denoiser: AnyDenoiser) -> TypeGuard[StoredDenoiser]:
    """Whether a head can read the denoiser, which takes our own U-Net, pixels and discrete timesteps."""
    if not isinstance(denoiser, StoredDenoiser) or isinstance(denoiser.codec, StoredLatents):
        return False
    return not denoiser.spec.schedule.build().is_continuous


class FeatureHeadKind(ClassifierKind):
    NAME = "feature-head"
    DESCRIPTION = "a head on the denoiser's features"
    EXAMPLES = 560_000
    MAX_HELD_OUT = 100

    def suits(self, training: ImageSet) -> bool:
        return (
            has_features(self.denoiser)
            and self.denoiser.spec.network.null_label
            and typical_class_size(training) < FEW_LABELS
            and kind_of(training.format).has_picture_files
            # The features hide brightness and size, which is what a number often measures.
            and not any(attribute.range for attribute in training.attributes)
        )

    def check(self) -> None:
        super().check()
        if not has_features(self.denoiser):
            raise InputError("A head cannot read a model of latents or one in continuous time. Drop `kind`.")

    def defaults(self, training: ImageSet, outputs: int) -> ClassifierDefaults:
        assert isinstance(self.denoiser, StoredDenoiser)
        return ClassifierDefaults(
            network=FeatureHeadConfig.sized_for(self.denoiser.spec.network, outputs),
            denoiser=self.denoiser.digest,
            density=TimestepDensity.around(0.0, 0.55, training.format),
            shift=default_shift(training.format.shape),
            batch_size=128,
            optimiser="adamw",
            learning_rate=1e-3,
            decay_after=1000,
            weight_decay=1.0,
            label_smoothing=0.1,
        )

    def task(self, training: ImageSet, recipe: ClassifierRecipe) -> "FeatureClassifying":
        return FeatureClassifying(self.examples(training, recipe), recipe, self._unet, self.folder)

    def network_inputs(self, source: ExampleSource) -> NetworkInputs:
        noised = super().network_inputs(source)
        taps = dict(source.recipe)["network"].taps

        @cache
        def features(positions: range) -> tuple[Tensor, Level, Tensor]:
            x, level, labels = noised(positions)
            return self._unet().pooled_features(taps, x, level), level, labels

        return features

    def classifier(self, network: nn.Module) -> Classifier:
        assert isinstance(network, FeatureHead)
        return self._unet().classifier(network)

    def recommended(self, *, has_directions: bool) -> Recommendations:
        return untuned.feature_head_recommendations(self.backbone, has_directions=has_directions)

    def _unet(self, precision: str = "auto") -> TunedUNet:
        assert isinstance(self.backbone, UNetBackbone)
        return self.backbone.tuned(precision)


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
        tuned: Callable[[str], TunedUNet],
        folder: RunFolder,
    ) -> None:
        assert isinstance(recipe.network, FeatureHeadConfig)
        self.recipe = recipe
        self._tuned = tuned
        self.unet = tuned("auto")
        self.device = folder.device
        self.world = folder.world
        self.taps = recipe.network.taps
        self.activations = recipe.network.features
        self.source = source
        values = torch.empty(self.BANK, recipe.network.features, dtype=torch.float16)
        timesteps = torch.empty(self.BANK, dtype=torch.long)
        columns = len(recipe.attributes)
        labels = torch.empty(self.BANK, columns) if columns else torch.empty_like(timesteps)
        self.bank = Features(values, labels, timesteps)
        self.made = 0

    def prepare(self, step: int) -> None:
        if self.made > step // self.STEPS_BETWEEN * self.FRESH:
            return
        own = self.world.share(range(self.made, self.made + self.FRESH))
        activations = self.unet.unet.config.activations(self.recipe.image.height, self.recipe.image.width)
        size = images_at_once(activations, self.device, training=False)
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
        return filled | {"made": torch.tensor(self.made)} | as_state(self.unet.precision)

    def restore(self, tensors: Tensors) -> None:
        self.made = int(tensors["made"])
        possible = [self.unet.precision, *candidates(self.device), "float32"]
        self.unet = self._tuned(stored_precision(tensors, possible))
        for name, stored in self.bank._asdict().items():
            stored[: self.made] = tensors[name]
