"""Samples as items of the user's data: at their examples' size and depth, listed, and drawn."""

from collections.abc import Sequence
from functools import partial

import torch
from PIL import Image
from torch import Tensor

from driftguide.augmenting.starts import Start
from driftguide.augmenting.synthesis import Synthetic
from driftguide.data.files.decoding import Picture
from driftguide.data.files.tables import csv_bytes
from driftguide.data.growing.copy import NewItem, Place
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat, Pixels, Window, resized
from driftguide.generation.changes import at_full_size
from driftguide.generation.originals import with_channels
from driftguide.kinds.kind import Kind
from driftguide.plots.sheet import SheetRow, sheet

_COLUMNS = 10
_MAX_CLASSES = 10


def new_items(training: ImageSet, samples: Synthetic, model: ImageFormat) -> list[NewItem]:
    """The samples of a model of that format, on whose scale their values are."""
    training = training.as_format(model.model_copy(update={"channels": training.format.channels}))
    made = zip(samples.starts, samples.planes, strict=True)
    return [NewItem(start.example, partial(_values, training, start, planes)) for start, planes in made]


def _values(training: ImageSet, start: Start, planes: Tensor, example: Picture) -> Pixels:
    """A sample as its example is stored. Detail that the model is too small for comes from its start."""
    size = example.size
    if len(training.stored_sizes) > 1:
        window = Window.of(size, planes.shape[1:])
        size = window.rows, window.columns
    if size != planes.shape[1:]:
        original = start.planes(lambda index: training.scale.planes(training.picture(index), size))
        seen = with_channels(resized(original, planes.shape[1:]), len(planes))
        planes = at_full_size(original, seen, planes, None)
    planes = planes.clamp(-1, 1) if training.format.bounded else planes
    is_gray = not training.format.units and (training.format.channels == 1 or example.pixels.shape[2] < 3)
    return training.scale.pixels(example, with_channels(planes, 1) if is_gray else planes)


def listing_csv(training: ImageSet, samples: Synthetic, places: Sequence[Place]) -> bytes:
    """A row for each sample: where it is in the copy, its class, and the real items that it comes from."""
    names = training.class_names
    rows = [
        [*place, names[start.example], training.name(start.example), training.name(start.source)]
        for place, start in zip(places, samples.starts, strict=True)
    ]
    return csv_bytes([["file", "row", "class", "example", "source"], *rows])


def contact_sheet(kind: Kind, real: Tensor, samples: Synthetic, classes: Sequence[str]) -> Image.Image:
    """Some samples of each class, each under the real item that it was made from."""
    sources = torch.tensor([start.source for start in samples.starts])
    rows: list[SheetRow] = []
    for label in samples.labels.unique().tolist()[:_MAX_CLASSES]:
        members = (samples.labels == label).nonzero()[:, 0]
        shown = members[torch.linspace(0, len(members) - 1, _COLUMNS).long().unique()]
        rows.append(("made from", list(map(kind.picture, real[sources[shown]]))))
        rows.append((classes[label], list(map(kind.picture, samples.planes[shown]))))
    return sheet(rows)
