"""Filling up classes of defects: each sample is a sound image with a new defect, and comes with its mask."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from PIL import Image
from torch import Tensor

from driftguide.augmenting.augmentation import Augmentation, Delivered
from driftguide.augmenting.defect_worth import DefectTrial
from driftguide.augmenting.request import AugmentRequest
from driftguide.augmenting.transplants import Defect
from driftguide.augmenting.worth import AUGMENTED
from driftguide.data.files.decoding import Picture
from driftguide.data.files.tables import csv_bytes
from driftguide.data.growing.copy import DataCopy, NewItem, Place
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import Pixels, to_pil
from driftguide.diffusion.noise import Stream, generator
from driftguide.generation.originals import with_channels
from driftguide.locating.locator import Inspector
from driftguide.model import Model
from driftguide.options import ClassNames
from driftguide.plots.grid import png_bytes
from driftguide.plots.sheet import sheet, thumbnail
from driftguide.support.console import progress_bar
from driftguide.support.errors import InputError
from driftguide.support.files import write_bytes
from driftguide.support.names import find_name
from driftguide.support.tensors import read_tensors, write_tensors
from driftguide.training.locator.painting import Painter

_PICTURED = 8
_CAVEAT = "The scores flatter pasting and the samples if the model learned from the scored images."


class _Transplant(NamedTuple):
    number: int
    example: int
    """The index of the real image that gives the defect."""
    host: int


class DefectAugmentation(Augmentation):
    """Each sample waits in a file of its own, so that a stopped run resumes."""

    def __init__(
        self, data: ImageSet, classes: ClassNames, request: AugmentRequest, model: Model, out: Path
    ) -> None:
        super().__init__(data, classes, request, model, out)
        request.refuse("steps", "minutes", "subject_column")
        if not model.stored_locator:
            raise InputError(
                "A model of crops adds defects, and needs a locator. Add one with `driftguide train-locator`."
            )
        self.model = model
        self.locator = model.stored_locator.locator
        label = find_name(self.locator.sound, self.classes)
        if label is None or self.classes[label] in self.filled:
            raise InputError(
                f"This model puts defects into images of the class '{self.locator.sound}'. Give data that "
                "has those, and fill only other `classes`."
            )
        self.training = self.training.as_format(model.image)
        self._sound = self.classes[label]
        self._inspector = Inspector(self.locator, model.device)
        self._masks: dict[int, Tensor] = {}

    def deliver(self, copy: DataCopy, stage: Path) -> Delivered:
        trial = DefectTrial(self.training, self._sound, self.locator, self.model.device, self.request.seed)
        transplants = self._transplants(trial.folds)
        with progress_bar("Sampling", len(transplants)) as advance:
            for one in transplants:
                self._sample(one)
                advance(1)
        ways = {"painted": self._painted, "pasted": self._pasted, AUGMENTED: self._sample}
        worth = trial.worth(
            {way: [(partial(make, one), one.host) for one in transplants] for way, make in ways.items()}
        )
        places = copy.write(stage, [NewItem(one.example, partial(self._values, one)) for one in transplants])
        self._describe(transplants, places)
        scored = Counter(self.training.subset(list(trial.folds)).class_names)
        return Delivered(places, worth, "a locator's head", "folds", scored, _CAVEAT, masks="masks")

    def _transplants(self, folds: dict[int, int]) -> list[_Transplant]:
        """Each example takes its hosts from its own fold, so that the other folds can score the samples."""
        names = self.training.class_names
        rng = generator(self.request.seed, 0, Stream.EXAMPLES)
        transplants: list[_Transplant] = []
        for name, count in self.added.items():
            examples = [index for index in folds if names[index] == name and self._defect(index).mask.any()]
            if not examples:
                raise InputError(f"The locator finds no defect in the images of '{name}'. Train it on them.")
            for example in islice(cycle(examples), count):
                hosts = [
                    index
                    for index, fold in folds.items()
                    if fold == folds[example] and names[index] == self._sound
                ]
                transplants.append(_Transplant(len(transplants), example, int(rng.choice(hosts))))
        return transplants

    def _defect(self, index: int) -> Defect:
        planes = self.training.whole(index)
        if index not in self._masks:
            self._masks[index] = self._inspector.find(planes).core
        return Defect(planes, self._masks[index])

    def _painted(self, one: _Transplant) -> Defect:
        """The host with a defect of no particular kind, as a locator paints them for itself."""
        host = self.training.whole(one.host) / 2 + 0.5
        painter = Painter.for_images([host], generator(self.request.seed, one.number, Stream.EDITING))
        image, mask = painter.painted(host, host)
        return Defect(2 * image - 1, mask)

    def _pasted(self, one: _Transplant) -> Defect:
        rng = generator(self.request.seed, one.number, Stream.EDITING)
        return self._defect(one.example).pasted_on(self.training.whole(one.host), rng)

    def _sample(self, one: _Transplant) -> Defect:
        path = self.folder.unfinished / f"sample-{one.number}.safetensors"
        if not path.is_file():
            label = self.training.class_names[one.example]
            known = label if label and find_name(label, self.model.classes) is not None else None
            seed = (self.request.seed + one.number) % 2**64
            write_tensors(
                path, vars(self._pasted(one).redrawn(self.model, known, self.request.guidance, seed))
            )
        return Defect(**read_tensors(path))

    def _values(self, one: _Transplant, example: Picture) -> Pixels:
        """A sample in its example's form, and at its host's size."""
        planes = self._sample(one).planes
        return self.training.scale.pixels(
            example, with_channels(planes, 1) if example.pixels.shape[2] < 3 else planes
        )

    def _describe(self, transplants: Sequence[_Transplant], places: Sequence[Place]) -> None:
        training = self.training
        names = training.class_names
        rows: list[Sequence[object]] = [["file", "row", "class", "example", "source", "mask"]]
        for one, place in zip(transplants, places, strict=True):
            stem = PurePosixPath(place.file).with_suffix("")
            mask = f"masks/{stem}.png" if place.row is None else f"masks/{stem}-{place.row}.png"
            write_bytes(self.folder.out / mask, png_bytes(_picture(self._sample(one).mask)))
            rows.append(
                [*place, names[one.example], training.name(one.example), training.name(one.host), mask]
            )
        write_bytes(self.folder.out / "synthetic.csv", csv_bytes(rows))
        shown = transplants[:_PICTURED]
        pictures = {
            "example": [to_pil(self._defect(one.example).planes) for one in shown],
            "sample": [to_pil(self._sample(one).planes) for one in shown],
            "mask": [_picture(self._sample(one).mask) for one in shown],
        }
        page = sheet([(name, list(map(thumbnail, row))) for name, row in pictures.items()])
        write_bytes(self.folder.out / "sheet.png", png_bytes(page))


def _picture(mask: Tensor) -> Image.Image:
    return Image.fromarray(mask.numpy()).convert("L")
