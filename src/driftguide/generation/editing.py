"""Editing real images: to another class, or under a mask."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from driftguide.aims.aim import Aim, Inpainting, Restraint
from driftguide.aims.class_names import find_classes
from driftguide.aims.classes import ClassifierAim, Conditioning, take_turns
from driftguide.aims.classifiers import GuidingClassifier
from driftguide.backbones.backbone import Backbone
from driftguide.data.pixels import to_pil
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
from driftguide.generation.writer import Batch
from driftguide.options import ClassNames
from driftguide.plots.maps import overlay
from driftguide.results import EditRecord, Manifest
from driftguide.sampling.defaults import Defaults, Recommendations
from driftguide.sampling.editing import RoundTrip
from driftguide.sampling.grids import make_grid
from driftguide.sampling.registry import as_sampler
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import listing
from driftguide.support.tensors import digest
from driftguide.support.world import World

_SAMPLERS = {"invert": "dpmpp", "noise": "dpmpp-sde"}
_STEPS = 20
# Half a step of 8 bits: below this an error does not show in a file.
_MIN_ERROR = 1 / 510
# Between these probabilities of its class, an image goes from being edited in full to being left alone.
_KEPT = (0.25, 0.6)


class EditRun(RealImageRun):
    """Noises or inverts each original, then comes back down twice: unguided, and towards the aims."""

    def __init__(
        self,
        backbone: Backbone,
        classifier: GuidingClassifier | None,
        images: Pictures | Sequence[Pictures],
        classes: ClassNames,
        identity: Manifest,
        asked: Mapping[str, Any],
    ) -> None:
        schedule = backbone.schedule
        masked = "mask" in asked
        method = asked.get("method", "noise" if masked or asked.get("n", 1) > 1 else "invert")
        strength = asked.get("strength", 1.0 if masked else edit_strength(backbone))
        self._inverts = method == "invert"
        self._backbone = backbone
        request, settings = plan_guidance(backbone, classifier, classes, asked, _defaults(method, classifier))
        self._steers = bool(request.plan.aims)
        self._check(request.plan.sampler.rows_per_image, settings, asked)
        self._classes = next(
            (a for a in request.plan.aims if isinstance(a, ClassifierAim) and a.labels), None
        )
        self._keeps = asked.get("keep", True) and not masked

        self._originals = originals = Originals(images, backbone.codec.image, asked.get("size"))
        sizes = [shape[1:] for shape in originals.shapes]
        self._mask = read_mask(asked["mask"], set(sizes), asked.get("size")) if masked else None
        if not backbone.crops and set(sizes) != {backbone.codec.image.shape[1:]}:
            log.warning(
                f"The model sees each image as a whole, at {backbone.codec.image}, so changes have no finer "
                "detail. One that was trained with `crop` works at the images' own resolution."
            )
        source = _source_class(backbone, asked)
        self._as_they_are: list[Aim] = [Conditioning([source])] if source or backbone.needs_labels else []
        labelled = request.manifest["classes"] and backbone.classes
        aims = [*request.plan.aims, *([] if labelled else self._as_they_are)]
        levels = _levels(schedule, settings, strength)
        request = with_stages(
            request, replace(request.plan, stages=[Stage(levels)], aims=aims, stream=Stream.EDITING)
        )
        manifest: Manifest = {
            **request.manifest,
            "settings": request.manifest["settings"] | {"steps": len(levels) - 1},
            "method": method,
            "strength": strength,
            "keep": self._keeps,
            "source_class": source,
            "images": originals.sources,
            "inputs_digest": originals.digest + ("" if self._mask is None else digest({"mask": self._mask})),
            "mask": source_name(asked["mask"]) if masked else None,
            "masked_share": None if self._mask is None else float(self._mask.float().mean()),
        }
        headings = ("original", "result", "change")
        super().__init__(replace(request, manifest=manifest), sizes, headings, identity, asked)
        self.peak = originals.peak
        self.step_count *= 1 + sum([self._inverts, self._steers])
        self._stems = map_stems(originals.names)
        self._records: list[EditRecord] = []
        self._change = torch.zeros(())
        self._maps: list[Tensor] | None = None
        """Kept only if the results are."""

    def collect(self, world: World) -> Edits:
        self._maps = []
        samples = super().collect(world)
        originals = stacked([self._original(index // self.each) for index in range(self.count)])
        return Edits(**vars(samples), originals=originals, maps=stacked(self._maps))

    def working_size(self, number: int) -> tuple[int, ...]:
        return self.sizes[number] if self._backbone.crops else self._backbone.codec.image.shape[1:]

    def results(self, indices: range, tick: Callable[[], None]) -> Batch:
        plan = self.plan_for(indices)
        originals = [self._original(index // self.each) for index in indices]
        seen = self._as_seen(originals, plan)
        before = self._probabilities(seen, indices)
        unguided: list[Tensor] = []
        edited = finished(self.walk(self._frames(plan, indices, seen, before, unguided), tick))
        results = [at_full_size(*one, self._mask) for one in zip(originals, seen.cpu(), edited, strict=True)]
        after = self._probabilities(self._as_seen(results, plan), indices)
        errors = map(rms, finished(unguided[0]) - seen.cpu())
        files: dict[str, bytes] = {}
        for row, (index, name, error) in enumerate(
            zip(indices, self.classes_of(indices), errors, strict=True)
        ):
            record: EditRecord = {
                "index": index,
                "source": self._originals.names[index // self.each],
                "map": self._stems[index // self.each],
                "class": name,
                "before": round(float(before[0][row]), 4) if before else None,
                "after": round(float(after[0][row]), 4) if after else None,
                "reached": bool(after[1][row]) if after else None,
                "change": rms(results[row] - originals[row]),
                "reconstruction_error": error,
            }
            files |= self._note(record, originals[row], results[row])
        if indices.stop == self.count:
            self._warn_of_misses()
        return Batch(indices, results, self.classes_of(indices), files)

    def manifest(self) -> Manifest:
        manifest: Manifest = {**super().manifest(), "edits": list(self._records)}
        if errors := [record["reconstruction_error"] for record in self._records]:
            manifest["reconstruction_error"] = fmean(errors)
            manifest["reconstruction_psnr"] = fmean(-20 * math.log10(max(e, _MIN_ERROR)) for e in errors)
        return manifest

    def resume(self, earlier: Manifest) -> int:
        first = super().resume(earlier)
        self._records = earlier["edits"][:first]
        return first

    def _original(self, number: int) -> Tensor:
        image = self._originals.image(number).clamp(-1, 1)
        return with_channels(image, max(len(image), self._backbone.codec.image.channels))

    def _as_seen(self, images: Sequence[Tensor], plan: Plan) -> Tensor:
        channels, *size = plan.backbone.codec.image.shape
        seen = [resized(with_channels(image, channels), size).clamp(-1, 1) for image in images]
        return torch.stack(seen).to(plan.backbone.device)

    def _probabilities(self, images: Tensor, indices: range) -> tuple[Tensor, Tensor] | None:
        """Of each image's class, and whether the classifier would name that class."""
        if not self._classes:
            return None
        classifier = self._classes.classifier
        every = classifier.probabilities(self._backbone, images).cpu()
        own = every[range(len(images)), take_turns(self._classes.labels, indices)]
        return own, own >= (every.amax(1) if classifier.exclusive else 0.5)

    def _frames(
        self,
        plan: Plan,
        indices: range,
        seen: Tensor,
        before: tuple[Tensor, Tensor] | None,
        unguided: list[Tensor],
    ) -> Iterator[Frame]:
        """All passes in turn. Where the unguided one ends is put into `unguided`."""
        start = known = plan.backbone.codec.encode(seen)
        held: list[Aim] = [] if self._mask is None else [Inpainting(known, mask_at(self._mask, known))]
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
        unguided.append(self.decode(frame.step.x))
        calls += frame.network_calls
        if before and self._keeps and self._inverts:
            need = ((_KEPT[1] - before[0]) / (_KEPT[1] - _KEPT[0])).clamp(0, 1)
            held.append(Restraint(broadcast(need, known)))
        for frame in replace(plan, aims=[*plan.aims, *held]).frames(indices, start) if self._steers else ():
            yield frame._replace(network_calls=calls + frame.network_calls)

    def _note(self, record: EditRecord, original: Tensor, result: Tensor) -> dict[str, bytes]:
        """Return the files of the input's map, once its last result is in."""
        self._records.append(record)
        change = change_map(original, result, self._mask)
        if record["index"] < self.PICTURED:
            pictures = [to_pil(original), to_pil(result), overlay(original, change)]
            self.sheet.add(record["source"], _remark(record), pictures)
        place = record["index"] % self.each
        self._change = (self._change if place else 0) + change / self.each
        if place < self.each - 1:
            return {}
        if self._maps is None:
            return map_files(record["map"], original, self._change)
        self._maps.append(self._change)
        return {}

    def _warn_of_misses(self) -> None:
        if missed := [record["source"] for record in self._records if record["reached"] is False]:
            log.warning(
                f"{len(missed):,} of {self.count:,} results did not reach their class: "
                f"{listing(missed, 5)}. A "
                "higher `strength` or `cap` may get them there."
            )

    def _check(self, rows_per_image: int, settings: Settings, asked: Mapping[str, Any]) -> None:
        if self._inverts and not (self._steers or "mask" in asked):
            raise InputError(
                "There is nothing to change. Give `classes` to turn into, a `mask` to paint, or `n` or "
                "`method` noise for variations."
            )
        if rows_per_image > 1 or (self._inverts and settings.sampler != "dpmpp"):
            raise InputError("Inversion needs dpmpp, and `method` noise any sampler but smc. Drop `sampler`.")


def _remark(record: EditRecord) -> str:
    if record["after"] is None:
        return record["class"] or ""
    verdict = "" if record["reached"] else "not reached"
    return f"{record['class']}\n{record['before']:.0%} → {record['after']:.0%}\n{verdict}"


def _defaults(method: str, classifier: GuidingClassifier | None) -> Defaults:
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
    top = min(max(1, reached), settings.span[1])
    return make_grid(schedule, min(max(2, settings.steps), top + 1), settings.grid, (0, top))


def edit_strength(backbone: Backbone) -> float:
    """The default `strength` of an edit without a mask."""
    return 0.3 if backbone.crops else 0.75
