"""A small network that says, from pretrained features, which patches of an image are defective."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_WIDTH = 64
_DILATIONS = (1, 3)
_DROPOUT = 0.5
_USUAL_LOGIT = -4


class PatchLogits(NamedTuple):
    """Two grids of logits, with one for each patch."""

    sign: Tensor
    """Whether the patch shows that its image is defective. For a large defect, often only its edge does."""
    extent: Tensor
    """Whether the patch lies in a defect. It also sees the patches around."""


class PatchHead(nn.Module):
    """Grids of rows × columns × features, of any sizes -> the logits of each."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.reduce = nn.Linear(features, _WIDTH)
        self.sign = nn.Linear(_WIDTH, 1)
        self.overall = nn.Linear(_WIDTH, _WIDTH)
        self.gather = nn.ModuleList(
            nn.Conv2d(_WIDTH, _WIDTH, 5, padding=2 * dilation, dilation=dilation, groups=_WIDTH)
            for dilation in _DILATIONS
        )
        self.mix = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in _DILATIONS)
        self.extent = nn.Linear(_WIDTH, 1)

    def forward(self, grids: Sequence[Tensor]) -> list[PatchLogits]:
        # All patches of a step lose the same features, which costs far less than a draw for each.
        kept = F.dropout(torch.ones_like(self.reduce.weight[0]), _DROPOUT, self.training)
        weight = (self.reduce.weight * kept).to(grids[0].dtype)
        return [self._logits(F.gelu(F.linear(grid, weight).float() + self.reduce.bias)) for grid in grids]

    def _logits(self, hidden: Tensor) -> PatchLogits:
        sign = self.sign(hidden)
        hidden = hidden[None] + self.overall(hidden.mean((0, 1)))
        for gather, mix in zip(self.gather, self.mix, strict=True):
            hidden = hidden + F.gelu(mix(gather(hidden.movedim(3, 1)).movedim(1, 3)))
        return PatchLogits(sign[..., 0] + _USUAL_LOGIT, self.extent(hidden)[0, ..., 0] + _USUAL_LOGIT)
