"""Where an image speaks against its targets, by the evidence of a classifier of patches."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.aims.targets import Target
from driftguide.diffusion.schedule import Level
from driftguide.networks.patch_classifier import STRIDE, PatchClassifier

_EROSION = 0.5
_COARSE_HANDICAP = 2
# Scores are log-odds. A place is wholly painted anew at the first, and is a clear anomaly at the second.
_PAINTED = -1.0
_CLEAR = 2.0
_STEEPNESS = 3.0
# In an image that misses its targets, this share of the places is always painted.
_WORST_SHARE = 0.02
# So many pixels around a clear anomaly may belong to it.
_REACH = 24


@torch.no_grad()
def anomaly_map(
    network: PatchClassifier, images: Tensor, level: Level, targets: Sequence[Target], indices: Sequence[int]
) -> Tensor:
    """N×1×H×W: each pixel's highest anomaly score, over the targets and over the network's reductions."""
    evidence = network.evidence(images, level)
    height, width = images.shape[2:]
    maps = []
    for target in targets:
        explained = images.new_zeros(len(images), 1, 1, 1)
        for patches, shrink in zip(evidence, network.config.shrinks, strict=True):
            scores = target.anomaly_scores(patches, indices)
            # Every patch that touches an anomaly scores high, so the outermost ones are eroded.
            scores = scores.lerp(-F.max_pool2d(-scores, 3, 1, 1), _EROSION)
            enlarged = F.interpolate(scores - explained, scale_factor=STRIDE * shrink, mode="bilinear")
            maps.append(enlarged[..., :height, :width])
            # A coarser view counts only for what the finer one has not explained.
            explained = explained + _COARSE_HANDICAP + scores.amax((2, 3), keepdim=True).clamp(min=0)
    return torch.stack(maps).amax(0)


def near_an_anomaly(scores: Tensor) -> Tensor:
    """A weight that falls from 1 to 0 away from clear anomalies. It is 1 everywhere if there are none.

    Far from a clear anomaly, a faint score is that of a trait which only goes with the class, such as a make.
    """
    has_clear = ((scores.amax((2, 3), keepdim=True) - _CLEAR) / _CLEAR).clamp(0, 1)
    for reach in ((_REACH, 0), (0, _REACH)):
        scores = F.max_pool2d(scores, [2 * side + 1 for side in reach], 1, reach)
    return 1 - has_clear * (_STEEPNESS * (_CLEAR - scores)).sigmoid()


def repair_mask(scores: Tensor, probabilities: Tensor) -> Tensor:
    """A soft mask of the pixels to paint anew. Each image meets its targets with its probability."""
    scores = scores - _PAINTED
    odds_against = -probabilities.logit(1e-6).to(scores).view(-1, 1, 1, 1)
    count = max(1, round(_WORST_SHARE * scores[0].numel()))
    worst = scores.flatten(1).topk(count).values[:, -1].view(-1, 1, 1, 1)
    raised = odds_against.clamp(0, _STEEPNESS) + _STEEPNESS * (scores - worst)
    raised = raised.minimum(odds_against + _STEEPNESS)
    odds = torch.where(odds_against > 0, scores.maximum(raised), scores + 2 * odds_against)
    return (2 * odds.sigmoid()).clamp(max=1)
