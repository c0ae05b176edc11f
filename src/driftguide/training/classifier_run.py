"""Training a noise-aware classifier into a model folder."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from driftguide.aims.directions import MAX_EXAMPLES, Directions
from driftguide.backbones.network import UNetBackbone
from driftguide.checkpoints.sources import holds_autoencoder, holds_denoiser, read_denoiser
from driftguide.checkpoints.specs import ClassifierSpec
from driftguide.checkpoints.stored import StoredClassifier, StoredDenoiser, classifier_network
from driftguide.data.image_set import ImageSet
from driftguide.generation.baseline import Baseline
from driftguide.generation.examples import Examples
from driftguide.generation.planning import baseline_of
from driftguide.networks.feature_head import FeatureHead
from driftguide.plots.curves import plot_accuracy
from driftguide.results import Accuracy, TrainedClassifier
from driftguide.sampling.defaults import Recommendations
from driftguide.support.console import log
from driftguide.support.devices import images_at_once
from driftguide.support.errors import InputError
from driftguide.support.files import exists
from driftguide.training import presets
from driftguide.training.accuracy import accuracy_by_noise, hold_out, reported_levels
from driftguide.training.budget import Budget
from driftguide.training.classifying import (
    FeatureClassifying,
    PatchClassifying,
    PixelClassifying,
    balanced_examples,
)
from driftguide.training.learner import Learner
from driftguide.training.recipes import ClassifierRecipe
from driftguide.training.run import fit, summary
from driftguide.training.run_folder import RunFolder
from driftguide.training.strength import fit_strength
from driftguide.training.task import Task
from driftguide.training.teaching import TeacherLabels

DEFAULT_MINUTES = {"convolutional": 5, "feature-head": 2, "patches": 5}
_MAX_HELD_OUT = {"convolutional": 1000, "feature-head": 100, "patches": 100}
_MEANINGS = {
    "convolutional": "a convolutional network",
    "feature-head": "a head on the denoiser's features",
    "patches": "one of patches, at the images' own resolution",
}
# The examples for directions take about ten seconds of a CPU, whatever the network's size.
_ACTIVATIONS_FOR_DIRECTIONS = 2**28
_MIN_EXAMPLES = 5
_MAX_CLASSES = 100


def fit_classifier(
    images: ImageSet,
    denoiser: StoredDenoiser,
    stated: dict[str, Any],
    folder: RunFolder,
    budget: Budget,
    teaching: TeacherLabels | None = None,
) -> TrainedClassifier:
    """Call `make_room` first. With `teaching`, each example takes its label from that teacher."""
    images = images.as_format(denoiser.spec.image)
    stated = {"teacher": None, **stated}
    stated |= {"data": images.fingerprint, "image": denoiser.spec.image, "schedule": denoiser.spec.schedule}
    recipe = folder.resume_or_start(
        ClassifierRecipe, stated, lambda: _new_recipe(images, denoiser, stated), lambda: None
    )
    training, held_out = hold_out(images, _MAX_HELD_OUT[recipe.kind])
    log.info(f"Learning from {len(training):,} labelled images, and measuring on {len(held_out):,} others.")
    folder.world.on_leader(lambda: _place_denoiser(folder.out, denoiser))

    whole = recipe.kind == "patches"
    if not whole:
        training = training.resized_once()
        held_out = held_out.resized_once()
    backbone = denoiser.backbone(folder.device, "The model")
    baseline = baseline_of(backbone)
    clearest = teaching.clearest if teaching else training
    directions = folder.world.on_leader(lambda: None if whole else _directions(baseline, clearest))
    publisher = _Publisher(folder, recipe, denoiser, backbone, held_out, directions)
    budget = replace(budget, default_minutes=DEFAULT_MINUTES[recipe.kind], spare=0 if whole else budget.spare)
    source = balanced_examples(training, recipe, teaching and teaching.teacher)
    task: Task[Any]
    if recipe.kind == "feature-head":
        task = FeatureClassifying(source, recipe, backbone.tuned(), folder.device, folder.world)
    elif whole:
        task = PatchClassifying(source, recipe, folder.device, max(map(math.prod, training.stored_sizes)))
    else:
        task = PixelClassifying(source, recipe, folder.device)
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
    real: ImageSet | str = training
    if whole:
        real = "its samples are crops, which have no labels to compare them by"
    elif teaching and not teaching.believed:
        real = "the teacher is sure of too few images to compare samples with"
    strength = folder.world.on_leader(
        lambda: fit_strength(folder.path, backbone, publisher.recommended(), real)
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
    usual = "patches" if denoiser.spec.crops else "feature-head" if few else "convolutional"
    kind = stated.get("kind", usual)
    if denoiser.spec.crops and stated["teacher"]:
        raise InputError(
            "A model of crops learns its classifier from labels. Use `driftguide train-classifier`."
        )
    if (kind == "patches") != denoiser.spec.crops:
        raise InputError(
            "The `kind` patches is the one for a model that was trained with `crop`. Drop `kind`."
        )
    log.info(f"A typical class has {typical:,} images. The classifier is {_MEANINGS[kind]} (`kind` {kind}).")
    defaults = presets.classifier_defaults(kind, denoiser.spec.image, len(counts), denoiser.spec.network)
    tied = {"kind": kind, "denoiser": denoiser.digest if kind == "feature-head" else None}
    return ClassifierRecipe.parse(defaults | tied | stated, "Training settings")


def _directions(baseline: Baseline, images: ImageSet) -> Directions | None:
    """None if there are too many classes, for a network of this size, to look at each."""
    classes = images.classes or []
    each = _ACTIVATIONS_FOR_DIRECTIONS // (baseline.backbone.activations * len(classes))
    examples = Examples([images], [], min(each, MAX_EXAMPLES))
    if each < _MIN_EXAMPLES or len(classes) > _MAX_CLASSES or examples.classes != classes:
        return None
    return examples.directions(baseline, classes, 1.0, None)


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
        backbone: UNetBackbone,
        held_out: ImageSet,
        directions: Directions | None,
    ) -> None:
        self.folder = folder
        self.recipe = recipe
        self.denoiser = denoiser
        self.backbone = backbone
        self.held_out = held_out
        self.directions = directions
        self.device = folder.device
        self.accuracies: list[Accuracy] = []
        self.measured_at = 0

    def stored(self, learner: Learner) -> StoredClassifier:
        spec = ClassifierSpec(
            image=self.recipe.image,
            classes=self.held_out.classes or [],
            network=self.recipe.network,
            denoiser=self.denoiser.hub,
            denoiser_digest=self.recipe.denoiser,
            directions_for=self.denoiser.digest if self.directions else None,
            spectrum=self.directions.spectrum if self.directions else None,
            recommended=self.recommended(),
            training=summary(learner),
            accuracy_by_noise=cast(Any, self.accuracies) if self.measured_at == learner.progress.step else [],
        )
        return StoredClassifier(
            spec, learner.ema.network, self.directions.profiles if self.directions else None
        )

    def report(self, learner: Learner) -> None:
        network = learner.ema.network
        classifier = (
            self.backbone.tuned().classifier(network) if isinstance(network, FeatureHead) else network
        )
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
            return presets.feature_head_recommendations(self.backbone, has_directions=bool(self.directions))
        return presets.student_recommendations() if self.recipe.teacher else {}

    def _held_out_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        activations = self.denoiser.spec.network.activations(*self.recipe.image.shape[1:])
        size = images_at_once(activations, self.device, training=False)
        data = self.held_out
        singles = ((range(index, index + 1), data.whole(index)[None]) for index in range(len(data)))
        for indices, images in singles if self.recipe.kind == "patches" else data.batches(size):
            yield images.to(self.device), torch.tensor(data.labels[indices].tolist())
