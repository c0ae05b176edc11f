"""What every run of `augment` does, whichever way its samples are made."""

from abc import ABC, abstractmethod
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from driftguide.augmenting.folder import AugmentFolder
from driftguide.augmenting.request import AugmentRequest
from driftguide.augmenting.shortage import classes_to_fill, shortage
from driftguide.data.growing.copy import DataCopy, Place
from driftguide.data.growing.marks import mark
from driftguide.data.image_set import ImageSet
from driftguide.model import Model
from driftguide.options import ClassNames
from driftguide.results import Augmented, Worth
from driftguide.support.console import log
from driftguide.support.names import listing


class Delivered(NamedTuple):
    """Where the samples are in the copy, and how they were judged. See `Augmented`."""

    places: list[Place]
    worth: Worth
    learner: str
    scored_on: str
    scored: Counter[str | None]
    caveat: str | None
    masks: str | None = None


class Augmentation(ABC):
    """One checked run, with the `model` that the user gave, if any."""

    def __init__(
        self, data: ImageSet, classes: ClassNames, request: AugmentRequest, model: Model | None, out: Path
    ) -> None:
        self.request = request
        self.training = data.training_images()
        self.classes = list(self.training.class_counts)
        self.filled = classes_to_fill(self.training, classes)
        self.added = shortage(self.training, self.filled)
        weights = model.identity() if model else {}
        described = {"data": data.fingerprint, "classes": self.filled, "weights": weights}
        self.folder = AugmentFolder(out, request.describe() | described)

    @abstractmethod
    def deliver(self, copy: DataCopy, stage: Path) -> Delivered:
        """Make and judge the samples. Write the copy into `stage`, and the list and the sheet beside it."""

    def carry_out(self, copy: DataCopy) -> Augmented:
        folder = self.folder
        if earlier := folder.earlier_result():
            return earlier
        examples = [at for at, name in enumerate(self.training.class_names) if name in self.filled]
        copy.rehearse(examples, folder.out)
        folder.begin()
        log.info(f"Adding to {listing([f'{name}: {count:,}' for name, count in self.added.items()], 10)}.")
        stage = folder.empty_stage()
        delivered = self.deliver(copy, stage)
        result: Augmented = {
            **delivered.worth,
            "out": str(folder.out),
            "data": copy.location(Path(folder.data.name)).as_posix(),
            "added": self.added,
            "learner": delivered.learner,
            "scored_on": delivered.scored_on,
            "scored": {name: delivered.scored[name] for name in self.classes},
            "caveat": delivered.caveat,
            "masks": delivered.masks,
        }
        mark(stage, [place.file for place in delivered.places if place.row is not None])
        folder.finish(stage, result)
        return result
