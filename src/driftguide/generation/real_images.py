"""What edits and restorations share: real images in, and a few results of each out, at sizes of their own."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from torch import Tensor

from driftguide.backbones.tiles import at_size
from driftguide.generation.plan import Plan
from driftguide.generation.planning import Request
from driftguide.generation.run import Run
from driftguide.generation.writer import Batch
from driftguide.plots.comparison import Comparison
from driftguide.results import Manifest
from driftguide.support.errors import InputError, out_of_memory
from driftguide.support.world import World

MAX_PIXELS = 30_000_000
_PIXELS_A_BATCH = 2**21
_NOISE_SETTINGS = (
    "span",
    "respacing",
    "times",
    "particles",
    "autoguidance",
    "snapshot_guidance",
    "sketch_steps",
    "polish_steps",
)


class RealImageRun(Run, ABC):
    """Result i is of input i // `each`. `sizes` holds the height and width of each input's results."""

    PICTURED = 30

    def __init__(
        self,
        request: Request,
        sizes: Sequence[tuple[int, ...]],
        headings: Sequence[str],
        identity: Manifest,
        asked: Mapping[str, Any],
    ) -> None:
        self.each: int = asked.get("n", 1)
        self.sizes = sizes
        if asked.get("npz") and len(set(sizes)) > 1:
            raise InputError(
                "An archive holds images of one size, and these differ. Drop `npz`, or give `size`."
            )
        for height, width in set(map(self.working_size, range(len(sizes)))):
            if height * width > MAX_PIXELS:
                raise InputError(
                    f"A result of {height}×{width} is past the limit of {MAX_PIXELS:,} pixels. Cut the "
                    "image up."
                )
        settings = request.manifest["settings"]
        used = {name: value for name, value in settings.items() if name not in _NOISE_SETTINGS}
        request = replace(request, manifest={**request.manifest, "settings": used, "each": self.each})
        super().__init__(request, len(sizes) * self.each, identity, asked)
        self.sheet = Comparison(headings)

    def working_size(self, number: int) -> tuple[int, ...]:
        """The height and width at which the model sees that input."""
        return self.sizes[number]

    def kind(self, number: int) -> Hashable:
        """Only inputs of one kind share a batch."""
        return self.working_size(number)

    @abstractmethod
    def results(self, indices: range, tick: Callable[[], None]) -> Batch: ...

    def plan_for(self, indices: range) -> Plan:
        size = self.working_size(indices.start // self.each)
        return replace(self.plan, backbone=at_size(self.plan.backbone, size))

    def spans(self, first: int, processes: int) -> Iterator[range]:
        tile = math.prod(self.plan.backbone.codec.image.shape[1:])
        for _, group in groupby(range(first, self.count), key=lambda index: self.kind(index // self.each)):
            alike = list(group)
            numbers = {index // self.each for index in alike}
            by_network = self.batch_size * tile // math.prod(self.working_size(min(numbers)))
            by_memory = _PIXELS_A_BATCH // max(math.prod(self.sizes[number]) for number in numbers)
            size = max(1, min(self.batch_size, by_network, by_memory))
            yield from (range(start, min(start + size, alike[-1] + 1)) for start in alike[::size])

    def batch(self, indices: range, world: World, tick: Callable[[], None]) -> Batch:
        with out_of_memory(f"{len(indices)} images at once. Lower `batch_size`, or give smaller images"):
            return self.results(indices, tick)

    def pictures(self) -> Mapping[str, bytes]:
        return {} if self._resumed else {"sheet.png": self.sheet.png()}

    def resume(self, earlier: Manifest) -> int:
        """From the first result of an input, as a map is of them all."""
        first = super().resume(earlier)
        return first - first % self.each


def rms(difference: Tensor) -> float:
    """As a share of the range from black to white."""
    return round(float(difference.square().mean().sqrt() / 2), 5)
