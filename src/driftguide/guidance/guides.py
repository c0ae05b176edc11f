"""A guide scores noisy samples. Sampling climbs the gradient of that score."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from driftguide.diffusion.schedule import Level

Guide = Callable[[Tensor, Level], Tensor]
"""(x_t, level) -> one differentiable log-probability per sample."""
Classifier = Callable[[Tensor, Level], Tensor]
"""(x_t, level) -> logits with the shape (batch, classes)."""


def class_guide(classifier: Classifier, labels: int | Sequence[int]) -> Guide:
    """log p(y | x_t), for one label or for one per sample."""

    def log_probability(x: Tensor, level: Level) -> Tensor:
        wanted = torch.tensor(labels, device=x.device).expand(len(x))
        return classifier(x, level).log_softmax(1).gather(1, wanted[:, None])[:, 0]

    return log_probability
