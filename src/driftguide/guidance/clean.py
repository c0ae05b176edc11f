"""Guiding with something that has never seen noise. It looks at the denoiser's prediction of x_0."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from driftguide.support.errors import InputError
from driftguide.support.tensors import digest


@dataclass(frozen=True)
class CleanGuide:
    """log p(y | x_t) ≈ score(x̂_0(x_t)) (Chung et al. 2023).

    `score` takes clean data and gives one differentiable number per sample.
    """

    score: Callable[[Tensor], Tensor]
    through_denoiser: bool = True
    """False takes ∂x̂_0/∂x_t to be α, as it is for N(0, I) data, and saves the denoiser's backward pass."""


@dataclass(frozen=True)
class CleanClassifier:
    """An ordinary classifier: `network` takes NCHW images in [−1, 1], and gives a logit for each class."""

    network: Callable[[Tensor], Tensor]
    classes: Sequence[str]
    name: str = "own classifier"

    def __call__(self, x0: Tensor) -> Tensor:
        logits = self.network(x0)
        if not isinstance(logits, Tensor) or logits.shape != (len(x0), len(self.classes)):
            found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(
                f"A classifier of {len(self.classes)} classes must give logits of the shape "
                f"({len(x0)}, {len(self.classes)}), and this one gave {found}."
            )
        return logits

    @cached_property
    def digest(self) -> str | None:
        return digest(self.network.state_dict()) if isinstance(self.network, nn.Module) else None

    def prepare(self, device: torch.device) -> None:
        """In training mode, batch norm would tie each image to its batch, and would change its statistics."""
        if isinstance(self.network, nn.Module):
            self.network.to(device).eval()
