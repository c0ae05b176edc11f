"""Saving a classifier during its training, and measuring it on held-out images."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from driftguide.checkpoints.specs import ClassifierSpec
from driftguide.checkpoints.stored import StoredClassifier, classifier_network
from driftguide.data.image_set import ImageSet
from driftguide.plots.curves import plot_accuracy
from driftguide.results import Accuracy
from driftguide.support.console import log
from driftguide.support.tensors import Tensors
from driftguide.training.classifier.accuracy import accuracy_by_noise, attribute_scores, reported_levels
from driftguide.training.classifier.kinds.kind import ClassifierKind
from driftguide.training.loop.learner import Learner
from driftguide.training.loop.run import TrainingRun, summary
from driftguide.training.recipes import ClassifierRecipe


@dataclass
class ClassifierRun(TrainingRun[ClassifierRecipe]):
    kind: ClassifierKind
    held_out: ImageSet
    spec: ClassifierSpec
    """The classifier's description, without what training and measuring add to it."""
    profiles: Tensors | None
    """Each class's directions."""
    accuracies: list[Accuracy] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    measured_step: int = 0

    def initial_network(self) -> nn.Module:
        return classifier_network(self.recipe.network)

    def stored(self, learner: Learner) -> StoredClassifier:
        # Accuracies are stored only with the very weights that they were measured on.
        accuracies = self.accuracies if self.measured_step == learner.progress.step else []
        stored = StoredClassifier(self.spec, learner.ema.network, self.profiles)
        return stored.described(scores=self.scores, training=summary(learner), accuracy_by_noise=accuracies)

    def report(self, learner: Learner) -> None:
        classifier = self.kind.classifier(learner.ema.network)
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
        self.measured_step = learner.progress.step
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
