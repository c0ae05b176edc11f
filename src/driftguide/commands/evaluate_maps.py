"""`evaluate_maps`: how well the maps of `locate` or `edit` find the true defects."""

from driftguide import options
from driftguide.evaluation.maps import score_maps
from driftguide.generation.masks import painted
from driftguide.results import MapScores
from driftguide.support.files import user_path


def evaluate_maps(edits: options.Source, masks: options.Source, *, out: options.Report = None) -> MapScores:
    """Pixel AUROC, Dice and mean AP of a folder's maps. An image without a mask has no defect.

    A mask has its image's stem, which may end in `_mask` or `_gt`.
    """
    return score_maps(user_path(edits), user_path(masks), lambda path: painted(path)[0].numpy(), out)
