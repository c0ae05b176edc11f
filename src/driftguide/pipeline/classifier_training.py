"""`train_classifier`: from labelled images and a model to a model folder that samples by class."""

import os
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from driftguide.checkpoints.sources import Source, holds_autoencoder, holds_denoiser, read_denoiser
from driftguide.checkpoints.specs import ClassifierSpec
from driftguide.checkpoints.stored import (
    CLASSIFIER_SPEC,
    StoredClassifier,
    StoredDenoiser,
    classifier_network,
)
from driftguide.data.image_set import ImageSet
from driftguide.networks.feature_head import FeatureClassifier, FeatureHead
from driftguide.networks.unet import UNet
from driftguide.pipeline.inputs import Data, as_images
from driftguide.pipeline.loading import load_denoiser
from driftguide.pipeline.training_run import (
    run_training,
    sort_options,
    summary,
    with_learnable_classes,
)
from driftguide.plots.curves import plot_accuracy
from driftguide.sampling.settings import Recommendations
from driftguide.support.console import log
from driftguide.support.devices import choose_device, images_at_once
from driftguide.support.errors import InputError
from driftguide.support.records import given
from driftguide.support.world import World
from driftguide.training import presets
from driftguide.training.accuracy import Accuracy, accuracy_by_noise, hold_out, reported_levels
from driftguide.training.classifying import FeatureClassifying, PixelClassifying, balanced_examples
from driftguide.training.distilling import Teacher
from driftguide.training.learner import Learner
from driftguide.training.loop import RunOptions
from driftguide.training.recipes import ClassifierRecipe
from driftguide.training.run_folder import RunFolder

DEFAULT_MINUTES = 5
_MOST_HELD_OUT = {"convolutional": 1000, "feature-head": 100}


def train_classifier(
    data: Data,
    model: Source,
    out: str | os.PathLike[str],
    *,
    kind: str | None = None,
    flip: bool | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int | None = None,
    device: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train a noise-aware classifier for `model` into `out`, or resume the run that is there.

    Args:
        out: A new folder, or the model's own.
        kind: "convolutional" or "feature-head". The default goes by the number of labels.
        options: As for `train`.
    """
    reading, run_options = sort_options(options, DEFAULT_MINUTES)
    chosen_device = choose_device(device)
    folder = RunFolder(Path(out).expanduser(), "classifier", World.join(chosen_device))
    denoiser = load_denoiser(model)
    images = as_images(data, size=denoiser.spec.image.shape[1:], **reading)
    asked = {
        "kind": kind,
        "flip": flip,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "seed": seed,
    }
    images = with_learnable_classes(images, "A classifier")
    return fit_classifier(images, denoiser, given(asked), folder, run_options, chosen_device)


def fit_classifier(
    images: ImageSet,
    denoiser: StoredDenoiser,
    asked: dict[str, Any],
    folder: RunFolder,
    options: RunOptions,
    device: torch.device,
    teacher: Teacher | None = None,
) -> dict[str, Any]:
    """With a `teacher`, each example takes its label from that."""
    stored, images = folder.stored_recipe(ClassifierRecipe), images.as_format(denoiser.spec.image)
    asked = {"teacher": None, "data": images.fingerprint, "image": denoiser.spec.image} | asked
    asked |= {"schedule": denoiser.spec.schedule}
    if stored:
        folder.refuse_changes(
            dict(stored), asked | ({"denoiser": denoiser.digest} if stored.denoiser else {})
        )
    recipe = stored or _new_recipe(images, denoiser, asked)
    training, held_out = hold_out(images, _MOST_HELD_OUT[recipe.kind])
    log.info(f"Learning from {len(training):,} labelled images, and measuring on {len(held_out):,} others.")
    publisher = _Publisher(folder, recipe, denoiser, held_out.resized_once(), device)

    with folder.held(recipe, lambda: check_free(folder.out, denoiser)):
        folder.world.on_leader(lambda: _place_denoiser(folder.out, denoiser))
        source = balanced_examples(training.resized_once(), recipe, teacher)
        task = (
            FeatureClassifying(source, recipe, publisher.unet(), device, folder.world)
            if recipe.kind == "feature-head"
            else PixelClassifying(source, recipe, device)
        )
        result = run_training(
            lambda: classifier_network(recipe.network),
            task,
            recipe,
            folder,
            options,
            device,
            publisher.publish,
            publisher.report,
        )
    accuracies = folder.world.on_leader(lambda: publisher.accuracies)
    return result | {"kind": recipe.kind, "classes": images.classes, "accuracy_by_noise": accuracies}


def _new_recipe(images: ImageSet, denoiser: StoredDenoiser, asked: dict[str, Any]) -> ClassifierRecipe:
    counts = list(images.training_images().class_counts.values())
    typical = statistics.median_low(counts)
    few = typical < presets.FEW_LABELS and not denoiser.needs_labels
    kind = asked.get("kind", "feature-head" if few else "convolutional")
    if kind not in _MOST_HELD_OUT:
        raise InputError(f"Unknown kind of classifier '{kind}'. Choose one of: {', '.join(_MOST_HELD_OUT)}.")
    meaning = "a head on the denoiser's features" if kind == "feature-head" else "a convolutional network"
    log.info(f"A typical class has {typical:,} images. The classifier is {meaning} (--kind {kind}).")
    defaults = presets.classifier_defaults(kind, denoiser.spec.image, len(counts), denoiser.spec.network)
    tied = {"kind": kind, "denoiser": denoiser.digest if kind == "feature-head" else None}
    return ClassifierRecipe.parse(defaults | tied | asked, "Training settings")


def check_free(out: Path, denoiser: StoredDenoiser) -> None:
    if (out / CLASSIFIER_SPEC).exists():
        raise InputError(f"{out} already holds a classifier, which would be lost. Choose another --out.")
    _refuse_other_denoiser(out, denoiser)


def _refuse_other_denoiser(out: Path, denoiser: StoredDenoiser) -> None:
    if (holds_denoiser(out) or holds_autoencoder(out)) and read_denoiser(out).digest != denoiser.digest:
        raise InputError(
            f"{out} holds another denoiser than --model. Give {out} as both, or choose another --out."
        )


def _place_denoiser(out: Path, denoiser: StoredDenoiser) -> None:
    """Make `out` a whole model. A denoiser from the hub is only referred to; any other is copied."""
    _refuse_other_denoiser(out, denoiser)
    if not (denoiser.hub or holds_denoiser(out)):
        denoiser.write(out)


class _Publisher:
    """Writes the classifier, and with it the accuracy if that was measured on these very weights."""

    def __init__(
        self,
        folder: RunFolder,
        recipe: ClassifierRecipe,
        denoiser: StoredDenoiser,
        held_out: ImageSet,
        device: torch.device,
    ) -> None:
        self.folder, self.recipe, self.denoiser = folder, recipe, denoiser
        self.held_out, self.device = held_out, device
        self.accuracies: list[Accuracy] = []
        self.measured_at = 0

    def unet(self) -> UNet:
        return self.denoiser.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def publish(self, learner: Learner) -> None:
        spec = ClassifierSpec(
            image=self.recipe.image,
            classes=self.held_out.classes or [],
            network=self.recipe.network,
            denoiser=self.denoiser.hub,
            denoiser_digest=self.recipe.denoiser,
            recommended=self._recommended(),
            training=summary(learner),
            accuracy_by_noise=self.accuracies if self.measured_at == learner.progress.step else [],
        )
        StoredClassifier(spec, learner.average.network).republish(self.folder.out)

    def report(self, learner: Learner) -> None:
        network = learner.average.network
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
        self.publish(learner)

    def _recommended(self) -> Recommendations:
        if self.recipe.kind == "feature-head":
            return presets.feature_head_recommendations(self.recipe.schedule.build())
        return presets.student_recommendations() if self.recipe.teacher else {}

    def _held_out_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        activations = self.denoiser.spec.network.activations(*self.recipe.image.shape[1:])
        size, data = images_at_once(activations, self.device, training=False), self.held_out
        for indices, images in data.batches(size):
            yield images.to(self.device), torch.tensor(data.labels[indices].tolist())
