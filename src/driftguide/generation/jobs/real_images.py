"""What edits and restorations share: real items in, and a few results of each out, at sizes of their own."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import ClassVar

from PIL import Image
from torch import Tensor

from driftguide.backbones.tiles import at_size
from driftguide.diffusion.noise import Stream
from driftguide.generation.jobs.job import Report, Result
from driftguide.generation.jobs.planned import PlannedJob
from driftguide.generation.plan import Plan
from driftguide.generation.planning import Draft, Order
from driftguide.generation.request import RealDataRequest
from driftguide.kinds.kind import Destination, Kind, Slot
from driftguide.plots.comparison import Comparison
from driftguide.results import Json, Manifest
from driftguide.support.errors import InputError

MAX_RESULT_PIXELS = 30_000_000
_PIXELS_A_BATCH = 2**21
_FROM_NOISE_SETTINGS = {
    "span",
    "respacing",
    "times",
    "particles",
    "autoguidance",
    "snapshot_guidance",
    "sketch_steps",
    "polish_steps",
}


class RealDataJob(PlannedJob):
    """Result i is made from input i // `each`."""

    def __init__(
        self,
        order: Order[RealDataRequest],
        draft: Draft,
        plan: Plan,
        shapes: Sequence[tuple[int, ...]],
        forms: Sequence[Kind],
        destinations: Sequence[Destination | None],
    ) -> None:
        """`shapes` and `forms` are those of each input's results, and `destinations` those of each result."""
        if plan.sampler.rows_per_image > 1:
            raise InputError(f"Real data works with any sampler but {plan.sampler.name}. Drop `sampler`.")
        super().__init__(order, draft, replace(plan, stream=Stream.EDITING))
        self.each = order.request.each
        self.count = len(shapes) * self.each
        self.shapes = shapes
        self._forms = forms
        self._destinations = destinations
        depths = {(form.format.channels, form.format.peak) for form in forms}
        self.has_one_form = len(set(shapes)) == len(depths) == 1
        height, width = max(map(self.working_size, range(len(shapes))), key=math.prod)
        if height * width > MAX_RESULT_PIXELS:
            raise InputError(
                f"A result of {height}×{width} is past the limit of {MAX_RESULT_PIXELS:,} pixels. "
                "Cut the image up."
            )
        self.manifest.update({"each": self.each, "trajectory": False})
        for name in _FROM_NOISE_SETTINGS:
            self.manifest["settings"].pop(name, None)

    def working_size(self, number: int) -> tuple[int, ...]:
        """The height and width at which the model sees that input."""
        return self.shapes[number][1:]

    def batch_key(self, number: int) -> Hashable:
        """Only inputs with equal keys share a batch."""
        return self.working_size(number)

    def slot(self, index: int) -> Slot:
        own = self._forms[index // self.each]
        return super().slot(index)._replace(kind=own, destination=self._destinations[index])

    def plan_for(self, indices: Sequence[int]) -> Plan:
        """The plan at the working size of a batch."""
        size = self.working_size(indices[0] // self.each)
        return replace(self.plan, backbone=at_size(self.plan.backbone, size))

    def batches(self, first: int, processes: int) -> Iterator[range]:
        tile = math.prod(self.kind.format.shape[1:])
        for _, group in groupby(range(first, self.count), lambda index: self.batch_key(index // self.each)):
            alike = list(group)
            numbers = {index // self.each for index in alike}
            by_network = self.batch_size * tile // math.prod(self.working_size(min(numbers)))
            by_memory = _PIXELS_A_BATCH // max(math.prod(self.shapes[number][1:]) for number in numbers)
            size = max(1, min(self.batch_size, by_network, by_memory))
            yield from (range(start, min(start + size, alike[-1] + 1)) for start in alike[::size])


class RealDataReport(Report):
    """Keeps each result's record, and a sheet that sets the first results beside their inputs."""

    pictured = 30
    records_key: ClassVar[str]

    def __init__(self, headings: Sequence[str]) -> None:
        self.records: list[Json] = []
        self._sheet = Comparison(headings)

    @abstractmethod
    def row(self, result: Result) -> tuple[str, list[Image.Image]]:
        """The remark and the pictures of a result's row in the sheet."""

    def add(self, result: Result) -> Result:
        assert result.record is not None
        self.records.append(result.record)
        if result.slot.position < self.pictured:
            self._sheet.add(result.record["source"], *self.row(result))
        return result

    def resume(self, earlier: Manifest, saved: Iterator[Result]) -> int:
        for result in saved:
            RealDataReport.add(self, result)
        return len(self.records)

    def pictures(self) -> Mapping[str, bytes]:
        return {"sheet.png": self._sheet.png()}


def rms(difference: Tensor) -> float:
    """The root mean square of a difference, as a share of the range from black to white."""
    return round(float(difference.square().mean().sqrt() / 2), 5)
