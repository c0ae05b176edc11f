"""The type of an input file that can be written again with other values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from driftguide.data.files.decoding import Picture
from driftguide.data.pixels import Pixels


@dataclass(frozen=True)
class Form(ABC):
    """An input file. A job changes its items' values, and the form keeps everything else."""

    name: str
    content: Callable[[], bytes]

    def result_name(self) -> str:
        """The name under which the file comes back."""
        return self.name

    @abstractmethod
    def pictures(self) -> Iterator[Picture]:
        """Each item with all its channels, in the type in which it is stored. A series is one row high."""

    @abstractmethod
    def rewritten(self, items: Sequence[Pixels]) -> bytes:
        """The file with these `items` in place of its own. They may have another height and width."""

    def holding(self, content: bytes) -> Self:
        """The same form around that content, which then needs no file."""
        return replace(self, content=partial(bytes, content))
