"""Training a noise-aware classifier into a model folder."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from driftguide.checkpoints.sources import holds_autoencoder, holds_denoiser, read_denoiser
from driftguide.checkpoints.specs import ClassifierSpec
from driftguide.checkpoints.stored import StoredClassifier, StoredDenoiser, classifier_network
from driftguide.data.image_set import ImageSet
from driftguide.networks.feature_head import FeatureClassifier, FeatureHead
from driftguide.networks.unet import UNet
from driftguide.plots.curves import plot_accuracy
from driftguide.results import Accuracy, TrainedClassifier
from driftguide.sampling.defaults import Recommendations
from driftguide.support.console import log
from driftguide.support.devices import images_at_once
from driftguide.support.errors import InputError
from driftguide.support.files import exists
from driftguide.training import presets
from driftguide.training.accuracy import accuracy_by_noise, hold_out, reported_levels
from driftguide.training.classifying import FeatureClassifying, PixelClassifying, balanced_examples
from driftguide.training.distilling import Teacher
from driftguide.training.learner import Learner
from driftguide.training.loop import Budget
from driftguide.training.recipes import ClassifierRecipe
from driftguide.training.run import fit, summary
from driftguide.training.run_folder import RunFolder
from driftguide.training.strength import fit_strength

_MAX_HELD_OUT = {"convolutional": 1000, "feature-head": 100}


def fit_classifier(
    images: ImageSet,
    denoiser: StoredDenoiser,
    stated: dict[str, Any],
    folder: RunFolder,
    budget: Budget,
    teacher: Teacher | None = None,
) -> TrainedClassifier:
    """Call `make_room` first. With a `teacher`, each example takes its label from that."""
    images = images.as_format(denoiser.spec.image)
    stated = {"teacher": None, **stated}
    stated |= {"data": images.fingerprint, "image": denoiser.spec.image, "schedule": denoiser.spec.schedule}
    recipe = folder.resume_or_start(
        ClassifierRecipe, stated, lambda: _new_recipe(images, denoiser, stated), lambda: None
    )
    training, held_out = hold_out(images, _MAX_HELD_OUT[recipe.kind])
    log.info(f"Learning from {len(training):,} labelled images, and measuring on {len(held_out):,} others.")
    folder.world.on_leader(lambda: _place_denoiser(folder.out, denoiser))

    publisher = _Publisher(folder, recipe, denoiser, held_out.resized_once())
    training = training.resized_once()
    source = balanced_examples(training, recipe, teacher)
    task = (
        FeatureClassifying(source, recipe, publisher.unet(), folder.device, folder.world)
        if recipe.kind == "feature-head"
        else PixelClassifying(source, recipe, folder.device)
    )
    result = fit(
        lambda: classifier_network(recipe.network),
        task,
        recipe,
        folder,
        budget,
        publisher.stored,
        publisher.report,
    )
    accuracies = folder.world.on_leader(lambda: publisher.accuracies)
    strength = folder.world.on_leader(
        lambda: fit_strength(folder.path, denoiser, publisher.recommended(), training, folder.device)
    )
    return {**result, "kind": recipe.kind, "accuracy_by_noise": accuracies, "strength": strength}


def make_room(folder: RunFolder, denoiser: StoredDenoiser) -> ClassifierRecipe | None:
    """Refuse a folder whose models would be lost, and return the recipe of a run to resume.

    A head on features that the folder's own denoiser no longer has is of no use, and is set aside.
    """
    out = folder.out

    def stale_head() -> str | None:
        if (holds_denoiser(out) or holds_autoencoder(out)) and read_denoiser(out).digest != denoiser.digest:
            raise InputError(f"{out} holds another denoiser than `model`. Give it as both, or another `out`.")
        if not (holds_denoiser(out) and exists(out / "classifier.json")):
            return None
        trained_on = ClassifierSpec.read(out / "classifier.json").denoiser_digest
        return None if trained_on == denoiser.digest else trained_on

    if digest := folder.world.on_leader(stale_head):
        log.info("The denoiser has changed since its classifier was trained, so that is fitted again.")
        folder.retire(digest)
    earlier = folder.earlier_recipe(ClassifierRecipe)
    if earlier and earlier.denoiser:
        folder.check_unchanged(earlier, {"denoiser": denoiser.digest})
    if not earlier and folder.holds_its_model():
        raise InputError(f"{out} already holds a classifier, which would be lost. Choose another `out`.")
    return earlier


def _new_recipe(images: ImageSet, denoiser: StoredDenoiser, stated: dict[str, Any]) -> ClassifierRecipe:
    counts = list(images.training_images().class_counts.values())
    typical = statistics.median_low(counts)
    few = typical < presets.FEW_LABELS and denoiser.spec.network.null_label
    kind = stated.get("kind", "feature-head" if few else "convolutional")
    meaning = "a head on the denoiser's features" if kind == "feature-head" else "a convolutional network"
    log.info(f"A typical class has {typical:,} images. The classifier is {meaning} (`kind` {kind}).")
    defaults = presets.classifier_defaults(kind, denoiser.spec.image, len(counts), denoiser.spec.network)
    tied = {"kind": kind, "denoiser": denoiser.digest if kind == "feature-head" else None}
    return ClassifierRecipe.parse(defaults | tied | stated, "Training settings")


def _place_denoiser(out: Path, denoiser: StoredDenoiser) -> None:
    """Make `out` a whole model. A denoiser from the hub is only referred to. Any other is copied."""
    if not (denoiser.hub or holds_denoiser(out)):
        denoiser.write(out)


class _Publisher:
    """Describes the classifier, with the accuracy if that was measured on these very weights."""

    def __init__(
        self,
        folder: RunFolder,
        recipe: ClassifierRecipe,
        denoiser: StoredDenoiser,
        held_out: ImageSet,
    ) -> None:
        self.folder = folder
        self.recipe = recipe
        self.denoiser = denoiser
        self.held_out = held_out
        self.device = folder.device
        self.accuracies: list[Accuracy] = []
        self.measured_at = 0

    def unet(self) -> UNet:
        return self.denoiser.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def stored(self, learner: Learner) -> StoredClassifier:
        spec = ClassifierSpec(
            image=self.recipe.image,
            classes=self.held_out.classes or [],
            network=self.recipe.network,
            denoiser=self.denoiser.hub,
            denoiser_digest=self.recipe.denoiser,
            recommended=self.recommended(),
            training=summary(learner),
            accuracy_by_noise=cast(Any, self.accuracies) if self.measured_at == learner.progress.step else [],
        )
        return StoredClassifier(spec, learner.ema.network)

    def report(self, learner: Learner) -> None:
        network = learner.ema.network
        classifier = FeatureClassifier(self.unet(), network) if isinstance(network, FeatureHead) else network
        levels = reported_levels(self.recipe.schedule.build())
        self.accuracies = accuracy_by_noise(classifier, self._held_out_batches(), levels)
        self.measured_at = learner.progress.step
        if not self.accuracies:
            log.warning("No accuracy was measured: a class needs 3 images before one can be held out.")
            return
        plot_accuracy(self.folder.path / "accuracy.png", self.accuracies)
        curve = ", ".join(f"{row['accuracy']:.0%} at {row['timestep']}" for row in self.accuracies)
        log.info(f"Step {self.measured_at:,}: held-out accuracy by timestep is {curve}.")
        self.stored(learner).republish(self.folder.out)

    def recommended(self) -> Recommendations:
        if self.recipe.kind == "feature-head":
            return presets.feature_head_recommendations(self.recipe.schedule.build())
        return presets.student_recommendations() if self.recipe.teacher else {}

    def _held_out_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        activations = self.denoiser.spec.network.activations(*self.recipe.image.shape[1:])
        size = images_at_once(activations, self.device, training=False)
        data = self.held_out
        for indices, images in data.batches(size):
            yield images.to(self.device), torch.tensor(data.labels[indices].tolist())
