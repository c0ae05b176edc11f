"""A set of images that are read from the disk when asked for."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from driftguide.data.arrays.pixel_arrays import ArrayImages
from driftguide.data.arrays.value_arrays import ValueArrays
from driftguide.data.files.decoding import Picture
from driftguide.data.files.spool import Array, DiskArray, Spool
from driftguide.data.forms.form import Form
from driftguide.data.forms.scale import Scale
from driftguide.data.labels.attributes import Attribute, named_classes
from driftguide.data.parts import Images, Origin
from driftguide.data.pixels import EIGHT_BIT, ImageFormat, quantise
from driftguide.data.units import ChannelSurvey
from driftguide.diffusion.noise import Stream, generator
from driftguide.support.console import log, progress_bar
from driftguide.support.errors import InputError
from driftguide.support.names import find_name, listing

ROW = np.dtype([("source", np.int32), ("index", np.int64), ("label", np.int32), ("split", np.int16)])
_SLIGHT_OVERSHOOT = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class ImageSet:
    """`data[i]` is a float CHW tensor in [−1, 1] and an index into `classes`, or None. See `read_images`."""

    format: ImageFormat
    classes: list[str] | None
    sources: Sequence[Images]
    rows: NDArray[Any]
    split_names: Sequence[str | None]
    stored_sizes: frozenset[tuple[int, int]]
    byte_range: tuple[float, float]
    """The range of 8-bit images. Deeper ones span `format.intensity`."""
    value_range: tuple[float, float]
    """The lowest and highest stored value."""
    content_digest: str
    deep_types: frozenset[str] = frozenset()
    """The stored types of more than 8 bits. Such images take the range of a deep model."""
    resized_from: "ImageSet | None" = None
    attributes: Sequence[Attribute] = ()
    """What the images are labelled with, if several columns or numbers were asked for."""
    attribute_values: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 0)))
    origins: Sequence[Origin] = ()
    """The files of each source, if the set was read from a path."""

    @classmethod
    def from_tensor(cls, images: Tensor, classes: Sequence[str | None], peak: int = 255) -> "ImageSet":
        """NCHW images in [−1, 1], rounded to whole numbers from 0 to `peak` as a file would hold them."""
        channels, height, width = images.shape[1:]
        shape = {"channels": channels, "height": height, "width": width, "intensity": (0, peak)}
        return cls.from_array(quantise(images, peak), classes, ImageFormat.parse(shape, "The images"))

    @classmethod
    def from_array(cls, values: NDArray[Any], classes: Sequence[str | None], kind: ImageFormat) -> "ImageSet":
        """A set of images or signals whose values are as a file would hold them."""
        names = list(dict.fromkeys(name for name in classes if name is not None))
        rows = np.zeros(len(values), dtype=ROW)
        rows["index"] = np.arange(len(values))
        rows["label"] = [-1 if name is None else names.index(name) for name in classes]
        return cls(
            format=kind,
            classes=names or None,
            sources=[_source("samples", values, kind)],
            rows=rows,
            split_names=[None],
            stored_sizes=frozenset({kind.shape[1:]}),
            byte_range=EIGHT_BIT,
            value_range=(float(values.min()), float(values.max())),
            content_digest=hashlib.sha256(values.tobytes()).hexdigest(),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Tensor, int | None]:
        source, at, label, _ = self.rows[index].item()
        # Twice the size leaves the resize, not the JPEG decoder's coarser one, in charge of the result.
        picture = self.sources[source].picture(at, 2 * max(self.format.height, self.format.width))
        return self.scale.planes(picture, self.format.shape[1:]), None if label < 0 else label

    def whole(self, index: int) -> Tensor:
        """The image at the size at which it is stored."""
        picture = self.picture(index)
        return self.scale.planes(picture, picture.size)

    def picture(self, index: int) -> Picture:
        """The image's stored values, without opacity."""
        source, at, *_ = self.rows[index].item()
        return self.sources[source].picture(at, None)

    def form(self, index: int) -> Form | None:
        """The file that holds the image, if results can be written as that is."""
        source, at, *_ = self.rows[index].item()
        return self.sources[source].form(at)

    @cached_property
    def scale(self) -> Scale:
        return Scale(self.format, self.byte_range)

    def __iter__(self) -> Iterator[tuple[Tensor, int | None]]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        classes = f"{len(self.classes)} classes ({listing(self.classes, 10)})" if self.classes else ""
        labels = listing(list(map(str, self.attributes)), 10) or classes or "no labels"
        splits = "".join(f"; {name}: {count:,}" for name, count in self.splits.items())
        noun = "" if self.format.is_series else " images,"
        noun += "" if self.stored_sizes == {self.format.shape[1:]} else " read as"
        return f"{len(self):,}{noun} {self.format}, {labels}{splits}"

    def name(self, index: int) -> str:
        """The image's path in the set, or its array and row."""
        source, at, *_ = self.rows[index].item()
        return self.sources[source].name(at)

    def column(self, heading: str) -> list[str | None]:
        """Every image's cell under a heading, or in an array of that name, or else None."""
        columns = [origin.read_column(heading) for origin in self.origins]
        if not any(columns):
            return [None] * len(self)
        places = self.rows[["source", "index"]].tolist()
        # The pages of a file share its cell.
        return [own[at % len(own)] if (own := columns[source]) else None for source, at in places]

    def images(self, indices: Sequence[int] | NDArray[Any]) -> Tensor:
        return torch.stack([self[int(index)][0] for index in indices])

    def batches(self, size: int) -> Iterator[tuple[range, Tensor]]:
        for start in range(0, len(self), size):
            indices = range(start, min(start + size, len(self)))
            yield indices, self.images(indices)

    @property
    def values(self) -> int:
        """How many values a stored pixel can take: 2 in a mask, 256 in 8 bits."""
        return 2 if self.byte_range == (0, 1) else self.format.peak + 1

    @property
    def class_names(self) -> list[str | None]:
        """Every image's class, or None."""
        names = [*(self.classes or []), None]
        return [names[label] for label in self.labels]

    @cached_property
    def labels(self) -> NDArray[np.int32]:
        """Every image's class index, with −1 for none."""
        return self.rows["label"].copy()  # torch cannot take the strides of a field of records.

    @property
    def is_labelled(self) -> NDArray[np.bool_]:
        return np.isfinite(self.attribute_values).max(1) if self.attributes else self.labels >= 0

    @property
    def class_counts(self) -> dict[str, int]:
        counts = Counter(self.labels.tolist())
        return {name: counts[index] for index, name in enumerate(self.classes or [])}

    @property
    def splits(self) -> dict[str, int]:
        counts = np.bincount(self.rows["split"], minlength=len(self.split_names)).tolist()
        return {name: count for name, count in zip(self.split_names, counts, strict=True) if name and count}

    @property
    def fingerprint(self) -> str:
        """A hash of the stored pixels, the labels and the order, but not of where the files are kept."""
        described = json.dumps([self.content_digest, self.classes, *map(str, self.attributes)])
        content = described.encode() + self.rows.tobytes() + self.attribute_values.tobytes()
        return hashlib.sha256(content).hexdigest()[:16]

    @property
    def pixel_fingerprint(self) -> str:
        """A hash of the stored pixels and their order alone."""
        content = self.content_digest if self.resized_from is None else self.resized_from.pixel_fingerprint
        order = self.rows["source"].tobytes() + self.rows["index"].tobytes()
        return hashlib.sha256(content.encode() + order).hexdigest()[:16]

    def subset(self, indices: Sequence[int] | NDArray[Any]) -> "ImageSet":
        """The images at `indices`, with the same class list."""
        chosen = np.asarray(indices, dtype=np.int64)
        values = self.attribute_values[chosen] if self.attributes else self.attribute_values
        return replace(self, rows=self.rows[chosen], attribute_values=values)

    def members_by_class(self) -> list[NDArray[Any]]:
        """The indices of each class that has images. Images with only other attributes form a group."""
        ranked = np.argsort(self.labels, kind="stable")
        _, starts = np.unique(self.labels[ranked], return_index=True)
        labelled = self.is_labelled
        groups = (group[labelled[group]] for group in np.split(ranked, starts[1:]))
        return [group for group in groups if len(group)]

    def with_attributes(self, attributes: Sequence[Attribute], values: NDArray[np.float64]) -> "ImageSet":
        """The first attribute also gives the classes, if it has named ones."""
        rows = self.rows.copy()
        if classes := named_classes(attributes):
            rows["label"] = np.nan_to_num(values[:, 0], nan=-1)
        labelled = replace(self, rows=rows, classes=classes or None)
        return replace(labelled, attributes=attributes, attribute_values=values)

    def without_attributes(self) -> "ImageSet":
        return replace(self, attributes=(), attribute_values=np.empty((0, 0)))

    def random_order(self, seed: int) -> NDArray[Any]:
        return generator(seed, 0, Stream.SUBSET).permutation(len(self))

    def at_random(self, limit: int, seed: int) -> "ImageSet":
        """All images if there are at most `limit`, and else the first of `random_order`."""
        return self if len(self) <= limit else self.subset(self.random_order(seed)[:limit])

    def with_classes(self, names: Sequence[str]) -> "ImageSet":
        """Number the labels by their index in `names`. Images of other classes lose their label."""
        own = self.classes or []
        # Of `1.1` and `1.10`, neither may take the other's place.
        free = ["" if name in own else name for name in names]
        places = [find_name(name, names if name in names else free) for name in own]
        rows = self.rows.copy()
        rows["label"] = np.array([-1 if place is None else place for place in [*places, None]])[self.labels]
        return replace(self, rows=rows, classes=list(names))

    def split(self, name: str) -> "ImageSet":
        if name not in self.splits:
            raise InputError(
                f"The data has no split '{name}'. It has: {listing(list(self.splits)) or 'none'}."
            )
        return self.subset(np.flatnonzero(self.rows["split"] == self.split_names.index(name)))

    def training_images(self) -> "ImageSet":
        """The split `train`; else the images in no split; else the only split that there is."""
        if "train" in self.splits:
            return self.split("train")
        if None in self.split_names:
            unsplit = np.flatnonzero(self.rows["split"] == self.split_names.index(None))
            if len(unsplit):
                return self.subset(unsplit)
        if len(self.splits) > 1:
            raise InputError(
                f"The data has no split 'train', only {listing(list(self.splits))}. Give one of them."
            )
        return self

    def spare_split(self) -> "ImageSet | None":
        """The validation or test split, unless that is all there is to train on."""
        names = [name for name in ("validation", "test") if name in self.splits]
        return self.split(names[0]) if names and self.splits[names[0]] < len(self) else None

    def as_format(self, target: ImageFormat) -> "ImageSet":
        """The same images at a model's size and channel count, and deep ones on a deep model's scale."""
        own = self.format
        if not target.units and not own.units:
            return replace(self, format=target.model_copy(update={"intensity": self._intensity_for(target)}))
        # Images can be resized, but signals cannot.
        any_series = target.is_series or own.is_series
        fits = target.shape == own.shape if any_series else target.channels == own.channels
        if not (target.units and own.units and fits):
            raise InputError(f"The data is {own}, where {target} is needed. Give data of that kind.")
        return replace(self, format=target)

    def _intensity_for(self, target: ImageFormat) -> tuple[float, float]:
        if not self.deep_types or target.intensity in (EIGHT_BIT, self.format.intensity):
            return self.format.intensity
        low, high = self.value_range
        # Samples are saved from 0 to `peak`. A model with another range was not trained on this type.
        if self.deep_types == {"uint16"} and target.peak > 255 and high <= target.peak:
            return 0.0, float(target.peak)
        black, white = target.intensity
        overshoot = max(black - low, high - white) / (white - black)
        ranges = f"The values run from {low:g} to {high:g}, but the model's from {black:g} to {white:g}"
        if overshoot > _SLIGHT_OVERSHOOT:
            raise InputError(f"{ranges}. Scale the images to the model's range, or save them with 8 bits.")
        if overshoot > 0:
            log.warning(f"{ranges}, so the outermost are clipped.")
        return target.intensity

    def on_its_own_scale(self) -> "ImageSet":
        """A part of a set, with each channel's scale taken from that part alone."""
        if not self.format.units:
            return self
        survey = ChannelSurvey(self.format.units.axes)
        for index in range(len(self)):
            survey.add(self.picture(index).pixels)
        return replace(self, format=self.format.model_copy(update={"units": survey.units()}))

    def at_size(self, height: int, width: int) -> "ImageSet":
        return self.as_format(self.format.at_size(height, width))

    def resized_once(self) -> "ImageSet":
        """Store the resized images in a temporary file, so that training does not resize every epoch."""
        if self.stored_sizes == {self.format.shape[1:]}:
            return self

        def resized() -> Iterator[tuple[int, Tensor]]:
            with progress_bar("Resizing", len(self)) as advance:
                for index, (image, _) in enumerate(self):
                    yield index, image[None]
                    advance(1)

        return self.spooled(resized())

    def spooled(self, derived: Iterable[tuple[int, Tensor]]) -> "ImageSet":
        """A set in a temporary file. `derived` gives batches, each with the index of its source here."""
        spool = Spool()
        origins: list[int] = []
        for index, images in derived:
            values = self._as_stored(images)
            spool.append(values.tobytes())
            origins += [index] * len(images)
        array = DiskArray(spool, values.dtype, (len(origins), *values.shape[1:]))
        chosen = self.subset(origins)
        chosen.rows["source"] = 0
        chosen.rows["index"] = np.arange(len(origins))
        return replace(
            chosen,
            sources=[_source("resized", array, self.format)],
            stored_sizes=frozenset({self.format.shape[1:]}),
            content_digest=self.fingerprint,
            resized_from=self,
            origins=(),
        )

    def _as_stored(self, images: Tensor) -> NDArray[Any]:
        if self.format.units:
            return self.format.in_units(images).numpy()
        if self.format.intensity == EIGHT_BIT:
            return quantise(images)
        low, high = self.format.intensity
        return ((images + 1) * (high - low) / 2 + low).movedim(1, -1).numpy()


def _source(title: str, array: Array, kind: ImageFormat) -> Images:
    return ValueArrays.of_stack(title, array, kind.units.axes) if kind.units else ArrayImages(title, array)
