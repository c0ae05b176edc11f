"""A new item, and the means by which each format's writer takes such items."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from driftguide.data.files.decoding import Picture
from driftguide.data.files.tree import Tree
from driftguide.data.forms.form import Form
from driftguide.data.growing.ids import NewIds
from driftguide.data.parts import Images
from driftguide.data.pixels import Pixels

Files = Iterator[tuple[str, bytes]]
"""The name and the content of each file that is new or has grown."""


class Addition(NamedTuple):
    """A new item. It is stored as a real one is, its example, and takes all its labels from that."""

    example: int
    """The example's index in its part."""
    values: Callable[[Picture], Pixels]
    """Gives the new item's stored values from those of its example."""


@dataclass(frozen=True)
class Growth:
    """The additions to one part of a data set."""

    tree: Tree
    images: Images
    file: str
    """The file that holds all the part's items. It is empty where each has its own."""
    tables: Sequence[str]
    """The files that describe the items."""
    additions: Sequence[Addition]
    ids: NewIds

    @property
    def examples(self) -> list[int]:
        return [addition.example for addition in self.additions]

    def form(self, index: int = 0) -> Form:
        form = self.images.form(index)
        assert form is not None
        return form

    def new_values(self, picture: Callable[[int], Picture]) -> list[Pixels]:
        """The values of each addition. `picture` reads an example by its index."""
        return [addition.values(picture(addition.example)) for addition in self.additions]
