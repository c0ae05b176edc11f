"""An image as the means of its square blocks, plus the detail inside them. The two are orthogonal."""

import torch.nn.functional as F
from torch import Tensor


def repeated(small: Tensor, factor: int) -> Tensor:
    return F.interpolate(small, scale_factor=factor, mode="nearest")


def detail_of(images: Tensor, factor: int) -> Tensor:
    return images - repeated(F.avg_pool2d(images, factor), factor)
