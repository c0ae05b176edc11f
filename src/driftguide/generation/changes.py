"""What an edit changed, brought back to the size of its input."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.generation.damage import blurred
from driftguide.generation.originals import resized
from driftguide.support.names import fold, folder_name

# Where the state moves by more than this, the input's fine detail belongs to what was there before.
_NEW_CONTENT = 0.25
_MAP_BLUR = 1.0


def mask_at(mask: Tensor, images: Tensor) -> Tensor:
    """A mask at the images' size. A pixel is painted if any part of it is, so that no thin stroke is lost."""
    return F.adaptive_max_pool2d(mask.float(), (images.shape[2], images.shape[3])).bool().to(images.device)


def at_full_size(original: Tensor, seen: Tensor, edited: Tensor, mask: Tensor | None) -> Tensor:
    """The change from `seen` to `edited`, at the original's size. Where it is slight, fine detail stays."""
    if seen.shape == original.shape and (mask is not None or torch.equal(seen, original)):
        return edited if mask is None else edited.where(mask, original)
    size = original.shape[1:]
    coarse = resized(edited, size)
    if mask is not None:
        return coarse.where(mask, original)
    moved = blurred((edited - seen).square().mean(0, keepdim=True)[None], 1.0)[0]
    kept = resized((-moved / _NEW_CONTENT**2).exp(), size).clamp(0, 1)
    return coarse + kept * (original - resized(seen, size))


def change_map(original: Tensor, result: Tensor, mask: Tensor | None) -> Tensor:
    """The size of the change at each pixel, as a share of the range. A slight blur hides pixel noise."""
    change = blurred((result - original)[None], _MAP_BLUR)[0].abs().mean(0) / 2
    return change if mask is None else change * mask.any(0)


def map_stems(names: Sequence[str]) -> list[str]:
    """A distinct file stem for each input's map. Stems that repeat get their folders' names, or a number."""
    paths = [PurePosixPath(re.sub(r"(\.\w+)?\[(\d+)\]$", r"-\2.png", name)) for name in names]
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
