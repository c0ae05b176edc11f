"""Measuring whether samples teach a standard learner more than the plain remedies do."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from driftguide.evaluation.downstream import DownstreamLearner, Labelled, Remedy
from driftguide.results import Worth
from driftguide.support.console import progress_bar
from driftguide.support.tensors import Tensors, digest, read_tensors, write_tensors
from driftguide.training.loop.learner import seeded_training

REAL = "real"
AUGMENTED = "augmented"
_SIGNIFICANT = 2
# The variance of a fair coin. It counts as one more item, as a few items may all agree by chance.
_PRIOR_VARIANCE = 0.25


class Trial(NamedTuple):
    real: Labelled
    samples: Labelled
    scored: Labelled


def hits(trial: Trial, learner: DownstreamLearner, seed: int, device: torch.device, cache: Path) -> Tensors:
    """For each way of training, whether the learner of each seed is right about each scored item."""
    missing = {label: count for label, count in enumerate(trial.samples.labels.bincount().tolist()) if count}
    ways = {REAL: Remedy(), AUGMENTED: learner.with_samples, **learner.remedies}
    name = digest({f"{part}.{at}": one for part, data in enumerate(trial) for at, one in enumerate(data)})
    found = {}
    with progress_bar("Scoring", len(ways)) as advance:
        for way, remedy in ways.items():
            path = cache / f"{name}-{seed}-{way}.safetensors"
            if not path.is_file():
                data = trial.real.joined(trial.samples) if way == AUGMENTED else trial.real
                rows = []
                for number in range(learner.seeds):
                    with seeded_training((seed + number) % 2**64, device):
                        predict = learner.fit(remedy.filled(data, missing), remedy, device)
                    rows.append(predict(trial.scored.planes).argmax(1) == trial.scored.labels)
                write_tensors(path, {"hits": torch.stack(rows)})
            found[way] = read_tensors(path)["hits"]
            advance(1)
    return found


def worth(by_trial: Sequence[Mapping[str, Tensor]], labels: Tensor) -> Worth:
    """The verdict on the `hits` of all trials. `labels` has those of their scored items, in order."""
    right = {way: torch.cat([one[way] for one in by_trial], 1).double() for way in by_trial[0]}
    classes = [labels == label for label in labels.unique()]

    def balanced(values: Tensor) -> Tensor:
        return torch.stack([values[:, members].mean(1) for members in classes]).mean(0)

    scores = {way: balanced(values) for way, values in right.items()}
    best = max((way for way in scores if way != AUGMENTED), key=lambda way: float(scores[way].mean()))
    gains = scores[AUGMENTED] - scores[best]
    by_item = (right[AUGMENTED] - right[best]).mean(0)
    over_items = sum(_variance_of_mean(by_item[members]) for members in classes) / len(classes) ** 2
    error = math.sqrt(_standard_error(gains) ** 2 + over_items)
    return {
        "helps": float(gains.mean()) > _SIGNIFICANT * error,
        "balanced_accuracy": {way: round(float(values.mean()), 4) for way, values in scores.items()},
        "errors": {way: round(_standard_error(values), 4) for way, values in scores.items()},
        "best_baseline": best,
        "gain": round(float(gains.mean()), 4),
        "gain_error": round(error, 4),
    }


def _standard_error(values: Tensor) -> float:
    return float(values.std()) / math.sqrt(len(values))


def _variance_of_mean(values: Tensor) -> float:
    return (float((values - values.mean()).square().sum()) + _PRIOR_VARIANCE) / len(values) ** 2
