"""The level at which a locator's maps are cut into masks. It is chosen on held-out images' pixel logits."""

from collections.abc import Iterable
from statistics import median

import torch
from torch import Tensor

_LEVELS = torch.arange(-12, 12, 0.25)
# A defect's edge lies about this far up from the surface around it to its peak.
_EDGE = 0.6
_SOUND_QUANTILE = 0.95


def mask_level(
    painted: Iterable[tuple[Tensor, Tensor]], defective: Iterable[Tensor], sound: Iterable[Tensor]
) -> float:
    """The level that outlines painted defects best, or a lower one, as real defects may be far fainter.

    With no real defect, whatever few sound images reach is marked.
    """
    edges = [float(logits.median().lerp(logits.max(), _EDGE)) for logits in defective]
    if edges:
        highest = median(edges)
    else:
        highest = float(torch.stack([logits.max() for logits in sound]).quantile(_SOUND_QUANTILE))
    return round(min(_best_for_dice(painted), highest), 2)


def _best_for_dice(painted: Iterable[tuple[Tensor, Tensor]]) -> float:
    dice = torch.zeros(len(_LEVELS))
    for logits, mask in painted:
        dice += 2 * _above(logits[mask]) / (_above(logits) + mask.sum())
    return float(_LEVELS[dice.argmax()])


def _above(logits: Tensor) -> Tensor:
    """How many of the logits are above each of the levels."""
    passed = torch.bucketize(logits.flatten(), _LEVELS).bincount(minlength=len(_LEVELS) + 1)
    return passed.flip(0).cumsum(0).flip(0)[1:]
