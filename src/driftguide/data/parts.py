"""What the reader of every format returns: parts of a data set, with their splits and labels."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, islice
from typing import NamedTuple, Protocol

from driftguide.data.files.decoding import Picture, decode
from driftguide.data.files.limits import check_expansion
from driftguide.data.files.spool import DiskArray, Spool
from driftguide.data.files.tables import Cells
from driftguide.data.files.tree import DAMAGE
from driftguide.data.forms.form import Form
from driftguide.data.forms.pictures import PictureForm
from driftguide.data.labels.classes import Labels
from driftguide.data.pixels import is_gray
from driftguide.data.survey import Contents, Survey
from driftguide.support.errors import InputError

_SURVEY_SIDE = 64


class Images(Protocol):
    """Stored images, which are read one at a time."""

    def __len__(self) -> int: ...

    def name(self, index: int) -> str: ...

    def picture(self, index: int, needed: int | None) -> Picture:
        """The image without opacity, and with at least `needed` pixels a side, or else all of them."""

    def form(self, index: int) -> Form | None:
        """The file that holds the image, if results can be written as that is."""

    def survey(self, survey: Survey, contents: Callable[[int], Contents]) -> Sequence[int]:
        """Add each image to the `contents` for its index, and return the indices of the readable images.

        Page `p` of file `i` has the index `i + p * len(self)`.
        """


ColumnReader = Callable[[str], Cells | None]
"""Gives each image's cell under a heading, as it is written, or None if there is no such column."""


def _no_column(heading: str) -> None:
    return None


class Origin(NamedTuple):
    """The files that a part was read from, and its columns. See `Part`."""

    file: str
    tables: Sequence[str]
    read_column: ColumnReader


@dataclass(frozen=True)
class Part:
    """Images that are stored together, with the split of each and the means to read their labels."""

    images: Images
    splits: Sequence[str | None]
    read_labels: Callable[[], Labels]
    """Labels are read on demand, so that trouble with them need not stop a job that has no use for them."""
    read_column: ColumnReader = _no_column
    file: str = ""
    """The file that holds all the images. It is empty where each image has its own."""
    has_labels: bool = True
    """False for an array or series that only its folder, its name or a table can label."""
    tables: Sequence[str] = ()
    """The files that describe the images."""
    target: str | None = None
    """The heading of the column that the file declares as a number to learn."""


@dataclass(frozen=True)
class EncodedImages:
    """PNG, JPEG and the like, from files or from a table."""

    names: Sequence[str]
    content: Callable[[int], bytes]
    array_form: Callable[[int], Form | None] = lambda file: None
    """Gives the form of a file that is a NumPy array."""
    _pages: dict[int, tuple[DiskArray, bool]] = field(default_factory=dict)
    """The decoded pages of files that have several, as finding a page means passing all before it."""

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        page, file = divmod(index, len(self))
        return f"{self.names[file]}[{page}]" if index in self._pages else self.names[file]

    def picture(self, index: int, needed: int | None) -> Picture:
        if index in self._pages:
            page, white_is_zero = self._pages[index]
            return Picture(page[:], (page.shape[0], page.shape[1]), white_is_zero)
        try:
            with warnings.catch_warnings(action="ignore"):
                return next(decode(self.content(index), self.names[index], needed)).opaque()
        except DAMAGE as error:
            raise InputError(f"{self.names[index]} changed or vanished while in use: {error}") from error

    def form(self, index: int) -> Form:
        file = index % len(self)
        return self.array_form(file) or PictureForm(self.names[file], partial(self.content, file))

    def survey(self, survey: Survey, contents: Callable[[int], Contents]) -> Sequence[int]:
        readable: list[int] = []
        spool = cache(Spool)
        for file, name in enumerate(self.names):
            survey.advance(1)
            with survey.skipping(name):
                content = self.content(file)
                found = contents(file)
                for page, picture in enumerate(self._pictures(file, content, spool)):
                    found.note_values(picture.pixels)
                    found.sizes[picture.size] += 1
                    found.colour = found.colour or not is_gray(picture.pixels)
                    found.stored_as_colour |= picture.pixels.shape[2] == 3
                    readable.append(file + page * len(self))
                    if page == 0:
                        survey.digest.update(content)
        return readable

    def _pictures(self, file: int, content: bytes, spool: Callable[[], Spool]) -> Iterator[Picture]:
        pictures = map(Picture.opaque, decode(content, self.names[file], _SURVEY_SIDE))
        first = list(islice(pictures, 2))
        if len(first) == 1:
            yield first[0]
            return
        start = spool().size
        for page, picture in enumerate(chain(first, pictures)):
            pixels = picture.pixels
            check_expansion(self.names[file], len(content), spool().size - start)
            stored = DiskArray(spool(), pixels.dtype, pixels.shape, spool().size)
            spool().append(pixels.tobytes())
            self._pages[file + page * len(self)] = stored, picture.white_is_zero
            yield picture
