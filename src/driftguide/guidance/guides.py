"""A guide scores noisy samples. Sampling climbs the gradient of that score."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.diffusion.schedule import Level, broadcast

Guide = Callable[[Tensor, Level], Tensor]
"""(x_t, level) -> one differentiable log-probability per sample."""
Classifier = Callable[[Tensor, Level], Tensor]
"""(x_t, level) -> logits with the shape (batch, classes)."""
# A multistep solver extrapolates each correction, so a full Newton step would overshoot.
_DAMPING = 2


@dataclass(frozen=True)
class Goal:
    """A score of logits: log p(y) + Σ w·log p(blended) + log(1 − Σ p(avoided))."""

    labels: int | Sequence[int] | None = None
    """One label for all samples, or one for each."""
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
        """The score for classes that are each present or absent on their own. Avoiding adds Σ log(1 − p)."""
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
        """The labels and the avoided classes on a device. They are copied once, as a copy waits for a GPU."""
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
    """The mean and the variance of the Gaussian that a network predicts for a number."""
    return outputs[:, 0], outputs[:, 1].clamp(-12, 4).exp()


def number_score(outputs: Tensor, wanted: Tensor, x: Tensor, level: Level, scale: float) -> Tensor:
    """log p(y | x_t), up to a constant, from a Gaussian prediction N(m, v) of a number y of variance 1.

    Multiplying it by a large scale would overshoot. So the scale divides only the part of v that is left on
    clean data, and not the part that the noise causes, σ²·|∇m|² / (1 − v). The variance gets no gradient, or
    guidance could make a miss more likely by making the sample vague.
    """
    mean, variance = mean_and_variance(outputs)
    variance = variance.detach()
    from_noise = torch.zeros_like(variance)
    if x.requires_grad:
        (slope,) = torch.autograd.grad(mean.sum(), x, retain_graph=True)
        # The same value and gradient, with no second pass back through the network.
        mean = mean.detach() + (slope * (x - x.detach())).flatten(1).sum(1)
        spread = (broadcast(level.sigma, slope) * slope).square().flatten(1).sum(1)
        from_noise = (_DAMPING * spread / (1 - variance).clamp(min=1e-3)).minimum(variance)
    return -(mean - wanted).square() / (2 * from_noise.lerp(variance, 1 / scale))
