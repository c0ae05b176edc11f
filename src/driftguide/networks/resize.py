"""Pillow's resize as two matrix products. torch's own has no backward pass on MPS when it antialiases."""

from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor


def resize(images: Tensor, size: tuple[int, int], resample: Image.Resampling) -> Tensor:
    down = _weights(images.shape[-2], size[0], resample, images.device)
    across = _weights(images.shape[-1], size[1], resample, images.device)
    return down.T @ images @ across


@lru_cache(maxsize=16)
def _weights(before: int, after: int, resample: Image.Resampling, device: torch.device) -> Tensor:
    """The matrix of a resize along one axis, found by resizing the identity matrix."""
    identity = Image.fromarray(np.eye(before, dtype=np.float32))
    with torch.inference_mode(False):
        return torch.tensor(np.array(identity.resize((after, before), resample)), device=device)
