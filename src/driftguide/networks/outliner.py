"""A small U-Net that says which pixels differ from the surface around them."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.networks.layers import local_mean

_WIDTHS = (16, 32, 48, 64, 64)
_MULTIPLE = 2 ** len(_WIDTHS)
_LIGHT_CELL = 16
_DARKEST = 0.05
_USUAL_LOGIT = -3


def _layer(inputs: int, outputs: int, stride: int = 1, side: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, side, stride, (side - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Outliner(nn.Module):
    """N×C×H×W values from 0 to 1 -> N×H×W logits."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        first = _WIDTHS[0]
        steps = list(pairwise(_WIDTHS))
        self.stem = nn.Sequential(_layer(2 * channels, first, stride=2, side=6), _layer(first, first))
        self.down = nn.ModuleList(
            nn.Sequential(_layer(fine, coarse, stride=2), _layer(coarse, coarse)) for fine, coarse in steps
        )
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in reversed(steps))
        self.up = nn.ModuleList(_layer(fine, fine) for fine, _ in reversed(steps))
        self.out = nn.Conv2d(first, 4, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        images = F.pad(images, (0, -width % _MULTIPLE, 0, -height % _MULTIPLE), mode="replicate")
        # In logarithms, a defect has the same contrast under any exposure.
        logarithms = (images + _DARKEST).log()
        contrast = logarithms - local_mean(logarithms, _LIGHT_CELL)
        inputs = torch.cat([4 * contrast, logarithms + 1], 1)
        hidden = self.stem(inputs.contiguous(memory_format=torch.channels_last))
        skips = []
        for down in self.down:
            skips.append(hidden)
            hidden = down(hidden)
        for narrow, up in zip(self.narrow, self.up, strict=True):
            hidden = up(F.interpolate(narrow(hidden), scale_factor=2) + skips.pop())
        return F.pixel_shuffle(self.out(hidden).float(), 2)[:, 0, :height, :width] + _USUAL_LOGIT
