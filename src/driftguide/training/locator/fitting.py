"""Fitting a locator's networks to images, and calibrating it on those that each fold held out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from driftguide.acceleration.choice import autocast_like
from driftguide.evaluation.segmentation import rank_auroc
from driftguide.locating.calibration import Calibration
from driftguide.networks.locator import Evidence, LocatorNetwork
from driftguide.networks.patch_head import PatchHead
from driftguide.support.console import progress_bar
from driftguide.training.locator.bank import coreset
from driftguide.training.locator.descent import descend
from driftguide.training.locator.folds import folds_of
from driftguide.training.locator.head_loss import Example, HeadLoss
from driftguide.training.locator.mask_level import mask_level
from driftguide.training.locator.outline_loss import OutlineLoss
from driftguide.training.locator.painting import Marked, Painter

_PAINTED_IMAGES = 500
_PAINTED_PATCHES = 300_000
_HEAD_STEPS = 500
_OUTLINER_STEPS = 2000
_LEAST_STEPS = 2
_IMAGES_FOR_THE_SCALE = 16
_IMAGES_FOR_THE_LEVEL = 60


@dataclass
class Fitting:
    """Fits `network` in place, to images as `as_seen` gives them. `effort` is a share of the usual work."""

    network: LocatorNetwork
    sound_images: Sequence[Tensor]
    defective_images: Sequence[Tensor]
    painter: Painter
    effort: float

    def fit(self) -> tuple[Calibration, float | None]:
        """The calibration, and the AUROC of held-out images if some are defective."""
        self._standardise()
        sound = self._examples("Reading sound images", self.sound_images)
        defective = self._examples("Reading defective images", self.defective_images)
        painted, marks = self._painted(sound)
        self._fit_folds(sound, defective, painted)
        outliner = self.network.outliner
        loss = OutlineLoss(outliner, self.sound_images, self.painter, self._device)
        descend("Learning outlines", outliner, loss, self._steps(_OUTLINER_STEPS), 6e-3)

        of_sound, of_defective = (list(map(self._held_out, examples)) for examples in (sound, defective))
        calibration = Calibration.fit(of_sound, of_defective)
        maps = partial(self._pixel_logits, calibration)
        of_painted = maps(painted, [marked.image for marked in marks])
        level = mask_level(
            zip(of_painted, (marked.mask for marked in marks), strict=False),
            maps(defective, self.defective_images),
            maps(sound, self.sound_images),
        )
        scores = list(map(calibration.score, of_defective))
        auroc = round(rank_auroc(calibration.sound_scores, scores), 4) if scores else None
        return calibration.model_copy(update={"mask_level": level}), auroc

    @property
    def _device(self) -> torch.device:
        return self.network.mean.device

    def _steps(self, usual: int) -> int:
        return max(_LEAST_STEPS, round(usual * self.effort))

    def _grid(self, image: Tensor) -> Tensor:
        """An image's features, in 16 bits to save memory."""
        return self.network.grid(image.to(self._device)).bfloat16()

    def _standardise(self) -> None:
        few = self.sound_images[:: math.ceil(len(self.sound_images) / _IMAGES_FOR_THE_SCALE)]
        patches = torch.cat([self._grid(image).flatten(0, 1).float() for image in few])
        self.network.mean = patches.mean(0)
        self.network.deviation = patches.std(0).clamp(min=0.01)

    def _examples(self, title: str, images: Sequence[Tensor]) -> list[Example]:
        grids = []
        with progress_bar(title, len(images)) as advance:
            for image in images:
                grids.append(self._grid(image))
                advance(1)
        return list(map(Example, grids, folds_of(grids)))

    def _painted(self, sound: Sequence[Example]) -> tuple[list[Example], list[Marked]]:
        """Sound images with painted defects, each in the fold of the image that it was made from."""
        patches = np.mean([example.grid[..., 0, 0].numel() for example in sound])
        count = self._steps(min(_PAINTED_IMAGES, round(_PAINTED_PATCHES / patches)))
        examples = []
        marks = []
        with progress_bar("Painting defects", count) as advance:
            for index, donor in self.painter.rng.integers(len(sound), size=(count, 2)):
                marked = self.painter.painted(self.sound_images[index], self.sound_images[donor])
                if marked.mask.any():
                    examples.append(Example.of_mask(self._grid(marked.image), sound[index].fold, marked.mask))
                    marks.append(marked)
                advance(1)
        return examples, marks

    def _fit_folds(
        self, sound: Sequence[Example], defective: Sequence[Example], painted: Sequence[Example]
    ) -> None:
        network = self.network
        for fold, head in enumerate(network.heads):
            assert isinstance(head, PatchHead)
            network.bank[fold] = coreset([one.grid for one in sound if one.fold == fold], network.config.bank)
            loss = HeadLoss(head, sound, defective, painted, self.painter.rng, network.bank.dtype)
            title = f"Learning defects, {fold + 1} of {len(network.heads)}"
            loss.without(fold).minimise(title, self._steps(_HEAD_STEPS))

    def _held_out(self, example: Example) -> Evidence:
        return self.network.evidence(example.grid.to(self.network.bank.dtype), example.fold)

    def _pixel_logits(
        self, calibration: Calibration, examples: Sequence[Example], images: Sequence[Tensor]
    ) -> Iterator[Tensor]:
        """The held-out maps of the first few images."""
        for example, image in zip(examples[:_IMAGES_FOR_THE_LEVEL], images, strict=False):
            with autocast_like("auto", self._device):
                outline = self.network.outliner(image[None].to(self._device))[0]
            yield calibration.pixel_logits(self._held_out(example), outline).cpu()
