"""Held-out accuracy at each noise level. One average would hide whether a classifier learns at all."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.data.labels.attributes import output_slices
from driftguide.diffusion.noise import Noise, Stream, generator
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.schedule import Level, Schedule
from driftguide.guidance.guides import Classifier
from driftguide.results import Accuracy

_HELD_OUT_SHARE = 0.1
_REPORTED_SHARES = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7)


def hold_out(data: ImageSet, limit: int) -> tuple[ImageSet, ImageSet]:
    """The labelled images to train on, and about `limit` or fewer to measure on.

    Those come from a validation or test split. Without one, a tenth of each class is set aside.
    """
    training = data.training_images()
    groups = training.members_by_class()
    rng = generator(0, 0, Stream.HELD_OUT)
    each = max(1, limit // max(1, len(groups)))
    spare = [data.split(name) for name in ("validation", "test") if name in data.splits]
    trained_labels = set(training.labels[training.is_labelled].tolist())
    for split in spare if len(training) < len(data) else []:
        known = [group for group in split.members_by_class() if split.labels[group[0]] in trained_labels]
        if known:
            chosen = np.concatenate([rng.permutation(group)[:each] for group in known])
            return training.subset(np.flatnonzero(training.is_labelled)), split.subset(chosen)
    kept = training.is_labelled
    held = np.zeros(len(training), dtype=bool)
    for group in groups:
        count = min(each, max(len(group) > 2, round(_HELD_OUT_SHARE * len(group))))
        held[rng.permutation(group)[:count]] = True
    return training.subset(np.flatnonzero(kept & ~held)), training.subset(np.flatnonzero(held))


def reported_levels(schedule: Schedule) -> list[Level]:
    return [schedule.level(index) for index in sorted({int(s * len(schedule)) for s in _REPORTED_SHARES})]


@torch.no_grad()
def accuracy_by_noise(
    classifier: Classifier, batches: Iterable[tuple[Tensor, Tensor]], levels: Sequence[Level]
) -> list[Accuracy]:
    """The mean of the classes' own accuracies, so that always naming the largest class scores only chance."""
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
    counts = np.bincount(labels)
    return [
        {
            "timestep": int(level.index),
            "noise": round(float(level.sigma), 3),
            "accuracy": round(float((np.bincount(labels, found)[counts > 0] / counts[counts > 0]).mean()), 4),
            "chance": round(1 / logits.shape[1], 4),
            "images": len(labels),
        }
        for level, found in zip(levels, hits, strict=True)
    ]


@torch.no_grad()
def attribute_scores(
    classifier: Classifier, batches: Iterable[Tensor], level: Level, data: ImageSet
) -> dict[str, float]:
    """For each attribute that has held-out cells: the mean of its classes' accuracies, or its RMS error."""
    outputs = torch.cat([classifier(x0, level).cpu() for x0 in batches]).double().numpy()
    scores = {}
    for attribute, own, wanted in zip(
        data.attributes, output_slices(data.attributes), data.attribute_values.T, strict=True
    ):
        known = ~np.isnan(wanted)
        if known.any() and attribute.range:
            found = outputs[known, own.start] * attribute.range.deviation + attribute.range.mean
            scores[attribute.name] = float(np.sqrt(np.square(found - wanted[known]).mean()))
        elif known.any():
            hits = outputs[:, own].argmax(1) == wanted
            scores[attribute.name] = float(
                np.mean([hits[wanted == label].mean() for label in np.unique(wanted[known])])
            )
    return scores
