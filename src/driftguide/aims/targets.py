"""What is asked of one attribute of a classifier: a class, or a number."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.aims.aim import take_turns
from driftguide.data.labels.attributes import Attribute, Range
from driftguide.diffusion.schedule import onto
from driftguide.guidance.guides import Goal
from driftguide.support.errors import InputError

# As a class's probability rises between these, an edit goes from full guidance to none.
_KEPT_PROBABILITIES = (0.25, 0.6)
# In the data's deviations: a number is met within the first, and gets full guidance from the second.
NUMBER_TOLERANCE = 0.5
_FULLY_GUIDED_MISS = 0.1
_ODDS_FOR_EACH_DEVIATION = 20
_NO_EVIDENCE = -1e4
# A patch whose evidence equals the wanted number scores as an ordinary sound patch does for a class.
_SOUND_PATCH = -4
_SCORE_FOR_EACH_DEVIATION = 2


class Verdict(NamedTuple):
    """What the classifier says of one target, with a row for each clean image."""

    reading: Tensor
    """The wanted class's probability, or the number in the data's units."""
    probability: Tensor
    """The probability that the image meets the target."""
    met: Tensor
    need: Tensor
    """The share of full guidance that an edit gives the image."""


@dataclass(frozen=True)
class Target(ABC):
    attribute: Attribute
    outputs: slice
    """The attribute's part of the classifier's outputs."""

    @abstractmethod
    def verdict(self, outputs: Tensor, indices: Sequence[int]) -> Verdict: ...

    @abstractmethod
    def anomaly_scores(self, evidence: Tensor, indices: Sequence[int]) -> Tensor:
        """How strongly each patch speaks against the target, as log-odds: N×outputs×H×W -> N×1×H×W."""


@dataclass(frozen=True)
class ClassTarget(Target):
    """Classes of a categorical attribute. `labels` take turns, and `blend` and `avoid` hold for all."""

    labels: Sequence[int]
    blend: Mapping[int, float] = field(default_factory=dict)
    avoid: Sequence[int] = ()
    exclusive: bool = True
    """Whether every image has exactly one of the attribute's classes."""

    def __post_init__(self) -> None:
        classes = self.attribute.classes or []
        if both := [label for label in self.avoid if label in self.labels or label in self.blend]:
            raise InputError(f"'{classes[both[0]]}' is both asked for and avoided. Drop one of the two.")
        if len(self.avoid) == len(classes) and self.exclusive:
            raise InputError("Every class is avoided, which leaves nothing. Avoid fewer.")

    def scorer(self, indices: Sequence[int]) -> Callable[[Tensor], Tensor]:
        """A function from the classifier's outputs for a batch to the log-probability of the target."""
        goal = Goal(take_turns(self.labels, indices) or None, self.blend, self.avoid)
        score = goal if self.exclusive else goal.by_sigmoid
        return lambda outputs: score(outputs[:, self.outputs])

    def verdict(self, outputs: Tensor, indices: Sequence[int]) -> Verdict:
        logits = outputs[:, self.outputs]
        shares = logits.softmax(1) if self.exclusive else logits.sigmoid()
        wanted = shares.where(self._acceptable(indices), 0)
        if self.exclusive:
            reading = probability = wanted.sum(1)
            met = wanted.amax(1) >= shares.amax(1)
        else:
            reading = wanted.amax(1) if self.labels or self.blend else torch.ones(len(shares))
            probability = reading * (1 - shares[:, list(self.avoid)]).prod(1)
            met = probability >= 0.5
        low, high = _KEPT_PROBABILITIES
        need = ((high - probability) / (high - low)).clamp(0, 1)
        return Verdict(reading, probability, met, need)

    def anomaly_scores(self, evidence: Tensor, indices: Sequence[int]) -> Tensor:
        logits = evidence[:, self.outputs]
        acceptable = self._acceptable(indices).to(logits.device)[..., None, None]
        support = F.softplus(logits).where(acceptable, 0).sum(1, keepdim=True)
        return logits.masked_fill(acceptable, _NO_EVIDENCE).amax(1, keepdim=True) - support

    def _acceptable(self, indices: Sequence[int]) -> Tensor:
        """The classes that meet each image's target: its own, the blended, or all but the avoided."""
        count = self.attribute.outputs
        if self.labels:
            return F.one_hot(torch.tensor(take_turns(self.labels, indices)), count).bool()
        chosen = self.blend or set(range(count)) - set(self.avoid)
        return torch.tensor([label in chosen for label in range(count)]).expand(len(indices), -1)


@dataclass(frozen=True)
class NumberTarget(Target):
    """Values of a numeric attribute, which take turns."""

    values: Sequence[float]
    range: Range

    def standardised(self, indices: Sequence[int], device: torch.device) -> Tensor:
        """Each image's value, in deviations from the data's mean."""
        with torch.inference_mode(False):
            values = torch.tensor(take_turns(self.values, indices), dtype=torch.float64)
            return onto((values - self.range.mean).float() / self.range.deviation, device)

    def verdict(self, outputs: Tensor, indices: Sequence[int]) -> Verdict:
        predicted = outputs[:, self.outputs.start]
        miss = (predicted - self.standardised(indices, predicted.device)).abs()
        return Verdict(
            reading=predicted.double() * self.range.deviation + self.range.mean,
            probability=(_ODDS_FOR_EACH_DEVIATION * (NUMBER_TOLERANCE - miss)).sigmoid(),
            met=miss <= NUMBER_TOLERANCE,
            need=(miss / _FULLY_GUIDED_MISS).clamp(max=1),
        )

    def anomaly_scores(self, evidence: Tensor, indices: Sequence[int]) -> Tensor:
        """An image's number is the soft maximum over its patches, so those above the target are its cause."""
        excess = evidence[:, self.outputs.start] - self.standardised(indices, evidence.device)[:, None, None]
        return (_SOUND_PATCH + _SCORE_FOR_EACH_DEVIATION * excess)[:, None]

    def falls_short(self, outputs: Tensor, indices: Sequence[int]) -> Tensor:
        """Whether each image's number is clearly below its target."""
        wanted = self.standardised(indices, outputs.device)
        return outputs[:, self.outputs.start] < wanted - NUMBER_TOLERANCE
