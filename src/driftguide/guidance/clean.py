"""Guiding with something that has never seen noise. It looks at the denoiser's prediction of x_0."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.guidance.guides import Goal
from driftguide.support.digests import network_digest
from driftguide.support.errors import InputError


@dataclass(frozen=True)
class CleanGuide:
    """A guide that scores the predicted clean data: log p(y | x_t) ≈ score(x̂_0(x_t)) (Chung et al. 2023).

    `score` takes clean data and gives one differentiable number per sample.
    """

    score: Callable[[Tensor], Tensor]
    through_denoiser: bool = True
    """Whether the gradient passes through the denoiser. If not, ∂x̂_0/∂x_t is α, as for N(0, I) data."""


@dataclass(frozen=True)
class CleanClassifier:
    """An ordinary classifier: `network` takes NCHW images in [−1, 1], and gives a logit for each class."""

    network: Callable[[Tensor], Tensor]
    classes: Sequence[str]
    name: str = "own classifier"
    multi_label: bool = field(default=False, kw_only=True)
    """Each class is present or absent on its own, as a lone class always is."""

    @property
    def uses_sigmoid(self) -> bool:
        return self.multi_label or len(self.classes) == 1

    def __call__(self, x0: Tensor) -> Tensor:
        logits = self.network(x0)
        if isinstance(logits, Tensor) and logits.ndim == len(self.classes) == 1:
            logits = logits[:, None]
        if not isinstance(logits, Tensor) or logits.shape != (len(x0), len(self.classes)):
            found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(
                f"A classifier of {len(self.classes)} classes must give logits of the shape "
                f"({len(x0)}, {len(self.classes)}), and this one gave {found}."
            )
        return logits.float() if logits.dtype == torch.bfloat16 else logits

    def score(self, x0: Tensor, goal: Goal) -> Tensor:
        """The log-probability of the goal, for each image."""
        return goal.by_sigmoid(self(x0)) if self.uses_sigmoid else goal(self(x0))

    def pooled(self, logits: Tensor, chosen: list[int]) -> Tensor:
        """The log-probability of each chosen class, and last of being none of them. They add up to 1."""
        if not self.uses_sigmoid:
            shares = logits.log_softmax(1)
            rest = sorted(set(range(len(self.classes))) - set(chosen))
            return torch.cat([shares[:, chosen], shares[:, rest].logsumexp(1, keepdim=True)], 1)
        present = F.logsigmoid(logits[:, chosen])
        absent = F.logsigmoid(-logits[:, chosen])
        # p(some) = Σ p(a class, and none before it). Unlike 1 − p(none), that keeps its digits near 0.
        some = (present + F.pad(absent.cumsum(1)[:, :-1], (1, 0))).logsumexp(1, keepdim=True)
        return torch.cat([some + present.log_softmax(1), absent.sum(1, keepdim=True)], 1)

    @property
    def digest(self) -> str | None:
        return network_digest(self.network) if isinstance(self.network, nn.Module) else None

    def prepare(self, device: torch.device) -> None:
        """Move the network and put it in eval mode, as batch norm would tie each image to its batch."""
        if isinstance(self.network, nn.Module):
            self.network.to(device).eval()
