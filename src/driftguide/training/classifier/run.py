"""Training a noise-aware classifier into a model folder."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor, nn

from driftguide.checkpoints.sources import AnyDenoiser, holds_denoiser
from driftguide.checkpoints.specs import ClassifierSpec
from driftguide.checkpoints.stored import StoredClassifier, classifier_network
from driftguide.data.image_set import ImageSet
from driftguide.data.rarity import rare_classes
from driftguide.kinds.registry import kind_of
from driftguide.plots.curves import plot_accuracy
from driftguide.recipes.recipe import ClassifierRecipe
from driftguide.results import Accuracy, TrainedClassifier
from driftguide.support.console import log
from driftguide.support.names import listing
from driftguide.support.tensors import Tensors
from driftguide.training.classifier.accuracy import accuracy_by_noise, attribute_scores, reported_levels
from driftguide.training.classifier.kinds.kind import ClassifierKind
from driftguide.training.classifier.probes import probes
from driftguide.training.classifier.start import kind_and_recipe
from driftguide.training.classifier.teaching import TeacherLabels
from driftguide.training.inputs.held_out import hold_out_by_class
from driftguide.training.loop.budget import TrainingBudget
from driftguide.training.loop.learner import Learner
from driftguide.training.loop.run import TrainingRun, summary
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.loop.standing import Entries, classifier_memorises
from driftguide.training.overrides import ClassifierOverrides
from driftguide.tuning.directions import class_directions
from driftguide.tuning.strength import SHARE_OF_BUDGET, fit_strength


def fit_classifier(
    images: ImageSet,
    denoiser: AnyDenoiser,
    overrides: ClassifierOverrides,
    folder: RunFolder,
    budget: TrainingBudget,
    teaching: TeacherLabels | None = None,
    column: str | None = None,
) -> TrainedClassifier:
    """Train a classifier for the denoiser, or resume its run, and fit its strength. Call `make_room` first.

    With `teaching`, each example takes its label from that teacher. `column` is what the labels are called.
    """
    images = images.as_format(denoiser.without_decoder().image)
    kind_of(images.format).check_training(overrides.options())
    kind, recipe = kind_and_recipe(images, denoiser.without_decoder(), overrides, folder, teaching)
    folder.begin(recipe)
    training, held_out = hold_out_by_class(images, kind.MAX_HELD_OUT, spares_scarce=recipe.spares_scarce)
    log.info(f"Learning from {len(training):,} labelled images, and measuring on {len(held_out):,} others.")
    rare = rare_classes(training)
    _describe_rare_classes(rare, held_out)
    on_leader = folder.world.on_leader
    on_leader(lambda: holds_denoiser(folder.out) or denoiser.place(folder.out))

    training = kind.prepared(training)
    held_out = kind.prepared(held_out)
    clearest = teaching.clearest if teaching else training.without_attributes()
    directions = on_leader(lambda: class_directions(kind.backbone, clearest))
    profiles = directions.profiles if directions else None
    recommended = kind.recommended(has_directions=bool(profiles))
    spec = ClassifierSpec(
        image=recipe.image,
        classes=images.classes or [],
        column=column or "label",
        attributes=recipe.attributes,
        bands=kind_of(training.format).bands(training),
        network=recipe.network,
        latents=recipe.latents,
        denoiser_digest=recipe.denoiser,
        directions_for=denoiser.digest if directions else None,
        spectrum=directions.spectrum if directions else None,
        recommended=recommended,
        **denoiser.references(folder.out),
    )
    task = kind.task(training, recipe)
    held_out = kind.held_out_inputs(held_out, recipe)
    task.probes = own = probes(kind, training, held_out, recipe)
    task.held_out_count = own["held_out_loss"].count if own else 0
    task.keeps_best = True
    run = ClassifierRun(folder, recipe, kind, held_out, spec, profiles)

    reason = kind.why_strength_is_not_fitted(training)
    reserved = 0 if reason and not teaching else SHARE_OF_BUDGET
    result = run.fit(task, replace(budget, reserved_share=reserved))
    accuracies, scores = on_leader(lambda: (run.accuracies, run.scores))
    real = reason or training.without_attributes()
    return {
        **result,  # type: ignore[typeddict-item]
        "kind": recipe.kind,
        "accuracy_by_noise": accuracies,
        "attributes": [one.facts(scores.get(one.name)) for one in recipe.attributes],
        "rare_classes": rare,
        "strength": on_leader(lambda: fit_strength(folder.path, kind.backbone, recommended, real)),
    }


def _describe_rare_classes(rare: dict[str, int], held_out: ImageSet) -> None:
    if rare:
        sizes = listing([f"{name} ({count:,})" for name, count in rare.items()], 10)
        log.info(f"Some classes have few images, which are shown the more often: {sizes}.")
    if unmeasured := [name for name in rare if not held_out.class_counts[name]]:
        log.warning(f"No image of {listing(unmeasured, 10)} is held out, so the accuracy says nothing of it.")


@dataclass
class ClassifierRun(TrainingRun[ClassifierRecipe]):
    """Saves the classifier, and measures it on the held-out images."""

    kind: ClassifierKind
    held_out: ImageSet
    spec: ClassifierSpec
    """The classifier's description, without what training and measuring add to it."""
    profiles: Tensors | None
    """Each class's directions."""
    accuracies: list[Accuracy] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    measured_step: int = 0

    def default_examples(self) -> int:
        return self.kind.EXAMPLES

    def initial_network(self) -> nn.Module:
        return classifier_network(self.recipe.network)

    def stored(self, learner: Learner) -> StoredClassifier:
        network, step = learner.kept()
        # Accuracies are stored only with the very weights that they were measured on.
        accuracies = self.accuracies if self.measured_step == step else []
        stored = StoredClassifier(self.spec, network, self.profiles)
        return stored.described(scores=self.scores, training=summary(learner), accuracy_by_noise=accuracies)

    def memorises(self, measured: Entries) -> bool:
        return classifier_memorises(measured)

    def report(self, learner: Learner) -> None:
        network, step = learner.kept()
        classifier = self.kind.classifier(network)
        levels = reported_levels(self.recipe.schedule.build())
        data = self.held_out
        if data.attributes and len(data):
            self.scores = attribute_scores(classifier, (x0 for x0, _ in self._batches(data)), levels[0], data)
            self.publish(learner)
        if not data.classes:
            return
        count = len(data.classes)
        batches = self._batches(data.subset(np.flatnonzero(data.labels >= 0)))
        self.accuracies = accuracy_by_noise(lambda x, level: classifier(x, level)[:, :count], batches, levels)
        self.measured_step = step
        if not self.accuracies:
            log.warning("No accuracy was measured: a class needs 3 images before one can be held out.")
            return
        plot_accuracy(self.folder.path / "accuracy.png", self.accuracies)
        curve = ", ".join(f"{row['accuracy']:.0%} at {row['timestep']}" for row in self.accuracies)
        log.info(f"Step {self.measured_step:,}: held-out accuracy by timestep is {curve}.")
        self.publish(learner)

    def _batches(self, data: ImageSet) -> Iterator[tuple[Tensor, Tensor]]:
        for indices, images in self.kind.batches(data):
            yield images.to(self.folder.device), torch.tensor(data.labels[indices].tolist())
