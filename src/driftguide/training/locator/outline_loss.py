"""The loss of the outliner, on defects that are painted on squares of sound images as it learns."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.acceleration.choice import autocast_like
from driftguide.data.crops import crop_indices
from driftguide.networks.layers import local_mean
from driftguide.networks.outliner import Outliner
from driftguide.training.locator.painting import Marked, Painter

_BATCH = 8
_SIDE = 128
_CROWD_CELL = 8
# A square often shows too little of a wide region to tell it from the light. Those are left to the heads.
_REGIONS = 0.25


@dataclass(frozen=True)
class OutlineLoss:
    outliner: Outliner
    sound: Sequence[Tensor]
    painter: Painter
    device: torch.device

    def __call__(self) -> Tensor:
        images, masks = zip(*(self._example() for _ in range(_BATCH)), strict=True)
        wanted = torch.stack(masks).float().to(self.device)
        with autocast_like("auto", self.device):
            logits = self.outliner(torch.stack(images).to(self.device))
        # A thin defect has few pixels, so each of them counts up to ten times.
        crowd = local_mean(wanted[:, None], _CROWD_CELL)[:, 0]
        return F.binary_cross_entropy_with_logits(logits, wanted, 1 + wanted * (1 / (crowd + 0.1) - 0.9))

    def _example(self) -> Marked:
        rng = self.painter.rng
        image, donor = (self.sound[at] for at in rng.integers(len(self.sound), size=2))
        side = min(_SIDE, max(self.sound[0].shape))
        rows, columns = (crop_indices(length, side, 1, rng)[0] for length in image.shape[1:])
        return self.painter.painted(image.index_select(1, rows).index_select(2, columns), donor, _REGIONS)
