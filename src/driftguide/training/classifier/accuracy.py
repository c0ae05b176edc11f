"""Held-out accuracy at each noise level. One average would hide whether a classifier learns at all."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.data.labels.attributes import output_slices
from driftguide.diffusion.noise import Noise, Stream
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.schedule import Level, Schedule
from driftguide.guidance.guides import Classifier
from driftguide.results import Accuracy

_REPORTED_SHARES = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7)


def reported_levels(schedule: Schedule) -> list[Level]:
    return [schedule.level(index) for index in sorted({int(s * len(schedule)) for s in _REPORTED_SHARES})]


@torch.no_grad()
def accuracy_by_noise(
    classifier: Classifier, batches: Iterable[tuple[Tensor, Tensor]], levels: Sequence[Level]
) -> list[Accuracy]:
    """The balanced accuracy at each level, so that always naming the largest class scores only chance."""
    labels: list[int] = []
    hits: list[list[bool]] = [[] for _ in levels]
    for x0, wanted in batches:
        noise = Noise(0, range(len(labels), len(labels) + len(x0)), x0.shape[1:], Stream.HELD_OUT)(0).to(x0)
        labels += wanted.tolist()
        for level, found in zip(levels, hits, strict=True):
            logits = classifier(diffuse(x0, level, noise), level)
            found += (logits.argmax(1).cpu() == wanted).tolist()
    if not labels:
        return []
    return [
        {
            "timestep": int(level.index),
            "noise": round(float(level.sigma), 3),
            "accuracy": round(_balanced_accuracy(labels, found), 4),
            "chance": round(1 / logits.shape[1], 4),
            "images": len(labels),
        }
        for level, found in zip(levels, hits, strict=True)
    ]


@torch.no_grad()
def attribute_scores(
    classifier: Classifier, batches: Iterable[Tensor], level: Level, data: ImageSet
) -> dict[str, float]:
    """The balanced accuracy or the RMS error of each attribute that has held-out values."""
    outputs = torch.cat([classifier(x0, level).cpu() for x0 in batches]).double().numpy()
    scores = {}
    slices = output_slices(data.attributes)
    for attribute, own, wanted in zip(data.attributes, slices, data.attribute_values.T, strict=True):
        known = ~np.isnan(wanted)
        if known.any() and attribute.range:
            found = outputs[known, own.start] * attribute.range.deviation + attribute.range.mean
            scores[attribute.name] = float(np.sqrt(np.square(found - wanted[known]).mean()))
        elif known.any():
            hits = outputs[known, own].argmax(1) == wanted[known]
            scores[attribute.name] = _balanced_accuracy(wanted[known].astype(int), hits)
    return scores


def _balanced_accuracy(labels: ArrayLike, hits: ArrayLike) -> float:
    """The mean, over the classes that occur, of each class's share of hits."""
    counts = np.bincount(labels)
    return float((np.bincount(labels, hits)[counts > 0] / counts[counts > 0]).mean())
