"""Editing real images: to another class, or under a mask."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driftguide import options
from driftguide.aims.aim import Aim, Inpainting, Restraint
from driftguide.aims.class_names import find_classes
from driftguide.aims.classes import Conditioning
from driftguide.aims.classifiers import GuidingClassifier, LocatingClassifier
from driftguide.backbones.backbone import Backbone
from driftguide.diffusion.noise import Stream
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.schedule import Level, Schedule, broadcast
from driftguide.generation.changes import at_full_size, change_map, map_stems, mask_at
from driftguide.generation.masks import read_mask
from driftguide.generation.originals import Originals, Pictures, resized, source_name, with_channels
from driftguide.generation.plan import Frame, Plan, Stage, finished
from driftguide.generation.planning import plan_guidance, with_stages
from driftguide.generation.real_images import RealImageRun, rms
from driftguide.generation.samples import Edits, map_files, stacked
from driftguide.generation.settings import Settings
from driftguide.generation.verdicts import EditJudge, Verdicts, near_a_cause, places
from driftguide.generation.writer import Batch
from driftguide.options import ClassNames
from driftguide.plots.maps import overlay
from driftguide.plots.pictures import picture
from driftguide.results import EditRecord, Manifest
from driftguide.sampling.defaults import Defaults, Recommendations
from driftguide.sampling.editing import RoundTrip
from driftguide.sampling.grids import make_grid
from driftguide.sampling.registry import as_sampler
from driftguide.support.console import log
from driftguide.support.declarations import only
from driftguide.support.errors import InputError
from driftguide.support.names import listing
from driftguide.support.tensors import digest
from driftguide.support.world import World

_SAMPLERS = {"invert": "dpmpp", "noise": "dpmpp-sde"}
_STEPS = 20
_REPAIR_STEPS = 5
_REPAIR_ROUNDS = 3
_REPAIR_CAP = 0.05
# Half a step of 8 bits: below this an error does not show in a file.
_MIN_ERROR = 1 / 510


class _Pass(NamedTuple):
    """What one batch goes down from, and with."""

    plan: Plan
    indices: range
    seen: Tensor
    masks: Tensor | None
    before: Verdicts


class EditRun(RealImageRun):
    """Noises or inverts each original, then comes back down twice: unguided, and towards the aims.

    A classifier that knows where a class shows has only those places painted anew.
    """

    def __init__(
        self,
        backbone: Backbone,
        classifier: GuidingClassifier | None,
        images: Pictures | Sequence[Pictures],
        classes: ClassNames,
        identity: Manifest,
        asked: Mapping[str, Any],
    ) -> None:
        self._backbone = backbone
        reading: Any = only(options.Reading, asked) if "like" not in asked else {}
        self._originals = originals = Originals(images, backbone.codec.image, asked.get("size"), **reading)
        masked = "mask" in asked or originals.has_gaps
        self._keeps = asked.get("keep", True) and not masked
        named = bool(classes not in (None, [], ()) or asked.get("targets"))
        locates = isinstance(classifier, LocatingClassifier)
        paints = masked or (locates and named) or asked.get("n", 1) > 1
        method = asked.get("method", "noise" if paints else "invert")
        strength = asked.get("strength", 1.0 if masked else edit_strength(backbone))
        self._inverts = method == "invert"
        job = _defaults(method, classifier, repairs=locates and named and self._keeps)
        request, settings = plan_guidance(backbone, classifier, classes, asked, job)
        self._steers = bool(request.plan.aims)
        self._check(request.plan.sampler.rows_per_image, settings, masked)
        self._judge = EditJudge(request.plan, classifier)
        self._repairs = self._keeps and self._judge.locates and not self._inverts
        self._cap = settings.cap

        sizes = [shape[1:] for shape in originals.shapes]
        self._mask = read_mask(asked["mask"], set(sizes), asked.get("size")) if "mask" in asked else None
        if not backbone.crops and set(sizes) != {backbone.codec.image.shape[1:]}:
            log.warning(
                f"The model sees each image as a whole, at {backbone.codec.image}, so changes have no finer "
                "detail. One that was trained with `crop` works at the images' own resolution."
            )
        source = _source_class(backbone, asked)
        self._as_they_are: list[Aim] = [Conditioning([source])] if source or backbone.needs_labels else []
        labelled = request.manifest["classes"] and backbone.classes
        aims = [*request.plan.aims, *([] if labelled else self._as_they_are)]
        levels = _levels(backbone.schedule, settings, strength)
        plan = replace(request.plan, stages=[Stage(levels)], aims=aims, stream=Stream.EDITING)
        request = with_stages(request, plan)
        manifest: Manifest = {
            **request.manifest,
            "settings": request.manifest["settings"] | {"steps": len(levels) - 1},
            "method": method,
            "strength": strength,
            "keep": self._keeps,
            "source_class": source,
            "images": originals.sources,
            "inputs_digest": originals.digest + ("" if self._mask is None else digest({"mask": self._mask})),
            "mask": source_name(asked["mask"]) if "mask" in asked else None,
            "masked_share": None if self._mask is None else float(self._mask.float().mean()),
        }
        headings = ("original", "result", "change")
        super().__init__(replace(request, manifest=manifest), sizes, headings, identity, asked)
        self.peak = originals.peak
        self.step_count *= _REPAIR_ROUNDS if self._repairs else 1 + self._inverts + self._steers
        self._stems = map_stems(originals.names)
        self._records: list[EditRecord] = []
        self._change = torch.zeros(())
        self._maps: list[Tensor] | None = None
        """Kept only if the results are."""

    def collect(self, world: World) -> Edits:
        self._maps = []
        samples = super().collect(world)
        originals = self.in_units(
            stacked([self._original(index // self.each) for index in range(self.count)])
        )
        return Edits(**vars(samples), originals=originals, maps=stacked(self._maps))

    def working_size(self, number: int) -> tuple[int, ...]:
        return self.sizes[number] if self._backbone.crops else self._backbone.codec.image.shape[1:]

    def results(self, indices: range, tick: Callable[[], None]) -> Batch:
        plan = self.plan_for(indices)
        given = [self._original(index // self.each) for index in indices]
        masks = list(map(self._painted, given))
        originals = [image.nan_to_num() for image in given]
        seen = self._as_seen(originals, plan)
        before = self._judge.verdicts(seen, indices)
        small_masks = (
            None
            if masks[0] is None
            else torch.stack([mask_at(mask, seen) for mask in masks if mask is not None])
        )
        unguided: list[Tensor] = []
        batch = _Pass(plan, indices, seen, small_masks, before)
        frames = self._repair(batch) if self._repairs else self._frames(batch, unguided)
        edited = finished(self.walk(frames, tick, plan.backbone.codec), plan.backbone)
        codec = plan.backbone.codec
        # What the codec alone loses is no change.
        unedited = seen if codec.is_exact else self.decode(codec.encode(seen)).clamp(-1, 1)
        results = [at_full_size(*one) for one in zip(originals, unedited.cpu(), edited, masks, strict=True)]
        results = [image if self.image.units else image.clamp(-1, 1) for image in results]
        after = self._judge.verdicts(self._as_seen(results, plan), indices)
        files: dict[str, bytes] = {}
        for row, (index, name) in enumerate(zip(indices, self.classes_of(indices), strict=True)):
            record: EditRecord = {
                "index": index,
                "source": self._originals.names[index // self.each],
                "map": self._stems[index // self.each],
                "class": name,
                "before": before.probability(row),
                "after": after.probability(row),
                "reached": after.reached(row),
                "change": rms(results[row] - originals[row]),
            }
            if unguided:
                record["reconstruction_error"] = rms(unguided[0][row] - seen[row].cpu())
            if after.readings:
                record["targets"] = {
                    target: {
                        "wanted": wanted,
                        "before": before.readings[row][target],
                        "after": after.readings[row][target],
                    }
                    for target, wanted in self.targets_of(range(index, index + 1))[0].items()
                    if target in after.readings[row]
                }
            files |= self._note(record, given[row], results[row], masks[row])
        if indices.stop == self.count:
            self._warn_of_misses()
        return Batch(indices, results, self.classes_of(indices), files)

    def manifest(self) -> Manifest:
        manifest: Manifest = {**super().manifest(), "edits": list(self._records)}
        if errors := [record["reconstruction_error"] for record in self._records if not self._repairs]:
            manifest["reconstruction_error"] = fmean(errors)
            manifest["reconstruction_psnr"] = fmean(-20 * math.log10(max(e, _MIN_ERROR)) for e in errors)
        return manifest

    def resume(self, earlier: Manifest) -> int:
        first = super().resume(earlier)
        self._records = earlier["edits"][:first]
        return first

    def _original(self, number: int) -> Tensor:
        image = self._originals.image(number)
        return (
            image
            if self.image.units
            else with_channels(image.clamp(-1, 1), max(len(image), self.image.channels))
        )

    def _painted(self, original: Tensor) -> Tensor | None:
        if not self._originals.has_gaps:
            return self._mask
        return original.isnan() if self._mask is None else original.isnan() | self._mask

    def _as_seen(self, images: Sequence[Tensor], plan: Plan) -> Tensor:
        channels, *size = plan.backbone.codec.image.shape
        seen = torch.stack([resized(with_channels(image, channels), size) for image in images])
        return (seen.clamp(-1, 1) if self.image.bounded else seen).to(plan.backbone.device)

    def _frames(self, batch: _Pass, unguided: list[Tensor]) -> Iterator[Frame]:
        """All passes in turn. Where the unguided one ends is put into `unguided`."""
        plan, indices, seen, masks, before = batch
        codec = plan.backbone.codec
        start = known = codec.encode(seen)
        held: list[Aim] = [] if masks is None else [Inpainting(known, codec.mask(masks))]
        trip = RoundTrip()
        plan = replace(plan, sampler=as_sampler(trip.down)) if self._inverts else plan
        plain = replace(plan, aims=[*self._as_they_are, *held], cfg_scale=1.0)
        calls = 0
        if self._inverts:
            inversion = replace(plain, aims=self._as_they_are, sampler=as_sampler(trip.up))
            for frame in inversion.frames(indices, start):
                yield frame
            start = frame.step.x
            calls = frame.network_calls
        else:
            start = diffuse(start, plan.stages[0].levels[0], plan.noise(indices).start())
        for frame in plain.frames(indices, start):
            yield frame._replace(network_calls=calls + frame.network_calls)
        unguided.append(finished(self.decode(frame.step.x), plan.backbone))
        calls += frame.network_calls
        if self._keeps and self._inverts and (need := before.need()) is not None:
            held.append(Restraint(broadcast(need, known)))
        for frame in replace(plan, aims=[*plan.aims, *held]).frames(indices, start) if self._steers else ():
            yield frame._replace(network_calls=calls + frame.network_calls)

    def _repair(self, batch: _Pass) -> Iterator[Frame]:
        """Paint the blamed places anew. An image that still lacks its class is then looked at again."""
        plan, indices, x, _, verdicts = batch
        calls = 0
        allowed = None
        for turn in range(_REPAIR_ROUNDS):
            if turn:
                verdicts = self._judge.verdicts(x, indices)
                if verdicts.has_classes.all():
                    return
            blame = self._judge.blame(x, indices)
            allowed = near_a_cause(blame) if allowed is None else allowed
            painted = places(blame, verdicts) * allowed
            if turn:
                painted *= broadcast(~verdicts.has_classes, painted)
            start = diffuse(
                x, plan.stages[0].levels[0], plan.noise(indices).after(turn * self.step_count)(-1)
            )
            aims = [*plan.aims, Restraint(1.0, self._cap), Inpainting(x, painted)]
            for frame in replace(plan, aims=aims).frames(indices, start):
                yield frame._replace(network_calls=calls + frame.network_calls)
            calls += frame.network_calls
            x = frame.step.x.clamp(-1, 1)

    def _note(
        self, record: EditRecord, given: Tensor, result: Tensor, mask: Tensor | None
    ) -> dict[str, bytes]:
        """Return the files of the input's map, once its last result is in."""
        self._records.append(record)
        original = given.nan_to_num()
        change = change_map(original, result, mask)
        if record["index"] < self.PICTURED:
            pictures = [picture(given, self.image), picture(result, self.image)]
            pictures.append(
                picture(result - original, self.image) if self.image.is_series else overlay(original, change)
            )
            self.sheet.add(record["source"], _remark(record), pictures)
        place = record["index"] % self.each
        self._change = (self._change if place else 0) + change / self.each
        if place < self.each - 1:
            return {}
        if self._maps is not None:
            self._maps.append(self._change)
            return {}
        return {} if self.image.is_series else map_files(record["map"], original, self._change)

    def _warn_of_misses(self) -> None:
        if missed := [record["source"] for record in self._records if record["reached"] is False]:
            log.warning(
                f"{len(missed):,} of {self.count:,} results did not reach their class: {listing(missed, 5)}. "
                "A higher `strength` or `cap` may get them there."
            )

    def _check(self, rows_per_image: int, settings: Settings, masked: bool) -> None:
        if self._inverts and not (self._steers or masked):
            raise InputError(
                "There is nothing to change. Give `classes` to turn into, a `mask` to paint, or `n` or "
                "`method` noise for variations."
            )
        if rows_per_image > 1 or (self._inverts and settings.sampler != "dpmpp"):
            raise InputError("Inversion needs dpmpp, and `method` noise any sampler but smc. Drop `sampler`.")


def _remark(record: EditRecord) -> str:
    lines = [record["class"] or ""]
    if record["after"] is not None:
        lines += [
            f"{record['before']:.0%} → {record['after']:.0%}",
            "" if record["reached"] else "not reached",
        ]
    lines += [
        f"{name} {one['before']:.3g} → {one['after']:.3g}" for name, one in record.get("targets", {}).items()
    ]
    return "\n".join(lines[:4])


def _defaults(method: str, classifier: GuidingClassifier | None, *, repairs: bool) -> Defaults:
    if repairs and method == "noise":
        # Few first-order steps fill a place with what is likely, so that little but the defect differs.
        values = {"sampler": "ddim", "steps": _REPAIR_STEPS, "cap": _REPAIR_CAP}
        return Defaults("an edit", values, {"ddim": {"eta": 1.0}}, ignores_qualities=True)
    # A classifier of the noisy pixels has a smooth gradient, which needs fewer steps than any other guide's.
    smooth = classifier is not None and not classifier.defaults.ignores_qualities
    recommended: Recommendations = {
        "dpmpp": {"steps": _STEPS // 2 if smooth else _STEPS, "scale": 60.0, "cap": 0.6},
        "dpmpp-sde": {"steps": _STEPS},
    }
    values = {"sampler": _SAMPLERS[method], "directions": 0.0}
    return Defaults("an edit", values, recommended, ignores_qualities=True)


def _source_class(backbone: Backbone, asked: Mapping[str, Any]) -> str | None:
    if "source_class" not in asked:
        return None
    if not backbone.classes:
        raise InputError("`source_class` needs a model that was trained with `conditional`. Drop it.")
    return backbone.classes[find_classes(asked["source_class"], backbone.classes)[0]]


def _levels(schedule: Schedule, settings: Settings, strength: float) -> list[Level]:
    """A grid from where `strength` of the signal is given up."""
    settings.levels(schedule)  # Refuses a number of steps that no grid has.
    reached = int(((1 - schedule.alpha_bars.sqrt()) <= strength).sum()) - 1
    # No inversion reaches pure noise.
    top = min(max(1, reached), settings.span[1], int((schedule.alpha_bars > 0).sum()) - 1)
    return make_grid(schedule, min(max(2, settings.steps), top + 1), settings.grid, (0, top))


def edit_strength(backbone: Backbone) -> float:
    """The default `strength` of an edit without a mask."""
    return 0.5 if backbone.crops else 0.75
