"""What all edits share: the inputs at the model's size, the classifier's verdicts, and the maps."""

import math
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import ClassVar, NamedTuple, cast

import torch
from PIL import Image
from torch import Tensor

from driftguide.aims.aim import Aim, Inpainting
from driftguide.aims.attributes import AttributeAim
from driftguide.aims.class_names import find_classes
from driftguide.aims.classifiers import LocatingClassifier
from driftguide.aims.conditions import Conditioning
from driftguide.aims.steering import Goals, Steering
from driftguide.aims.targets import ClassTarget, Verdict
from driftguide.backbones.backbone import Backbone
from driftguide.data.pixels import resized
from driftguide.diffusion.schedule import Level
from driftguide.generation.changes import at_full_size, change_map, map_stems, mask_at
from driftguide.generation.jobs.job import ChangeMap, Report, Result, Work
from driftguide.generation.jobs.real_images import RealDataJob, RealDataReport, rms
from driftguide.generation.masks import read_mask
from driftguide.generation.originals import Originals, with_channels
from driftguide.generation.plan import Frame, Plan, Stage, finished
from driftguide.generation.planning import Draft, Order
from driftguide.generation.request import EditRequest
from driftguide.kinds.kind import input_name
from driftguide.kinds.registry import kind_of
from driftguide.results import EditRecord, Json, Manifest
from driftguide.sampling.defaults import Defaults
from driftguide.sampling.grids import make_grid
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import listing
from driftguide.support.tensors import digest

# Half a step of 8 bits: below this an error does not show in a file.
_MIN_ERROR = 1 / 510


@dataclass(frozen=True)
class EditOrder(Order[EditRequest]):
    request_type = EditRequest

    @cached_property
    def originals(self) -> Originals:
        originals = Originals(self.request, kind_of(self.backbone.codec.image), self.request.mask)
        model = self.backbone.codec.image
        if not self.backbone.crops and {shape[1:] for shape in originals.shapes} != {model.shape[1:]}:
            log.warning(
                f"The model sees each image as a whole, at {model}, so changes have no finer detail. "
                "One that was trained with `crop` works at the images' own resolution."
            )
        return originals

    @cached_property
    def mask(self) -> Tensor | None:
        request = self.request
        sizes = {shape[1:] for shape in self.originals.shapes}
        return None if request.mask is None else read_mask(request.mask, sizes, request.size)

    @property
    def input_count(self) -> int:
        return len(self.originals)

    @property
    def rows(self) -> int | None:
        return None if self.backbone.crops else self.input_count * self.request.each

    @property
    def locates(self) -> bool:
        """Whether a classifier that knows where a class shows has been given a target."""
        steering = self.steering
        has_target = steering.classifier_labels or steering.targets or steering.goals.avoid
        return isinstance(self.classifier, LocatingClassifier) and bool(has_target)

    @cached_property
    def finds_defects(self) -> bool:
        """Whether the one goal is the locator's class without defects, and nothing asks for another job."""
        request = self.request
        goals = request.goals
        is_free = request.keep and request.mask is None and request.method != "invert"
        if not (self.locator and self.backbone.crops and is_free) or replace(goals, classes=None).is_given:
            return False
        return self.locator.is_asked_by(goals.classes, self.classifier.classes if self.classifier else [])

    @cached_property
    def steering(self) -> Steering:
        """With no classifier to guide it, a repair of defects is plain inpainting."""
        if self.classifier or not self.finds_defects:
            return super().steering
        return Order(replace(self.request, goals=Goals()), self.backbone, None).steering

    def variant(self, number: int) -> bool:
        return self.is_masked(number)

    def is_masked(self, number: int) -> bool:
        """Whether only a part of that input may change: what is under the mask, and its gaps.

        With no goal, a table that has gaps is only to be filled, so nothing in its other rows may change.
        """
        gapped = self.originals.gapped
        return self.mask is not None or number in gapped or bool(gapped and not self.request.goals.is_given)

    def mask_of(self, number: int, planes: Tensor) -> Tensor | None:
        """The places at which that input may change, or None if all of it may."""
        if not (self.originals.gapped and self.is_masked(number)):
            return self.mask
        return planes.isnan() if self.mask is None else planes.isnan() | self.mask

    def keeps(self, number: int) -> bool:
        """Whether that input is left alone as far as it meets the aims already."""
        return self.request.keep and not self.is_masked(number)


class EditBatch(NamedTuple):
    """The inputs of one batch, at the size and with the channels at which the model sees them."""

    plan: Plan
    indices: Sequence[int]
    images: Tensor
    masks: Tensor | None
    verdicts: list[Verdict]


class Edited(NamedTuple):
    images: Tensor
    unguided: Tensor | None = None
    """What the same steps give with no aim."""
    records: Sequence[Json] = ()
    """The job's own entries in each result's record."""


EditWalk = Generator[Frame, None, Edited]


class EditJob(RealDataJob):
    order_type = EditOrder
    method: ClassVar[str]
    """The value of the option `method` that describes this job."""

    def __init__(self, order: EditOrder, number: int) -> None:
        request = order.request
        backbone = order.backbone
        self.order = order
        self.is_masked = order.is_masked(number)
        self.keeps = order.keeps(number)
        if request.keep and "keep" in request.named and (order.mask is not None or not self.can_keep(order)):
            raise InputError("A mask or fresh noise changes every input, so `keep` cannot hold. Drop it.")
        if request.false_alarms and not order.finds_defects:
            raise InputError("`false_alarms` is for repairing what a model's locator finds. Drop it.")
        draft = Draft.of(order, self.defaults(order))
        self.steers = bool(draft.plan.aims)
        self.attributes = next((aim for aim in draft.aims if isinstance(aim, AttributeAim)), None)
        source_class = _source_class(order)
        self.unchanged_aims: list[Aim] = []
        """The aims under which the network takes the inputs as they are now."""
        if source_class or backbone.needs_labels:
            self.unchanged_aims.append(Conditioning([source_class]))
        strength = request.strength or (1.0 if self.is_masked else edit_strength(backbone))
        levels = _levels(draft, strength)
        plan = replace(draft.plan, stages=[Stage(levels)])
        if not (order.steering.classes and backbone.classes):
            plan = plan.with_aims(*self.unchanged_aims)
        originals = order.originals
        super().__init__(order, draft, plan, originals.shapes, originals.forms, originals.destinations)
        self.stems = map_stems(originals.names)
        self.manifest["settings"]["steps"] = len(levels) - 1
        self.manifest.update(
            {"method": self.method, "strength": strength, "keep": self.keeps, "source_class": source_class}
        )
        self.manifest.update(_describe_inputs(order))

    @classmethod
    @abstractmethod
    def defaults(cls, order: EditOrder) -> Defaults: ...

    @classmethod
    def can_keep(cls, order: EditOrder) -> bool:
        """Whether the option `keep` can have an effect on some input."""
        return True

    @abstractmethod
    def edit(self, batch: EditBatch) -> EditWalk: ...

    def working_size(self, number: int) -> tuple[int, ...]:
        return self.shapes[number][1:] if self.order.backbone.crops else self.kind.format.shape[1:]

    def original(self, index: int) -> Tensor:
        """The input of that result, with NaN in its gaps."""
        return self.kind.clipped(self.order.originals.planes(index // self.each))

    def run(self, indices: Sequence[int]) -> Work:
        plan = self.plan_for(indices)
        given = list(map(self.original, indices))
        originals = [image.nan_to_num() for image in given]
        masks = [
            self.order.mask_of(index // self.each, one) for index, one in zip(indices, given, strict=True)
        ]
        seen = self._as_seen(originals, plan)
        before = self.verdicts(seen, indices)
        small_masks = [mask_at(mask, seen) for mask in masks if mask is not None]
        batch = EditBatch(plan, indices, seen, torch.stack(small_masks) if small_masks else None, before)
        edited, unguided, own_records = yield from self.edit(batch)

        changes = zip(originals, _round_trip(seen, plan), finished(edited, plan.backbone), masks, strict=True)
        results = [self.kind.clipped(at_full_size(*change)) for change in changes]
        after = self.verdicts(self._as_seen(results, plan), indices)
        records = [self._record(row, index, before, after) for row, index in enumerate(indices)]
        for record, original, result in zip(records, originals, results, strict=True):
            record["change"] = rms(result - original)
        for record, own in zip(records, own_records, strict=False):
            record.update(own)
        if unguided is not None:
            for record, error in zip(records, finished(unguided, plan.backbone) - seen.cpu(), strict=True):
                record["reconstruction_error"] = rms(error)
        items = self.order.originals.items
        slots = [self.slot(index)._replace(exact=items[index // self.each].read_exact()) for index in indices]
        return list(map(Result, slots, results, records, given))

    @property
    def descents(self) -> int:
        return 2 if self.steers and self.order.request.reconstruction_error else 1

    def descend(self, batch: EditBatch, known: Tensor, start: Tensor, *more_aims: Aim) -> EditWalk:
        """Come down from `start`, and if asked also with no aim. `known` is the encoded input."""
        plan = batch.plan
        held = [] if batch.masks is None else [Inpainting(known, plan.backbone.codec.mask(batch.masks))]
        unguided = None
        if self.order.request.reconstruction_error or not self.steers:
            plain = replace(plan, aims=[*self.unchanged_aims, *held], cfg_scale=1.0)
            unguided = yield from plain.descend(batch.indices, start)
            if not self.steers:
                return Edited(unguided, unguided)
        guided = yield from plan.with_aims(*held, *more_aims).descend(batch.indices, start)
        return Edited(guided, unguided)

    def verdicts(self, images: Tensor, indices: Sequence[int]) -> list[Verdict]:
        return self.attributes.verdicts(images, indices) if self.attributes else []

    def report(self) -> Report:
        return _EditReport(self)

    def _as_seen(self, images: Sequence[Tensor], plan: Plan) -> Tensor:
        model = plan.backbone.codec.image
        seen = torch.stack(
            [resized(with_channels(image, model.channels), model.shape[1:]) for image in images]
        )
        return (seen.clamp(-1, 1) if model.bounded else seen).to(plan.backbone.device)

    def _record(self, row: int, index: int, before: Sequence[Verdict], after: Sequence[Verdict]) -> Json:
        """A result's names and the classifier's verdicts. See `EditRecord`."""
        number = index // self.each
        targets = self.attributes.targets if self.attributes else []
        of_classes = [at for at, one in enumerate(targets) if isinstance(one, ClassTarget) and one.labels]

        def probability(verdicts: Sequence[Verdict]) -> float | None:
            each = [float(verdicts[at].reading[row]) for at in of_classes]
            return round(math.prod(each), 4) if each else None

        record: Json = {
            "index": index,
            "source": self.order.originals.names[number],
            "map": self.stems[number],
            "class": self.slot(index).label,
            "before": probability(before),
            "after": probability(after),
            "reached": all(after[at].met[row] for at in of_classes) if of_classes else None,
        }
        readings = {
            name: {
                "wanted": self.targets(index)[name],
                "before": float(f"{first.reading[row]:.6g}"),
                "after": float(f"{last.reading[row]:.6g}"),
            }
            for target, first, last in zip(targets, before, after, strict=True)
            if (name := target.attribute.name) in self.order.steering.targets
        }
        return record | {"targets": readings} if readings else record


def edit_strength(backbone: Backbone) -> float:
    """The default `strength` of an edit without a mask."""
    return 0.5 if backbone.crops else 0.75


def _source_class(order: EditOrder) -> str | None:
    asked = order.request.source_class
    classes = order.backbone.classes
    if asked is None:
        return None
    if not classes:
        raise InputError("`source_class` needs a model that was trained with `conditional`. Drop it.")
    return classes[find_classes(asked, classes)[0]]


def _levels(draft: Draft, strength: float) -> list[Level]:
    """A grid that starts where `strength` of the signal is given up."""
    schedule = draft.plan.backbone.schedule
    settings = draft.settings
    settings.levels(schedule)  # Refuses a number of steps that no grid has.
    reached = int(((1 - schedule.alpha_bars.sqrt()) <= strength).sum()) - 1
    # No inversion reaches pure noise.
    top = min(max(1, reached), settings.span[1], int((schedule.alpha_bars > 0).sum()) - 1)
    return make_grid(schedule, min(max(2, settings.steps), top + 1), settings.grid, (0, top))


def _describe_inputs(order: EditOrder) -> Manifest:
    mask = order.mask
    if mask is None:
        return {"inputs_digest": order.originals.digest, "mask": None, "masked_share": None}
    return {
        "inputs_digest": order.originals.digest + digest({"mask": mask}),
        "mask": input_name(order.request.mask),
        "masked_share": float(mask.float().mean()),
    }


@torch.no_grad()
def _round_trip(images: Tensor, plan: Plan) -> Tensor:
    """Images encoded and decoded again. What the codec alone loses is no change of the edit's."""
    codec = plan.backbone.codec
    return (images if codec.is_exact else codec.decode(codec.encode(images)).clamp(-1, 1)).cpu()


class _EditReport(RealDataReport):
    """Adds each input's map, which is the mean over its results."""

    records_key = "edits"

    def __init__(self, job: EditJob) -> None:
        super().__init__(("original", "result", "change"))
        self._job = job
        self._mean_change = torch.zeros(())

    def add(self, result: Result) -> Result:
        super().add(result)
        each = self._job.each
        number, turn = divmod(result.slot.position, each)
        original, change = self._change(result)
        self._mean_change = change / each + (self._mean_change if turn else 0)
        if turn < each - 1:
            return result
        return replace(result, map=ChangeMap(self._job.stems[number], original, self._mean_change))

    def resume(self, earlier: Manifest, saved: Iterator[Result]) -> int:
        unmapped = earlier["count"] - earlier["count"] % self._job.each
        for result in saved:
            (self.add if result.slot.position >= unmapped else super().add)(result)
        return len(self.records)

    def _given(self, result: Result) -> Tensor:
        return self._job.original(result.slot.position) if result.original is None else result.original

    def _change(self, result: Result) -> tuple[Tensor, Tensor]:
        """A result's input with its gaps at 0, and the map of their difference."""
        given = self._given(result)
        original = given.nan_to_num()
        mask = self._job.order.mask_of(result.slot.position // self._job.each, given)
        return original, change_map(original, result.planes, mask)

    def row(self, result: Result) -> tuple[str, list[Image.Image]]:
        kind = self._job.kind
        # A resumed run has only the saved result, and must draw the same sheet.
        original, change = self._change(replace(result, planes=result.slot.kind.as_saved(result.planes)))
        pictures = [kind.picture(self._given(result)), kind.picture(result.planes)]
        pictures.append(kind.change_picture(original, result.planes, change))
        return _remark(cast(EditRecord, result.record)), pictures

    def listing(self) -> Manifest:
        listed: Manifest = {"images": self._job.order.originals.sources}
        listed["edits"] = cast(list[EditRecord], list(self.records))
        if outcomes := [record["outcome"] for record in self.records if "outcome" in record]:
            listed["outcomes"] = {name: outcomes.count(name) for name in ("repaired", "failed", "sound")}
        errors = [
            record["reconstruction_error"] for record in self.records if "reconstruction_error" in record
        ]
        if errors:
            listed["reconstruction_error"] = fmean(errors)
            listed["reconstruction_psnr"] = fmean(-20 * math.log10(max(one, _MIN_ERROR)) for one in errors)
        return listed

    def finish(self) -> None:
        if missed := [record["source"] for record in self.records if record["reached"] is False]:
            log.warning(
                f"{len(missed):,} of {len(self.records):,} results did not reach their class: "
                f"{listing(missed, 5)}. A higher `guidance` or `strength` may get them there."
            )


def _remark(record: EditRecord) -> str:
    lines = [record["class"] or ""]
    if record["after"] is not None:
        lines.append(f"{record['before']:.0%} → {record['after']:.0%}")
        lines.append("" if record["reached"] else "not reached")
    for name, target in record.get("targets", {}).items():
        lines.append(f"{name} {target['before']:.3g} → {target['after']:.3g}")
    return "\n".join(lines[:4])
