"""Which samples copy a training image.

A plain image lies close to many others, so a distance alone says little. A copy lies far closer to one
training image than to the rest. Real images that the model never saw show how far that goes by chance.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.evaluation.crops import cut, random_crops
from driftguide.evaluation.nearest import Nearest, TrainingIndex
from driftguide.evaluation.nearest_crops import CropIndex
from driftguide.plots.grid import png_bytes
from driftguide.plots.sheet import sheet
from driftguide.results import CopyCheck, Json
from driftguide.support.files import write_bytes, write_json

FILES = ("nearest.png", "nearest.json")
_SHEET_ROWS = 20
_SHEET_SIDE = 192
NEIGHBOURS = 5
_REAL_IMAGES = 500
# The threshold is `_MARGIN` times the ratio below which the share `_RARE` of real images falls.
_RARE = 0.01
_MARGIN = 0.75
# The bounds of the threshold. Duplicates among the real images would otherwise pull it down to 0.
_THRESHOLDS = (0.2, 0.5)


class Copies(NamedTuple):
    samples: ImageSet
    training: ImageSet
    nearest: Nearest
    check: CopyCheck

    @property
    def found(self) -> Tensor:
        """For each sample, whether it is a copy."""
        return self.nearest.ratios < self.check["threshold"]

    def summary(self) -> Json:
        least = self.nearest.distances[:, 0]
        return {
            "nearest_distance": {"least": float(least.min()), "median": float(least.median())},
            "copies": int(self.found.sum()),
            "copy_check": self.check,
        }

    def write(self, folder: Path, draw: Callable[[Tensor], Image.Image]) -> None:
        """Write a sheet and a list of the nearest training images: copies first, and then by distance."""
        distances, indices, corners, _ = self.nearest
        ratios = self.nearest.ratios.tolist()
        found = self.found.tolist()
        order = sorted(range(len(found)), key=lambda row: (not found[row], float(distances[row, 0])))
        rows = []
        for row in order[:_SHEET_ROWS]:
            label = f"{self.samples.name(row)[-18:]}  {distances[row, 0]:.1%}{'  copy' if found[row] else ''}"
            neighbours = [_cell(draw(self._neighbour(row, rank))) for rank in range(indices.shape[1])]
            rows.append((label, [_cell(draw(self.samples[row][0])), *neighbours]))
        pairs = [
            {
                "sample": self.samples.name(row),
                "copy": found[row],
                "ratio": round(ratios[row], 3),
                "nearest": [self.training.name(index) for index in indices[row].tolist()],
                "distances": [round(distance, 4) for distance in distances[row].tolist()],
                **({} if corners is None else {"corners": corners[row].tolist()}),
            }
            for row in order
        ]
        sheet_name, list_name = FILES
        write_bytes(folder / sheet_name, png_bytes(sheet(rows, ["sample", "nearest real"])))
        write_json(folder / list_name, pairs)

    def _neighbour(self, row: int, rank: int) -> Tensor:
        index = int(self.nearest.indices[row, rank])
        if self.nearest.corners is None:
            return self.training[index][0]
        top, left = self.nearest.corners[row, rank].tolist()
        return cut(self.training.whole(index), top, left, self.training.format.shape[1:])


def find_copies(samples: ImageSet, training: ImageSet, held_out: ImageSet | None) -> Copies:
    """Search `training` for the samples, with a threshold that is set on the `held_out` images.

    With none of those, some training images stand in, each compared with all but itself.
    """
    real = (held_out or training).at_random(_REAL_IMAGES, 0)
    return _searched(samples, TrainingIndex(training.as_format(samples.format)), real, 0 if held_out else 1)


def find_copied_crops(samples: ImageSet, training: ImageSet, held_out: ImageSet | None) -> Copies:
    """The same for samples that are crops, which are sought at every place in the whole images."""
    real = random_crops((held_out or training).at_random(_REAL_IMAGES, 0), samples.format, _REAL_IMAGES)
    index = CropIndex(training.as_format(samples.format))
    return _searched(samples, index, real.at_random(_REAL_IMAGES, 0), 0 if held_out else 1)


def _searched(
    samples: ImageSet, index: TrainingIndex | CropIndex, stand_ins: ImageSet, skipped: int
) -> Copies:
    """The threshold is set on real `stand_ins`, without the `skipped` neighbours that they themselves are."""
    real = index.nearest(stand_ins, NEIGHBOURS + skipped).without_first(skipped).ratios
    threshold = round(float((_MARGIN * real.quantile(_RARE)).clamp(*_THRESHOLDS)), 3)
    check: CopyCheck = {
        "threshold": threshold,
        "real_images": len(real),
        "real_copies": int((real < threshold).sum()),
    }
    return Copies(samples, index.training, index.nearest(samples, NEIGHBOURS), check)


def _cell(cell: Image.Image) -> Image.Image:
    cell.thumbnail((_SHEET_SIDE, _SHEET_SIDE))
    return cell
