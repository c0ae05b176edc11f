"""Making samples of a rare class that teach.

A sample from noise is an easy one, and shows little beyond the few examples. So each sample here is an edit
of real items, which lends the rare class the variety of the common ones, and lies near the border to them.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from driftguide.augmenting.starts import Start, look_alikes
from driftguide.diffusion.noise import Stream, generator
from driftguide.evaluation.downstream import Labelled
from driftguide.model import Model
from driftguide.recipes.augmenting import Edit
from driftguide.support.console import muted, progress_bar
from driftguide.support.tensors import Tensors, digest, read_tensors, write_tensors

_SAVED_TOGETHER = 512


class Synthetic(NamedTuple):
    planes: Tensor
    labels: Tensor
    starts: Sequence[Start]

    @property
    def labelled(self) -> Labelled:
        return Labelled(self.planes, self.labels)


@dataclass(frozen=True)
class Synthesis:
    """Edits `real` items, whose labels index `classes`. Results wait in `cache`, so that a run resumes."""

    model: Model
    real: Labelled
    classes: list[str]
    guidance: float
    seed: int
    cache: Path

    def samples(self, missing: Mapping[int, int]) -> Synthetic:
        """The `missing` number of samples for each label."""
        turns = [edit for edit in self.model.kind.augmenting.edits for _ in range(edit.weight)]
        parts = []
        with progress_bar("Sampling", sum(missing.values())) as advance:
            for label, total in missing.items():
                for edit, count in Counter(islice(cycle(turns), total)).items():
                    parts.append(self._samples(label, count, edit, missing, advance))
        planes, labels, starts = zip(*parts, strict=True)
        return Synthetic(torch.cat(planes), torch.cat(labels), list(chain(*starts)))

    def _samples(
        self, label: int, count: int, edit: Edit, missing: Mapping[int, int], advance: Callable[[float], None]
    ) -> Synthetic:
        planes, labels = self.real
        made = math.ceil(count * (1 + edit.surplus))
        members = (labels == label).nonzero()[:, 0]
        common = (~torch.isin(labels, torch.tensor([-1, *missing]))).nonzero()[:, 0]
        examples = members[torch.arange(made) % len(members)]
        partners = common[look_alikes(planes[members], planes[common], made)]
        seeds = generator(self._seed(label, edit, 0), 0, Stream.SUBSET).integers(2**63, size=made)
        rows = zip(examples.tolist(), partners.tolist(), seeds.tolist(), strict=True)
        starts = [Start(edit, *row) for row in rows]
        batches = []
        for number, first in enumerate(range(0, made, _SAVED_TOGETHER)):
            batch = [start.planes(planes.__getitem__) for start in starts[first : first + _SAVED_TOGETHER]]
            batches.append(self._edited(torch.stack(batch), label, edit, number))
            advance(len(batch) * count / made)
        results = torch.cat([batch["planes"] for batch in batches])
        sureness = torch.cat([batch["sureness"] for batch in batches])
        kept = sureness.argsort(descending=True, stable=True)[:count].sort().values
        return Synthetic(results[kept], labels[examples[kept]], [starts[at] for at in kept.tolist()])

    def _seed(self, label: int, edit: Edit, number: int) -> int:
        turn = self.model.kind.augmenting.edits.index(edit)
        return int(generator(self.seed, label, Stream.EDITING, turn << 32 | number).integers(2**63))

    def _edited(self, starts: Tensor, label: int, edit: Edit, number: int) -> Tensors:
        """The `planes` of one batch of edits, and the guiding classifier's `sureness` of their class."""
        model = self.model
        seed = self._seed(label, edit, number)
        identity = model.identity()
        name = [identity["denoiser_digest"], identity["classifier_digest"], digest({"starts": starts})]
        path = self.cache / "-".join(map(str, [*name, seed, f"{self.guidance}.safetensors"]))
        if not path.is_file():
            with muted():
                edits = model.edit(
                    model.image.in_units(starts),
                    self.classes[label],
                    method="noise",
                    strength=edit.strength,
                    steps=edit.steps,
                    guidance=edit.guidance * self.guidance,
                    keep=False,
                    seed=seed,
                )
            sureness = torch.tensor([record["after"] or 0.0 for record in edits.manifest["edits"]])
            write_tensors(path, {"planes": torch.stack(edits.planes(edits.images)), "sureness": sureness})
        return read_tensors(path)
