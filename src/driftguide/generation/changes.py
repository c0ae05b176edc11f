"""What an edit changed, brought back to the size of its input."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.data.pixels import luma, resized
from driftguide.generation.damage import blurred
from driftguide.support.names import fold, folder_name

# Where the state moves by more than this, the input's fine detail belongs to what was there before.
_NEW_CONTENT = 0.25
_MAP_BLUR = 1.0
_FADE = 1.5


def mask_at(mask: Tensor, images: Tensor) -> Tensor:
    """A mask at the images' size. A pixel is painted if any part of it is, so that no thin stroke is lost."""
    return F.adaptive_max_pool2d(mask.float(), (images.shape[2], images.shape[3])).bool().to(images.device)


def at_full_size(original: Tensor, seen: Tensor, edited: Tensor, mask: Tensor | None) -> Tensor:
    """The change from `seen` to `edited`, at the original's size. Where it is slight, fine detail stays."""
    if len(original) > len(edited):
        gray = at_full_size(luma(original), seen, edited, mask)
        return in_colour(gray, original, mask)
    if len(original) < len(edited):
        seen, edited = luma(seen), luma(edited)
    if seen.shape == original.shape and (mask is not None or torch.equal(seen, original)):
        return edited if mask is None else edited.where(mask, original)
    size = original.shape[1:]
    coarse = resized(edited, size)
    if mask is not None:
        return coarse.where(mask, original)
    moved = blurred((edited - seen).square().mean(0, keepdim=True)[None], 1.0)[0]
    kept = resized((-moved / _NEW_CONTENT**2).exp(), size).clamp(0, 1)
    return coarse + kept * (original - resized(seen, size))


def in_colour(gray: Tensor, original: Tensor, mask: Tensor | None = None) -> Tensor:
    """A gray result in its input's colours. Those under a `mask` are replaced by the colours around it."""
    brightness = luma(original)
    if mask is not None:
        return (gray + filled(original - brightness, mask)).where(mask, original)
    size = gray.shape[1:]
    return resized(original, size) + (gray - resized(brightness, size))


def filled(values: Tensor, mask: Tensor) -> Tensor:
    """Values that are continued smoothly under the mask, from ever coarser means (Gortler et al. 1996)."""
    if not mask.any() or mask.shape[1:] == (1, 1):
        return values
    weights = F.avg_pool2d((~mask).float(), 2, ceil_mode=True)
    coarse = F.avg_pool2d(values * ~mask, 2, ceil_mode=True) / weights.clamp(min=1e-6)
    return resized(filled(coarse, weights == 0), values.shape[1:]).where(mask, values)


def widened(masks: Tensor, margin: int) -> Tensor:
    """N×1×H×W masks that reach that many pixels further, and fade out over the last few."""
    grown = masks.float()
    for reach in ((margin, 0), (0, margin)):
        grown = F.max_pool2d(grown, [2 * side + 1 for side in reach], 1, reach)
    return (2 * blurred(grown, _FADE) - 1).clamp(0, 1).maximum(masks.float())


def change_map(original: Tensor, result: Tensor, mask: Tensor | None) -> Tensor:
    """The size of the change at each pixel, as a share of the range. A slight blur hides pixel noise."""
    change = blurred((result - original)[None], _MAP_BLUR)[0].abs().mean(0) / 2
    return change if mask is None else change * mask.any(0)


def map_stems(names: Sequence[str]) -> list[str]:
    """A distinct file stem for each input's map. Stems that repeat get their folders' names, or a number."""
    paths = [PurePosixPath(re.sub(r"(\.\w+)?(\.gz)?\[(\d+)\]$", r"-\3.png", name)) for name in names]
    stems = [path.stem for path in paths]
    for longer in (
        ["-".join(path.with_suffix("").parts) for path in paths],
        [f"{path.stem}-{number}" for number, path in enumerate(paths)],
    ):
        counts = Counter(map(fold, stems))
        stems = [other if counts[fold(stem)] > 1 else stem for stem, other in zip(stems, longer, strict=True)]
    if len(set(map(fold, stems))) < len(stems):
        stems = [f"{stem}-{number}" for number, stem in enumerate(stems)]
    return list(map(folder_name, stems))
