"""Making samples of a rare class that teach.

A sample from noise is an easy one, and shows little beyond the few examples. So each sample here is an edit
of real items, which lends the rare class the variety of the common ones, and lies near the border to them.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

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
    examples: Tensor
    """For each sample, the index of the real item of its class that it was made for."""
    sources: Tensor
    """For each sample, the index of the real item that it took the most from."""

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
        edits = self.model.kind.augmenting.edits
        parts = []
        with progress_bar("Sampling", sum(missing.values())) as advance:
            for label, total in missing.items():
                for turn, edit in enumerate(edits[:total]):
                    count = len(range(turn, total, len(edits)))
                    parts.append(self._samples(label, count, edit, missing, advance))
        return Synthetic(*map(torch.cat, zip(*parts, strict=True)))

    def _samples(
        self, label: int, count: int, edit: Edit, missing: Mapping[int, int], advance: Callable[[float], None]
    ) -> Synthetic:
        planes, labels = self.real
        made = math.ceil(count * (1 + edit.surplus))
        members = (labels == label).nonzero()[:, 0]
        common = (~torch.isin(labels, torch.tensor([-1, *missing]))).nonzero()[:, 0]
        examples = members[torch.arange(made) % len(members)]
        partners = common[look_alikes(planes[members], planes[common], made)]
        starts = planes[examples].lerp(planes[partners], edit.look_alike_share)
        batches = []
        for number, batch in enumerate(starts.split(_SAVED_TOGETHER)):
            batches.append(self._edited(batch, label, edit, number))
            advance(len(batch) * count / made)
        results = torch.cat([batch["planes"] for batch in batches])
        sureness = torch.cat([batch["sureness"] for batch in batches])
        kept = sureness.argsort(descending=True, stable=True)[:count].sort().values
        sources = partners if edit.look_alike_share > 0.5 else examples
        return Synthetic(results[kept], labels[examples[kept]], examples[kept], sources[kept])

    def _edited(self, starts: Tensor, label: int, edit: Edit, number: int) -> Tensors:
        """The `planes` of one batch of edits, and the guiding classifier's `sureness` of their class."""
        model = self.model
        turn = model.kind.augmenting.edits.index(edit)
        seed = int(generator(self.seed, label, Stream.EDITING, turn << 32 | number).integers(2**63))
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


def look_alikes(examples: Tensor, others: Tensor, count: int) -> Tensor:
    """Indices into `others`. The examples take turns to choose the nearest one that is still free."""
    distances = torch.cdist(examples.flatten(1), others.flatten(1))
    chosen = torch.empty(min(count, len(others)), dtype=torch.long)
    for turn in range(len(chosen)):
        chosen[turn] = distances[turn % len(examples)].argmin()
        distances[:, chosen[turn]] = math.inf
    return chosen[torch.arange(count) % len(chosen)]
