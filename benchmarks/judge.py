"""The judge that scores the benchmarks' samples. No guide learns from it."""

from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from transformers import AutoModel

from driftguide import ImageSet, load, read_images
from driftguide.acceleration.choice import autocast_like
from driftguide.evaluation import metrics
from driftguide.evaluation.features import FeatureNetwork, feature_network
from driftguide.evaluation.scorer import Embedded, Scorer, fit_judge
from driftguide.support.devices import choose_device

FITTED_IMAGES = 2000
RECALL_SAMPLES = 100


class ResNet(FeatureNetwork):
    """A second judge's features, on which nothing was tuned: a supervised convolutional network's."""

    name = "microsoft/resnet-50"

    def __init__(self) -> None:
        self.network = AutoModel.from_pretrained(self.name).eval().to(memory_format=torch.channels_last)
        super().__init__(choose_device(), 10)

    def embed(self, pixels: torch.Tensor) -> torch.Tensor:
        resized = F.interpolate(pixels / 255, size=160, mode="bicubic").clamp(0, 1)
        mean, deviation = resized.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        with autocast_like("bfloat16", self.device):
            return self.network((resized - mean) / deviation).pooler_output.flatten(1).float()


class Judge:
    """A classifier fitted on the first 2,000 images of `fitted`, with KID and recall against `reference`."""

    def __init__(self, fitted: ImageSet, reference: ImageSet, network: FeatureNetwork | None = None) -> None:
        network = network or feature_network("dinov2-small", choose_device())
        judge = fit_judge(fitted.subset(range(min(FITTED_IMAGES, len(fitted)))), network, FITTED_IMAGES, 0)
        self.scorer = Scorer(network, Embedded.of(reference, network, keep=True), judge)
        self.real_accuracy = self.scorer.overall(self.scorer.real)["class_rate"]

    def score(self, samples: ImageSet) -> dict[str, Any]:
        """The samples' measures. Recall depends on their number, so it is the mean over sets of 100."""
        made, real = Embedded.of(samples, self.scorer.network, keep=True), self.scorer.real.features
        overall = self.scorer.overall(made)
        sets = [part for part in made.features.split(RECALL_SAMPLES) if len(part) == RECALL_SAMPLES]
        scores: dict[str, Any] = {"images": len(made), "kid": round(overall["kid"], 3)}
        scores["recall"] = round(fmean(metrics.recall(one, real).value for one in sets), 3) if sets else None
        if samples.classes:
            scores["class_rate"] = round(overall["class_rate"], 3)
            by_class = self.scorer.per_class(made)
            scores["by_class"] = {name: round(own["class_rate"], 2) for name, own in by_class.items()}
        return scores


def read_fashion(folder: Path) -> ImageSet:
    """Fashion-MNIST's IDX files, with the class names of the model `fashion`."""
    return read_images(folder, class_names=load("fashion").classes)


def fashion_judge(data: ImageSet) -> Judge:
    """A judge fitted on the test split, with the first 500 training images as its reference."""
    return Judge(data.split("test"), data.split("train").subset(range(500)))


def training_split_judge(data: ImageSet) -> Judge:
    """A judge fitted on 1,000 training images, which are also its reference."""
    real = data.split("train").at_random(1000, 0)
    return Judge(real, real)
