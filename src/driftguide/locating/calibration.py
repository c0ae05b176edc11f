"""What a locator measured on held-out images: the scale of its scores, and where to cut them."""

import math
from collections.abc import Sequence
from typing import Annotated, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from torch import Tensor

from driftguide.networks.locator import Evidence
from driftguide.support.errors import InputError
from driftguide.support.records import Record

_PEAK_PATCHES = 3
_LEAST_DEVIATION = 1e-3
# The weights of the three peaks stay near equal ones until about this many defects speak against that.
_PRIOR = 10
_NOVELTY_WEIGHT = 0.6
_SIGN_SHARE = 0.2


def peaks(evidence: Evidence) -> Tensor:
    """The mean of the few highest patches, for each kind of evidence."""
    patches = torch.stack(evidence).flatten(1)
    return patches.topk(min(_PEAK_PATCHES, patches.shape[1])).values.mean(1).cpu()


class Calibration(Record):
    weights: tuple[float, float, float]
    offset: float
    """With the `weights` of the peaks, it gives held-out sound images scores of mean 0 and deviation 1."""
    sound_scores: Annotated[list[float], Field(min_length=1)]
    novelty_mean: float
    novelty_deviation: PositiveFloat
    mask_level: float = 0.0
    """The level of `pixel_logits` above which a pixel is part of a defect."""

    @classmethod
    def fit(cls, sound: Sequence[Evidence], defective: Sequence[Evidence]) -> Self:
        """The calibration for the evidence in held-out images."""
        of_sound = torch.stack(list(map(peaks, sound)))
        deviations = of_sound.std(0).clamp(min=_LEAST_DEVIATION)
        weights = 1 / deviations
        if defective:
            of_defective = torch.stack(list(map(peaks, defective)))
            weights = weights * _separating_weights(of_sound / deviations, of_defective / deviations)
        weights = weights / (of_sound @ weights).std().clamp(min=_LEAST_DEVIATION)
        scores = of_sound @ weights
        novelty = torch.cat([evidence.novelty.flatten() for evidence in sound])
        return cls(
            weights=tuple(weights.tolist()),
            offset=-float(scores.mean()),
            sound_scores=[round(score, 4) for score in sorted((scores - scores.mean()).tolist())],
            novelty_mean=float(novelty.mean()),
            novelty_deviation=max(_LEAST_DEVIATION, float(novelty.std())),
        )

    def score(self, evidence: Evidence) -> float:
        """How defective an image is, in deviations above the mean of sound ones."""
        return round(float(peaks(evidence) @ torch.tensor(self.weights)) + self.offset, 4)

    @property
    def lowest_false_alarms(self) -> float:
        return 1 / (len(self.sound_scores) + 1)

    def threshold(self, false_alarms: float) -> float:
        """The score that a new sound image exceeds with at most that probability (Vovk et al. 2005)."""
        count = len(self.sound_scores)
        rank = math.ceil(round((count + 1) * (1 - false_alarms), 9))
        if rank > count:
            raise InputError(
                f"The locator was calibrated on {count:,} sound images, which cannot vouch for fewer than "
                f"{self.lowest_false_alarms:.2%} of false alarms. Raise `false_alarms`, or train on more."
            )
        return sorted(self.sound_scores)[max(1, rank) - 1]

    def pixel_logits(self, evidence: Evidence, outline: Tensor) -> Tensor:
        """How defective each pixel is. The patches say where, and the outliner's logits which pixels."""
        novelty = (evidence.novelty - self.novelty_mean) / self.novelty_deviation
        patches = evidence.extent.lerp(evidence.sign, _SIGN_SHARE) + _NOVELTY_WEIGHT * novelty
        where = F.interpolate(patches[None, None], outline.shape, mode="bilinear")[0, 0]
        # The outliner is blind inside a wide defect, so it may raise a pixel and never lower one.
        return where + 2 * F.softplus(outline + 1)


def _separating_weights(sound: Tensor, defective: Tensor) -> Tensor:
    """The positive weights of a logistic regression in which both sets count alike."""
    centre = (sound.mean(0) + defective.mean(0)) / 2
    with torch.enable_grad():
        logarithms = torch.zeros(sound.shape[1], requires_grad=True)
        bias = torch.zeros((), requires_grad=True)
        optimiser = torch.optim.Adam([logarithms, bias], 0.05)
        for _ in range(200):
            of_sound, of_defective = ((one - centre) @ logarithms.exp() + bias for one in (sound, defective))
            misfit = F.softplus(of_sound).mean() + F.softplus(-of_defective).mean()
            optimiser.zero_grad()
            (misfit + _PRIOR / 2 * logarithms.var() / len(defective)).backward()
            optimiser.step()
    return logarithms.detach().exp()
