"""Choosing the sound patches that a locator remembers (Roth et al. 2022)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.networks.locator import bank_keys

_CANDIDATES_FOR_EACH = 16
_SKETCH = 64
_AT_ONCE = 32


def coreset(grids: Sequence[Tensor], size: int) -> Tensor:
    """The keys of that many patches. A patch is the likelier chosen, the farther it is from those so far."""
    keys = torch.cat([bank_keys(grid).flatten(0, 1).cpu() for grid in grids])
    keys = keys[torch.randperm(len(keys))[: _CANDIDATES_FOR_EACH * size]].float()
    if len(keys) <= size:
        return keys[torch.arange(size) % len(keys)]
    sketches = F.normalize(keys @ torch.randn(keys.shape[1], _SKETCH))
    distances = torch.ones(len(keys))
    chosen = []
    for _ in range(0, size, _AT_ONCE):
        chosen.append(torch.multinomial(distances.clamp(min=1e-4) ** 4, _AT_ONCE))
        distances = distances.minimum(1 - (sketches @ sketches[chosen[-1]].T).amax(1))
    return keys[torch.cat(chosen)[:size]]
