"""The type of a kind of data."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import torch
from PIL import Image
from torch import Tensor

from driftguide import options
from driftguide.data.forms.arrays import npy_bytes
from driftguide.data.forms.form import Form
from driftguide.data.forms.scale import Scale
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.data.reading import Size
from driftguide.evaluation.downstream import DownstreamLearner, SmallNetwork
from driftguide.evaluation.measures import Measures
from driftguide.plots.grid import Grid, png_bytes
from driftguide.plots.maps import overlay
from driftguide.plots.series import Bands
from driftguide.recipes.augmenting import AugmentDefaults, Edit
from driftguide.recipes.recipe import ClassifierDefaults, DenoiserDefaults
from driftguide.results import Manifest
from driftguide.sampling.settings import Settings
from driftguide.support.errors import InputError


@runtime_checkable
class Generated(Protocol):
    """Results of an earlier call, given as the input of another. See `Samples`."""

    @property
    def images(self) -> Any: ...

    def as_data(self) -> ImageSet: ...


Input = options.Source | ImageSet | Generated | Tensor | Image.Image
"""Real data in any form that a call takes. A tensor of pictures is CHW or NCHW, with floats in [−1, 1]."""


def file_of(given: Input, items: ImageSet, index: int) -> tuple[Form, Scale] | None:
    """The file and the scale of an item, if the user gave it by a path."""
    form = items.form(index) if isinstance(given, str | os.PathLike) else None
    return (form, items.scale) if form else None


def as_list(given: Input | Sequence[Input]) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def input_name(given: object) -> str:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else f"<{type(given).__name__}>"


class Original(NamedTuple):
    """One real item, which is read only when it is needed."""

    name: str
    read: Callable[[], Tensor]
    kind: "Kind"
    """The kind with the item's own format."""
    file: tuple[Form, Scale] | None = None
    """The file that holds the item, and the scale on which that is read."""
    read_exact: Callable[[], Tensor | None] = lambda: None
    """Gives the item in the user's units and axes, with more digits than its planes have."""


class Destination(NamedTuple):
    """A file of results that has the form of an input file."""

    path: str
    """The file's path under the run's `images`."""
    form: Form
    scale: Scale
    is_last: bool
    """Whether this result is the last that the file waits for."""


class Slot(NamedTuple):
    """A result's place in its run, with what was asked of it and how it is written."""

    position: int
    label: str | None
    kind: "Kind"
    targets: Mapping[str, object] = {}
    destination: Destination | None = None
    exact: Tensor | None = None
    """The result's input in the user's units. What is unchanged comes back as it is here."""

    def in_units(self, planes: Tensor) -> Tensor:
        values = self.kind.in_units(planes)
        if self.exact is None:
            return values
        is_unchanged = values == self.kind.in_units(self.kind.as_planes(self.exact))
        return torch.where(is_unchanged, self.exact.to(values.dtype), values)

    def as_planes(self, values: Tensor) -> Tensor:
        if self.exact is not None:
            values = torch.where(values == self.exact.to(values.dtype), self.exact, values)
        return self.kind.as_planes(values)


class Store(Protocol):
    @property
    def names(self) -> Sequence[str]:
        """The files and folders that the store writes in the run's folder."""

    def path(self, slot: Slot) -> str:
        """The file that holds a result, as a path in the run's folder."""

    def add(self, slots: Sequence[Slot], planes: Sequence[Tensor]) -> None:
        """Write the next results. They are on the disk when this returns."""

    def take_over(self, slots: Sequence[Slot]) -> Iterator[Tensor]:
        """Read the results that a stopped run finished, and prepare to write those after them."""


@dataclass(frozen=True)
class Kind(ABC):
    """A kind of data in one format. Inside driftguide, an item is C×H×W `planes` of values near [−1, 1]."""

    format: ImageFormat
    noun: ClassVar[str] = "images"
    """The plural by which messages call the items."""
    example: ClassVar[ImageFormat]
    """A small format of this kind, in which the tests check the laws of every job."""
    suffix: ClassVar[str]
    """The suffix of a file that holds one item."""
    measures: ClassVar[Measures]
    """The measures by which samples are compared with real items."""
    has_picture_files: ClassVar[bool] = False
    """Whether an item is a picture file, which a browser can show and a PNG can hold."""
    is_spatial: ClassVar[bool] = True
    """Whether an item has two sides, so that it can be resized, and has the spectrum of an image."""
    is_tiny: ClassVar[bool] = False
    """Whether a network's call costs more than its arithmetic on one item, so that batches are larger."""

    held_out_share: ClassVar[float] = 0.04
    """The share of the training items that is held out, if the data has no split for that."""
    refused_options: ClassVar[Mapping[str, str]] = {}
    """The options of training that do not apply, each with the reason."""
    sampling: ClassVar[Settings] = Settings(steps=12, autoguidance=0.25)
    """The balanced preset's settings for a newly trained denoiser."""
    guidance: ClassVar[Settings | None] = None
    """The strength of every new classifier. None has it fitted to the data."""
    augmenting: ClassVar[AugmentDefaults] = AugmentDefaults(
        denoiser_steps=800,
        classifier_steps=200,
        # Under more noise, images take on the generator's texture, and a learner knows the class by that.
        edits=(Edit(0.3, 0.003, steps=2, is_collage=True),),
        folds=3,
        scored_folds=1,
    )
    learner: ClassVar[DownstreamLearner] = SmallNetwork()
    """The learner by which `augment` judges its samples."""

    @classmethod
    @abstractmethod
    def holds(cls, data_format: ImageFormat) -> bool:
        """Whether data of that format is of this kind."""

    @abstractmethod
    def __str__(self) -> str:
        """The items in words, such as "gray images of 28×28 pixels"."""

    def require_pictures(self, job: str) -> None:
        if not self.has_picture_files:
            raise InputError(f"{job} works on gray or colour images, not on {self}.")

    # Reading

    @abstractmethod
    def originals(self, given: Input, size: Size | None, reading: options.Reading) -> Iterator[Original]:
        """The items of `given` for a model of this format, each at its own size unless `size` is given."""

    @abstractmethod
    def read(self, path: Path) -> Tensor:
        """The planes in a file that `encode` made."""

    def as_planes(self, item: Tensor) -> Tensor:
        """The planes of an item in the user's units and axes."""
        return item

    # Writing

    def in_units(self, planes: Tensor) -> Tensor:
        """An item in the user's units and axes."""
        return planes

    def clipped(self, planes: Tensor) -> Tensor:
        """Planes within the range that a file can hold."""
        return planes

    def as_saved(self, planes: Tensor) -> Tensor:
        """Planes as `read` gives them back from a file."""
        return planes

    @abstractmethod
    def encode(self, planes: Tensor) -> bytes:
        """The content of a file that holds one item."""

    @abstractmethod
    def store(self, folder: Path, *, one_shape: bool) -> Store:
        """The store for a run's results. `one_shape` says whether all of them have the same shape."""

    def describe(self) -> Manifest:
        """The keys that a manifest needs so that the results can be read back."""
        return {"noun": self.noun, "intensity": list(self.format.intensity)}

    @abstractmethod
    def as_data(self, items: Tensor, classes: list[str | None]) -> ImageSet:
        """A data set of items in the user's units, as their saved files would be read."""

    # Drawing

    @abstractmethod
    def picture(self, planes: Tensor) -> Image.Image:
        """An 8-bit picture of one item."""

    def to_pil(self, planes: Tensor) -> Image.Image:
        """A picture of one item, with as many bits as it can keep."""
        return self.picture(planes)

    def grid(self, bands: Bands) -> Grid:
        return Grid(self.picture)

    def change_picture(self, original: Tensor, result: Tensor, change: Tensor) -> Image.Image:
        """A picture of what an edit changed. `change` is the edit's map."""
        return overlay(original, change)

    def map_files(self, stem: str, original: Tensor, change: Tensor) -> dict[str, bytes]:
        """The files that hold an edit's map, by their paths in the run's folder."""
        picture = png_bytes(overlay(original, change))
        return {f"maps/{stem}.npy": npy_bytes(change.numpy()), f"maps/{stem}.png": picture}

    # Learning

    def check_training(self, given: Iterable[str]) -> None:
        """Refuse the first of the `given` options of training that does not apply."""
        if refused := [name for name in given if name in self.refused_options]:
            raise InputError(f"{self.refused_options[refused[0]]} Drop `{refused[0]}`.")

    def for_fine_tuning(self, data: ImageSet) -> ImageSet:
        """The data as a model of this format goes on to learn from it. Data of another kind is refused."""
        return data.as_format(self.format)

    def denoiser_defaults(self, timesteps: int) -> DenoiserDefaults | None:
        """The network and the settings of a new denoiser, if they are not those of a preset."""
        return None

    def classifier_defaults(self, usual: ClassifierDefaults) -> ClassifierDefaults:
        """The settings of a new convolutional classifier, from the `usual` ones for images."""
        return usual

    def bands(self, data: ImageSet) -> Bands | None:
        """A summary of real data that a model stores, for `grid` to draw beside its samples."""
        return None
