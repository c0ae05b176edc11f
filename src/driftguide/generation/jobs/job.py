"""The type of a job, of its results, and of the report that gathers them."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from driftguide.aims.aim import take_turns
from driftguide.generation.plan import Frame
from driftguide.generation.planning import Order
from driftguide.kinds.kind import Slot
from driftguide.kinds.registry import kind_of
from driftguide.results import Json, Manifest


class ChangeMap(NamedTuple):
    """How much an input's results differ from it at each place, as a share of the range."""

    stem: str
    original: Tensor
    values: Tensor


@dataclass(frozen=True)
class Result:
    slot: Slot
    planes: Tensor
    record: Json | None = None
    """The result's entry in the manifest."""
    original: Tensor | None = None
    """The real item that the result was made from."""
    map: ChangeMap | None = None
    """The map of an edited input, which comes with the last of its results."""


Work = Generator[Frame, None, list[Result]]
"""Yields each step of a batch, and returns the batch's results."""


class Report:
    """Gathers what a run tells of its results, beside the results themselves."""

    pictured: ClassVar[int] = 0
    """How many of the first results `pictures` shows."""
    records_key: ClassVar[str | None] = None
    """The manifest's key for the results' records, if they have any."""

    def observe(self, number: int, indices: Sequence[int], frame: Frame) -> None:
        """Look at a batch's step of that number."""

    def add(self, result: Result) -> Result:
        """Take note of the next result, and return it with anything that it completes."""
        return result

    def resume(self, earlier: Manifest, saved: Iterator[Result]) -> int:
        """Take note of the results of a stopped run, and return the index to go on from."""
        return sum(1 for _ in saved)

    def figures(self) -> Manifest:
        """The manifest's figures about the results so far. They are few, however long the run is."""
        return {}

    def listing(self) -> Manifest:
        """The manifest's lists, which have an entry for each result or input."""
        return {}

    def pictures(self) -> Mapping[str, bytes]:
        """The files to write beside the grid, by their names."""
        return {}

    def finish(self) -> None:
        """Tell the user what the finished run calls for."""


class Job(ABC):
    """One way of making results. It is checked as it is built, and makes any batch of them on its own."""

    order_type: ClassVar[type[Order[Any]]]
    usage: ClassVar[str]
    """A command line that leads to this job. The tests check the laws with it, on every kind of data."""

    count: int
    """The number of results of the whole run."""
    batch_size: int
    manifest: Manifest
    """The job's account of what was asked."""
    known_classes: Sequence[str] = ()
    is_repeatable: bool = True
    has_one_form: bool = True
    """Whether all results have the same shape and depth."""

    def __init__(self, order: Any, number: int = 0) -> None:
        """`number` is that of an input which the job accepts."""
        self.kind = kind_of(order.backbone.codec.image)

    @classmethod
    def accepts(cls, order: Any, number: int) -> bool:
        """Whether this is the job for that input of an order of its type."""
        return True

    @abstractmethod
    def batches(self, first: int, processes: int) -> Iterator[range]:
        """The indices of each batch, from `first` on."""

    @abstractmethod
    def step_count(self, indices: Sequence[int]) -> int:
        """The most steps that a batch takes."""

    @abstractmethod
    def run(self, indices: Sequence[int]) -> Work: ...

    def report(self) -> Report:
        return Report()

    def slot(self, index: int) -> Slot:
        (label,) = take_turns(self.manifest["classes"] or [None], [index])
        return Slot(index, label, self.kind, self.targets(index))

    def slots(self, indices: Sequence[int]) -> list[Slot]:
        return list(map(self.slot, indices))

    def targets(self, index: int) -> Json:
        """The value that is asked of each attribute, for that result."""
        turns = self.manifest.get("target_turns", {})
        return {name: values[index % len(values)] for name, values in turns.items()}
