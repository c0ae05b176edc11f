"""New defects in sound images, at known places: real ones that are moved there, and then drawn anew."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.generation.changes import filled, widened
from driftguide.model import Model
from driftguide.support.console import muted

_MARGIN = 4
_JITTER = 0.15
# Stronger noise wipes out a thin crack, and guidance does not bring it back.
_STRENGTH = 0.004
_STEPS = 3


@dataclass(frozen=True)
class Defect:
    """A C×H×W image in [−1, 1], and the H×W mask of its defect."""

    planes: Tensor
    mask: Tensor

    def pasted_on(self, host: Tensor, rng: np.random.Generator) -> "Defect":
        """The defect in the host's light, at about the same place, so that one on an edge stays there."""
        planes, mask = (
            (self.planes.flip(2), self.mask.flip(1)) if rng.random() < 0.5 else (self.planes, self.mask)
        )
        opacity = widened(mask[None, None], _MARGIN)[0]
        contrast = planes - filled(planes, opacity > 0)
        layers = torch.cat([contrast, opacity, mask[None]])
        for axis, span in enumerate(_box(opacity[0] > 0), 1):
            layers = _moved(layers, axis, span, host.shape[axis], rng)
        contrast, opacity, mask = layers[:-2], layers[-2:-1], layers[-1] > 0
        # An opacity that covers the whole host leaves nothing to take its light from.
        light = host if opacity.all() else filled(host, opacity > 0)
        return Defect(host.lerp(light + contrast, opacity).clamp(-1, 1), mask)

    def redrawn(self, model: Model, label: str | None, guidance: float, seed: int) -> "Defect":
        """The defect noised and painted again under guidance, which varies it and hides its seam."""
        painted = widened(self.mask[None, None], _MARGIN)[0, 0] > 0
        reach = model.image.height // 4
        rows, columns = (slice(max(0, span.start - reach), span.stop + reach) for span in _box(painted))
        with muted():
            edits = model.edit(
                self.planes[:, rows, columns],
                label,
                mask=painted[rows, columns],
                strength=_STRENGTH,
                steps=_STEPS,
                guidance=guidance if label else None,
                seed=seed,
            )
        planes = self.planes.clone()
        planes[:, rows, columns] = edits.images[0]
        return Defect(planes, self.mask)


def _box(mask: Tensor) -> list[slice]:
    places = mask.nonzero()
    return [slice(int(low), int(high) + 1) for low, high in zip(places.amin(0), places.amax(0), strict=True)]


def _moved(layers: Tensor, axis: int, span: slice, length: int, rng: np.random.Generator) -> Tensor:
    """The `span` of one axis, on an empty axis of another length. One that does not fit is squeezed."""
    piece = layers.narrow(axis, span.start, span.stop - span.start).movedim(axis, -1)
    room = layers.shape[axis] - piece.shape[-1]
    size = min(length, piece.shape[-1])
    share = span.start / room if room else 0.5
    if 0 < share < 1:
        share = float(np.clip(share + rng.normal(0, _JITTER), 0, 1))
    start = round(share * (length - size))
    return F.pad(F.adaptive_avg_pool1d(piece, size), (start, length - size - start)).movedim(-1, axis)
