"""A guide scores noisy samples. Sampling climbs the gradient of that score."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.diffusion.schedule import Level

Guide = Callable[[Tensor, Level], Tensor]
"""(x_t, level) -> one differentiable log-probability per sample."""
Classifier = Callable[[Tensor, Level], Tensor]
"""(x_t, level) -> logits with the shape (batch, classes)."""
_MOST_SHARPENING = 4


@dataclass(frozen=True)
class Goal:
    """What is asked of a classifier: logits -> log p(y) + Σ w·log p(blended) + log(1 − Σ p(avoided))."""

    labels: int | Sequence[int] | None = None
    """One for all samples, or one for each."""
    blend: Mapping[int, float] = field(default_factory=dict)
    avoid: Sequence[int] = ()
    _moved: dict[torch.device, tuple[Tensor, Tensor]] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, logits: Tensor) -> Tensor:
        log_shares = logits.log_softmax(1)
        terms = self._wanted(log_shares)
        if self.avoid:
            terms.append(log_shares.index_fill(1, self._on(logits.device)[1], -math.inf).logsumexp(1))
        return sum(terms[1:], terms[0])

    def by_sigmoid(self, logits: Tensor) -> Tensor:
        """For classes that are each present or absent on their own. Avoiding adds Σ log(1 − p)."""
        terms = self._wanted(F.logsigmoid(logits))
        terms += [F.logsigmoid(-logits[:, label]) for label in self.avoid]
        return sum(terms[1:], terms[0])

    def _wanted(self, log_probabilities: Tensor) -> list[Tensor]:
        terms = [weight * log_probabilities[:, label] for label, weight in self.blend.items()]
        if self.labels is not None:
            wanted = self._on(log_probabilities.device)[0].expand(len(log_probabilities))
            terms.append(log_probabilities.gather(1, wanted[:, None])[:, 0])
        return terms

    def _on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Copied once, as every copy to a GPU waits for its queued work."""
        if device not in self._moved:
            with torch.inference_mode(False):
                wanted = torch.tensor(() if self.labels is None else self.labels)
                self._moved[device] = wanted.to(device), torch.tensor(self.avoid).to(device)
        return self._moved[device]


def class_guide(
    classifier: Classifier,
    labels: int | Sequence[int] | None = None,
    *,
    blend: Mapping[int, float] | None = None,
    avoid: Sequence[int] = (),
) -> Guide:
    """log p(y | x_t), for one label or for one per sample. See `Goal` for the rest."""
    goal = Goal(labels, blend or {}, avoid)
    return lambda x, level: goal(classifier(x, level))


def mean_and_variance(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Of the Gaussian that a network predicts for a number."""
    return outputs[:, 0], outputs[:, 1].clamp(-12, 4).exp()


def number_score(outputs: Tensor, wanted: Tensor, scale: float, clean_error: float) -> Tensor:
    """log p(y | x_t) for a Gaussian prediction of y, up to a constant.

    Multiplying it by a large scale would overshoot. Raising p(y | x_0) to that power instead shrinks only the
    part of the variance that is left on clean data. The variance gets no gradient, or guidance could make a
    miss more likely by making the sample vague.
    """
    mean, variance = mean_and_variance(outputs)
    variance = variance.detach()
    sharpened = (variance - (1 - 1 / scale) * clean_error**2).maximum(variance / _MOST_SHARPENING)
    return -(mean - wanted).square() / (2 * sharpened)
