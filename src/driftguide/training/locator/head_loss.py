"""The loss of a head: from the labels of whole images, and from the masks of made-up defects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.networks.patch_head import PatchHead, PatchLogits
from driftguide.training.locator.descent import descend

T = TypeVar("T")
_EACH = 3
_RATE = 4e-3
# An image's logit is 0 once this many of its patches' logits are.
_PEAK = math.log(10)
_MARGIN = 2
_TOUCHED = 0.1
# With this many real defects, made-up ones count half as much towards the signs as with none.
_FEW_DEFECTS = 10


class Example(NamedTuple):
    grid: Tensor
    fold: int
    covered: Tensor | None = None
    """The share of each patch that a made-up defect covers."""

    @classmethod
    def of_mask(cls, grid: Tensor, fold: int, mask: Tensor) -> "Example":
        covered = F.adaptive_avg_pool2d(mask[None].float(), (grid.shape[0], grid.shape[1]))
        return cls(grid, fold, covered[0].to(grid.device))


@dataclass(frozen=True)
class HeadLoss:
    head: PatchHead
    sound: Sequence[Example]
    defective: Sequence[Example]
    made_up: Sequence[Example]
    rng: np.random.Generator
    dtype: torch.dtype

    def without(self, fold: int) -> Self:
        """The loss on the examples of the other folds."""
        sets = (self.sound, self.defective, self.made_up)
        sound, defective, made_up = ([one for one in examples if one.fold != fold] for examples in sets)
        return replace(self, sound=sound, defective=defective, made_up=made_up)

    def minimise(self, title: str, steps: int) -> None:
        descend(title, self.head, self, steps, _RATE)

    def __call__(self) -> Tensor:
        sound, defective, made_up = map(self._drawn, (self.sound, self.defective, self.made_up))
        logits = iter(
            self.head([example.grid.flatten(2).to(self.dtype) for example in sound + defective + made_up])
        )
        losses = [_sound_loss(next(logits)) for _ in sound]
        losses += [_defective_loss(next(logits)) for _ in defective]
        losses += [self._made_up_loss(next(logits), example) for example in made_up]
        return torch.stack(losses).sum()

    def _drawn(self, examples: Sequence[T]) -> list[T]:
        return [examples[at] for at in self.rng.integers(len(examples), size=_EACH)] if examples else []

    def _made_up_loss(self, logits: PatchLogits, example: Example) -> Tensor:
        assert example.covered is not None
        inside = example.covered > _TOUCHED
        outside = example.covered == 0
        # Small defects count nearly as much as large ones.
        missed = F.softplus(-logits.extent[inside]).sum() / (inside.sum() + 2 + 0.05 * inside.numel())
        false = F.softplus(logits.extent[outside] + _MARGIN).sum() / (outside.sum() + 1)
        sign_weight = _FEW_DEFECTS / (_FEW_DEFECTS + len(self.defective)) / 2
        return 4 * (missed + false) + sign_weight * F.softplus(-_pooled(logits.sign[~outside]))


def _pooled(logits: Tensor) -> Tensor:
    """An image's logit, as the soft maximum over its patches: one crack makes a part defective."""
    return logits.flatten().logsumexp(0) - _PEAK


def _sound_loss(logits: PatchLogits) -> Tensor:
    of_image = F.softplus(_pooled(logits.sign)) + F.softplus(_pooled(logits.extent)) / 2
    return of_image + F.softplus(torch.stack(logits) + _MARGIN).mean((1, 2)).sum()


def _defective_loss(logits: PatchLogits) -> Tensor:
    of_image = F.softplus(-_pooled(logits.sign)) + F.softplus(-_pooled(logits.extent)) / 2
    # One patch meets the image's loss, so a weak pull on the higher half finds the rest of a wide defect.
    # The lower half is taken for sound, or the whole image would light up.
    lower, higher = logits.extent.flatten().sort().values.tensor_split(2)
    flooded = F.softplus(lower + _MARGIN).mean()
    missed = F.softplus(-higher - _MARGIN).sum() / max(1, len(higher))
    return of_image + flooded + missed / 10
