"""The short run of gradient descent by which each small network of a locator learns."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from driftguide.support.console import progress_bar

_WARM_UP_STEPS = 20


def descend(title: str, network: nn.Module, loss: Callable[[], Tensor], steps: int, rate: float) -> None:
    """Minimise the loss of random batches, with a rate that falls to 0, and leave the network frozen."""
    network.train().requires_grad_(True)
    optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=0.1, fused=True)
    with progress_bar(title, steps) as advance:
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / _WARM_UP_STEPS, 1 - step / steps)
            loss().backward()
            optimiser.step()
            optimiser.zero_grad()
            advance(1)
    network.eval().requires_grad_(False)
