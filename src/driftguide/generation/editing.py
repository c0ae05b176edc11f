"""Editing real images: to another class, or under a mask."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from torch import Tensor

from driftguide.aims.aim import Aim, Inpainting
from driftguide.aims.class_names import find_classes
from driftguide.aims.classes import Conditioning
from driftguide.aims.classifiers import GuidingClassifier
from driftguide.backbones.backbone import Backbone
from driftguide.diffusion.noise import Stream
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.schedule import Level, Schedule
from driftguide.generation.edit_inputs import Originals, Pictures, read_mask, source_name
from driftguide.generation.plan import Frame, Stage
from driftguide.generation.planning import plan_guidance, with_stages
from driftguide.generation.run import Run
from driftguide.generation.samples import Edits
from driftguide.generation.settings import Settings
from driftguide.options import ClassNames
from driftguide.plots.edits import EditSheet
from driftguide.results import EditRecord, Manifest
from driftguide.sampling.defaults import Defaults, Recommendations
from driftguide.sampling.editing import RoundTrip
from driftguide.sampling.grids import make_grid
from driftguide.sampling.registry import as_sampler
from driftguide.support.errors import InputError
from driftguide.support.world import World

EDIT_STRENGTH = 0.75
_SAMPLERS = {"invert": "dpmpp", "noise": "dpmpp-sde"}
_STEPS = 20
_UNUSED_SETTINGS = (
    "span",
    "respacing",
    "particles",
    "autoguidance",
    "snapshot_guidance",
    "sketch_steps",
    "polish_steps",
)
# Half a step of 8 bits: below this an error does not show in a file.
_MIN_ERROR = 1 / 510


class EditRun(Run):
    """Noises or inverts each original, then comes back down twice: unguided, and towards the aims."""

    PICTURED = 30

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
        method = asked.get("method", "noise" if masked else "invert")
        strength = asked.get("strength", 1.0 if masked else EDIT_STRENGTH)
        self._inverts = method == "invert"
        job = _defaults(method, classifier)
        request, settings = plan_guidance(backbone, classifier, classes, asked, job)
        self._steers = bool(request.plan.aims)
        self._check(request.plan.sampler.rows_per_image, settings, asked)

        self._originals = Originals(images, backbone.codec.image)
        self._mask = read_mask(asked["mask"], self._originals, backbone.codec.image) if masked else None
        held = [] if self._mask is None else [Inpainting(self._originals.images, self._mask)]
        source = _source_class(backbone, asked)
        as_they_are: list[Aim] = [Conditioning([source])] if source or backbone.needs_labels else []
        labelled = request.manifest["classes"] and backbone.classes
        aims = [*request.plan.aims, *([] if labelled else as_they_are), *held]
        levels = _levels(schedule, settings, strength)
        trip = RoundTrip()
        sampler = as_sampler(trip.down) if self._inverts else request.plan.sampler
        plan = replace(
            request.plan, stages=[Stage(levels)], sampler=sampler, aims=aims, stream=Stream.EDITING
        )
        self._unguided = replace(plan, aims=[*as_they_are, *held], cfg_scale=1.0)
        self._inversion = replace(self._unguided, aims=as_they_are, sampler=as_sampler(trip.up))

        request = with_stages(request, plan)
        used = {
            name: value
            for name, value in request.manifest["settings"].items()
            if name not in _UNUSED_SETTINGS
        }
        manifest: Manifest = {
            **request.manifest,
            "settings": used | {"steps": len(levels) - 1},
            "method": method,
            "strength": strength,
            "source_class": source,
            "images": self._originals.sources,
            "inputs_digest": self._inputs_digest(),
            "mask": source_name(asked["mask"]) if masked else None,
            "masked_share": None if self._mask is None else float(self._mask.float().mean()),
        }
        super().__init__(replace(request, manifest=manifest), len(self._originals), identity, asked)
        self.step_count *= 1 + sum([self._inverts, self._steers])
        self._sheet = EditSheet()
        self._records: list[EditRecord] = []

    def collect(self, world: World) -> Edits:
        return Edits(**vars(super().collect(world)), originals=self._originals.images(range(self.count)))

    def frames(self, indices: range) -> Iterator[Frame]:
        backbone = self.plan.backbone
        start = backbone.codec.encode(self._originals.images(indices).to(backbone.device))
        calls = 0
        if self._inverts:
            for frame in self._inversion.frames(indices, start):
                yield frame
            start = frame.step.x
            calls = frame.network_calls
        else:
            start = diffuse(start, self.plan.stages[0].levels[0], self.plan.noise(indices).start())
        for frame in self._unguided.frames(indices, start):
            yield frame
        self._reconstructions = self.decode(frame.step.x)
        calls += frame.network_calls
        if self._steers:
            for frame in self.plan.frames(indices, start):
                yield frame
            calls += frame.network_calls
        self.network_calls = calls

    def generate(self, indices: range, tick: Callable[[], None]) -> Tensor:
        originals = self._originals.images(indices)
        results = self._within_mask(super().generate(indices, tick), originals)
        reconstructions = self._within_mask(self._reconstructions, originals)
        for row, (index, name) in enumerate(zip(indices, self.classes_of(indices), strict=True)):
            record: EditRecord = {
                "index": index,
                "source": self._originals.name(index),
                "class": name,
                "reconstruction_error": _rms(reconstructions[row] - originals[row]),
                "change": _rms(results[row] - originals[row]),
            }
            self._records.append(record)
            if index < self.PICTURED:
                self._sheet.add(record, originals[row], reconstructions[row], results[row])
        return results

    def pictures(self) -> Mapping[str, bytes]:
        return {} if self._resumed else {"sheet.png": self._sheet.png()}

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

    def _check(self, rows_per_image: int, settings: Settings, asked: Mapping[str, Any]) -> None:
        if self._inverts and not (self._steers or "mask" in asked):
            raise InputError(
                "There is nothing to change. Give `classes` to turn into, a `mask` to paint, or `method` "
                "noise for variations."
            )
        if rows_per_image > 1 or (self._inverts and settings.sampler != "dpmpp"):
            raise InputError("Inversion needs dpmpp, and `method` noise any sampler but smc. Drop `sampler`.")

    def _within_mask(self, images: Tensor, originals: Tensor) -> Tensor:
        images = images.cpu().clamp(-1, 1)
        return images if self._mask is None else images.where(self._mask, originals)

    def _inputs_digest(self) -> str:
        """So that a stopped run is finished only from the same pixels."""
        hashed = hashlib.sha256(b"" if self._mask is None else self._mask.numpy().tobytes())
        for index in range(len(self._originals)):
            hashed.update(self._originals.images(range(index, index + 1)).numpy().tobytes())
        return hashed.hexdigest()[:16]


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


def _rms(difference: Tensor) -> float:
    """As a share of the range from black to white."""
    return round(float(difference.square().mean().sqrt() / 2), 5)
