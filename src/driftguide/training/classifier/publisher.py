"""Describing a classifier in training, and measuring it on held-out images."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from driftguide.backbones.backbone import Backbone
from driftguide.backbones.network import UNetBackbone
from driftguide.checkpoints.specs import ClassifierSpec
from driftguide.checkpoints.stored import StoredClassifier
from driftguide.data.image_set import ImageSet
from driftguide.guidance.guides import Classifier
from driftguide.networks.feature_head import FeatureHead
from driftguide.plots.curves import plot_accuracy
from driftguide.results import Accuracy
from driftguide.sampling.defaults import Recommendations
from driftguide.support.console import log
from driftguide.support.devices import images_at_once
from driftguide.support.tensors import Tensors
from driftguide.training.classifier.accuracy import accuracy_by_noise, attribute_scores, reported_levels
from driftguide.training.loop.learner import Learner
from driftguide.training.loop.run import summary
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.recipes import ClassifierRecipe
from driftguide.tuning import untuned


@dataclass
class Publisher:
    """The description holds the accuracy only if that was measured on these very weights."""

    folder: RunFolder
    recipe: ClassifierRecipe
    backbone: Backbone
    held_out: ImageSet
    known: dict[str, Any]
    """The fields of the description that training does not change."""
    profiles: Tensors | None
    accuracies: list[Accuracy] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    measured_at: int = 0

    def stored(self, learner: Learner) -> StoredClassifier:
        spec = ClassifierSpec(
            image=self.recipe.image,
            classes=self.held_out.classes or [],
            attributes=self.recipe.attributes,
            latents=self.recipe.latents,
            scores=self.scores,
            network=self.recipe.network,
            denoiser_digest=self.recipe.denoiser,
            recommended=self.recommended(),
            training=summary(learner),
            accuracy_by_noise=cast(Any, self.accuracies) if self.measured_at == learner.progress.step else [],
            **self.known,
        )
        return StoredClassifier(spec, learner.ema.network, self.profiles)

    def report(self, learner: Learner) -> None:
        classifier = self._classifier(learner)
        levels = reported_levels(self.recipe.schedule.build())
        data = self.held_out
        if data.attributes and len(data):
            self.scores = attribute_scores(classifier, (x0 for x0, _ in self._batches(data)), levels[0], data)
            self.stored(learner).republish(self.folder.out)
        if not data.classes:
            return
        count = len(data.classes)
        with_class = self._batches(data.subset(np.flatnonzero(data.labels >= 0)))
        self.accuracies = accuracy_by_noise(
            lambda x, level: classifier(x, level)[:, :count], with_class, levels
        )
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
            return untuned.feature_head_recommendations(self.backbone, has_directions=bool(self.profiles))
        if self.recipe.image.is_series:
            return untuned.series_guidance()
        return untuned.student_recommendations() if self.recipe.teacher and self.backbone.takes_shifts else {}

    def _classifier(self, learner: Learner) -> Classifier:
        network = learner.ema.network
        if isinstance(network, FeatureHead) and isinstance(self.backbone, UNetBackbone):
            return self.backbone.tuned().classifier(network)
        return network

    def _batches(self, data: ImageSet) -> Iterator[tuple[Tensor, Tensor]]:
        size = images_at_once(self.backbone.activations, self.folder.device, training=False)
        singles = ((range(index, index + 1), data.whole(index)[None]) for index in range(len(data)))
        for indices, images in singles if self.recipe.kind == "patches" else data.batches(size):
            yield images.to(self.folder.device), torch.tensor(data.labels[indices].tolist())
