"""Training a DDPM into a model folder."""

from dataclasses import dataclass

from driftguide.checkpoints.latents import StoredLatents
from driftguide.checkpoints.specs import DenoiserSpec
from driftguide.checkpoints.stored import StoredDenoiser, with_weights
from driftguide.data.crops import cropped_once
from driftguide.data.image_set import ImageSet
from driftguide.data.rarity import scarce_classes
from driftguide.diffusion.spectrum import Spectrum
from driftguide.kinds.registry import kind_of
from driftguide.networks.transplant import transplant
from driftguide.networks.unet import UNet
from driftguide.recipes.recipe import DenoiserRecipe
from driftguide.results import Trained
from driftguide.support.console import log
from driftguide.support.names import find_name
from driftguide.support.tensors import Tensors
from driftguide.training.denoiser.fine_tuning import fine_tuning_examples
from driftguide.training.denoiser.new_recipe import new_recipe
from driftguide.training.denoiser.presets import PRESETS
from driftguide.training.denoiser.task import Denoising
from driftguide.training.inputs.held_out import hold_out_at_random
from driftguide.training.inputs.latents import as_latents
from driftguide.training.inputs.preparation import (
    random_images,
    unlabelled_fingerprint,
    with_inherited_classes,
    with_learnable_classes,
)
from driftguide.training.loop.budget import TrainingBudget, scaled_to_size
from driftguide.training.loop.learner import Learner
from driftguide.training.loop.run import TrainingRun, summary
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.loop.standing import Entries, has_levelled, is_overfitting
from driftguide.training.overrides import DenoiserOverrides
from driftguide.tuning import untuned

_VALUES_FOR_STATISTICS = 2**22
_SMALL_SIDE = 32


def train_denoiser(
    images: ImageSet,
    base: StoredDenoiser | None,
    overrides: DenoiserOverrides,
    folder: RunFolder,
    budget: TrainingBudget,
    latents: StoredLatents | None = None,
) -> Trained:
    """Train a denoiser, from `base` or on `latents` if those are given, or resume the folder's run."""
    recipe = folder.earlier_recipe(DenoiserRecipe)
    kind_of(images.format).check_training(overrides.options())
    images = images.without_attributes()
    if overrides.conditional:
        inherited = recipe.classes if recipe else base and base.spec.classes
        if inherited:
            images = with_inherited_classes(images, inherited)
        else:
            images = with_learnable_classes(images, "`conditional`")
        fingerprint = images.training_images().fingerprint
    else:
        fingerprint = unlabelled_fingerprint(images.training_images(), recipe)
    if recipe:
        folder.check_unchanged(recipe, **overrides.given(), data=fingerprint)
    else:
        folder.check_holds_no_model()
        recipe = new_recipe(images, fingerprint, base, overrides, folder.device, latents)
        if folder.device.type == "cpu":
            _suggest_a_faster_way(recipe)
    folder.begin(recipe)

    images = images.as_format((latents or recipe).image)
    training, held_out = hold_out_at_random(images, recipe.set_aside, recipe.spared)
    if latents:
        codec = latents.on(folder.device)
        training = as_latents(training, codec, recipe.image, flip=recipe.flip)
        held_out = as_latents(held_out, codec, recipe.image)
        # Mirrored images are among the latents already.
        task = Denoising(training, recipe.changed(flip=False), folder.device, held_out)
    else:
        prepared = cropped_once if recipe.crop else ImageSet.resized_once
        training = prepared(training)
        task = Denoising(training, recipe, folder.device, prepared(held_out) if held_out else None)
    return DenoiserRun(folder, recipe, training, base, latents).fit(task, budget)


@dataclass
class DenoiserRun(TrainingRun[DenoiserRecipe]):
    training: ImageSet
    base: StoredDenoiser | None
    latents: StoredLatents | None

    def __post_init__(self) -> None:
        recipe = self.recipe
        kind = kind_of(recipe.image)
        spec = DenoiserSpec(
            image=recipe.image,
            schedule=recipe.schedule,
            prediction=recipe.prediction,
            network=recipe.network,
            classes=self.training.classes if recipe.conditional else None,
            crops=bool(recipe.crop),
            spectrum=self._spectrum() if kind.is_spatial else None,
            bands=kind.bands(self.training),
            qualities=recipe.qualities,
        )
        has_rare_class = recipe.conditional and bool(scarce_classes(self.training))
        self._spec = untuned.with_presets(spec, kind, clip=recipe.clip, has_rare_class=has_rare_class)

    def default_examples(self) -> int:
        recipe = self.recipe
        preset = recipe.preset
        examples = PRESETS[preset].examples if preset else fine_tuning_examples(recipe, self.folder.device)
        return scaled_to_size(examples, recipe.image)

    def has_stopped_improving(self, measured: Entries) -> bool:
        # A pretrained model's loss settles long before its samples resemble the new images.
        return has_levelled(measured) if self.recipe.preset else is_overfitting(measured)

    def initial_network(self) -> UNet:
        if self.base:
            return self._transplanted(self.base.network, self.base)
        network = UNet(self.recipe.network)
        alpha_bars = self.recipe.schedule.build().alpha_bars
        if network.filters:
            network.filters.log_snrs.copy_(alpha_bars.logit())
        if network.gaussian:
            network.gaussian.fit(random_images(self.training, _VALUES_FOR_STATISTICS), alpha_bars)
        return network

    def initial_snapshot(self) -> Tensors:
        """The base model's snapshot, or else its weights, so that guidance stresses what fine-tuning adds."""
        base = self.base
        # On images of another shape the base is no denoiser, and moving away from it would add grain.
        if base is None or base.spec.image.shape != self.recipe.image.shape:
            return {}
        return self._transplanted(base.snapshot or base.network, base).state_dict()

    def stored(self, learner: Learner) -> StoredDenoiser:
        assert isinstance(learner.ema.network, UNet)
        snapshot = None
        if learner.snapshot:
            snapshot = with_weights(lambda: UNet(self.recipe.network), learner.snapshot, self.folder.path)
        stored = StoredDenoiser(self._spec, learner.ema.network, snapshot=snapshot, codec=self.latents)
        return stored.described(snapshot=bool(snapshot), training=summary(learner))

    def report(self, learner: Learner) -> None:
        self.write_preview(self.stored(learner), learner.progress.step)

    def _spectrum(self) -> Spectrum:
        return Spectrum.fit(random_images(self.training, _VALUES_FOR_STATISTICS))

    def _transplanted(self, network: UNet, base: StoredDenoiser) -> UNet:
        rows = [find_name(name, base.spec.classes or []) for name in self.recipe.classes or []]
        return transplant(network, self.recipe.network, rows)


def _suggest_a_faster_way(recipe: DenoiserRecipe) -> None:
    """Tell a user with a CPU when a pretrained model or a smaller size would give better images sooner."""
    image = recipe.image
    if recipe.crop or recipe.latents or not kind_of(image).is_spatial:
        return
    side = max(image.height, image.width)
    if recipe.preset == "cpu" and image.channels == 3 and side >= _SMALL_SIDE:
        log.info("If these are photographs, `start_from` cifar10 gives much better images in the same time.")
    elif side >= 2 * _SMALL_SIDE:
        log.info(
            f"On a CPU, `size` {_SMALL_SIDE} learns from at least four times the images in the same time."
        )
