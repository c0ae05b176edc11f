"""From a request to a plan's aims, sampler and settings. The stages and the start are left to the job."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Generic, Self, TypeVar

from driftguide.aims.baseline import Baseline
from driftguide.aims.classifiers import GuidingClassifier
from driftguide.aims.example_sets import ExampleSets
from driftguide.aims.registry import AIMS
from driftguide.aims.steering import Goals, RequestedAim, Steering, match_classes
from driftguide.backbones.backbone import Backbone
from driftguide.generation.plan import Plan
from driftguide.generation.presets import STRENGTHS, resolve
from driftguide.generation.request import Request, SampleRequest
from driftguide.generation.stages import from_noise
from driftguide.guidance.compose import Guidance
from driftguide.locating.locator import Locator
from driftguide.results import Manifest
from driftguide.sampling.defaults import Defaults
from driftguide.sampling.registry import SAMPLERS
from driftguide.sampling.settings import GRID, Settings
from driftguide.support.errors import InputError
from driftguide.support.names import listing

R = TypeVar("R", bound=Request, covariant=True)

_ALWAYS_MAY_BE_OFF = ("cap", "directions")
_GRADIENT = "a class or a target that a classifier steers to"
_NEEDED_BY = {
    "scale": _GRADIENT,
    "cap": _GRADIENT,
    "interval": _GRADIENT,
    "cfg_scale": "a prompt, or a class of a model that was trained with `conditional`",
    "directions": "`like`, or one of the `classes` of a classifier that has directions",
    "through_denoiser": "a class of a `classifier` that never saw noise",
}
"""The settings that act through an aim, and what each needs."""


@dataclass(frozen=True)
class Order(Generic[R]):
    """A request, together with the model that is to carry it out."""

    request_type: ClassVar[type[Request]]
    request: R
    backbone: Backbone
    classifier: GuidingClassifier | None
    locator: Locator | None = None

    @property
    def input_count(self) -> int:
        """The number of inputs. A request for samples counts as one."""
        return 1

    @property
    def rows(self) -> int | None:
        """How many images of the model's size there are to run together, if that is known."""
        return None

    def variant(self, number: int) -> Hashable:
        """Inputs whose variants differ need jobs with settings of their own."""
        return None

    @cached_property
    def steering(self) -> Steering:
        request = self.request
        like = request.goals.like
        examples = None if like is None else ExampleSets.read(like, self.backbone, request.reading)
        known, labels, targets = match_classes(request.goals, self.backbone, self.classifier, examples)
        return Steering(
            goals=request.goals,
            backbone=self.backbone,
            classifier=self.classifier,
            examples=examples,
            baseline=baseline_of(self.backbone),
            user_settings=request.choices.settings,
            guidance=request.choices.guidance,
            seed=request.seed,
            precision=self.backbone.precision(request.precision, request.batch_size or self.rows),
            from_noise=isinstance(request, SampleRequest),
            known_classes=known,
            labels=labels,
            targets=targets,
        )


class SampleOrder(Order[SampleRequest]):
    request_type = SampleRequest

    @property
    def rows(self) -> int | None:
        return self.request.n


@dataclass(frozen=True)
class Draft:
    """A plan that has no stages yet, with the settings and the aims that it was made from."""

    plan: Plan
    settings: Settings
    steering: Steering
    aims: Sequence[RequestedAim]

    @classmethod
    def of(cls, order: Order[Request], *job: Defaults) -> Self:
        steering = order.steering
        backbone = order.backbone
        of_aims = [defaults for aim in AIMS if (defaults := aim.defaults(steering))]
        # A classifier's settings would not suit examples that steer alone.
        classifier = order.classifier if steering.asks_classifier or not steering.examples else None
        of_classifier = classifier.defaults if classifier else None
        settings, sampler, _ = resolve(backbone, of_classifier, order.request.choices, [*of_aims, *job])
        aims = [built for aim in AIMS if (built := aim.build(steering, settings))]
        plan = Plan(
            backbone,
            steering.seed,
            sampler=sampler,
            aims=[aim for aim in aims if aim.acts],
            strength=Guidance([], settings.scale, settings.cap, settings.interval),
            cfg_scale=settings.cfg_scale,
            clip=settings.clip,
            precision=steering.precision,
        )
        draft = cls(plan, settings, steering, aims)
        draft._refuse_idle_settings()
        if plan.clip and not backbone.codec.bounded:
            raise InputError("This model's state has no range to `clip` it to. Drop that.")
        if sampler.needs_guide and not plan.guidances:
            raise InputError(f"The sampler {sampler.name} needs a classifier or a guide. Give `classes`.")
        return draft

    @cached_property
    def settings_used(self) -> set[str]:
        return {name for aim in self.aims for name in aim.settings_used}

    @property
    def is_repeatable(self) -> bool:
        """False if the plan holds the user's own code, which a manifest cannot describe."""
        goals = self.steering.goals
        return goals.guide is None and not goals.aims and self.plan.sampler.name in SAMPLERS

    def from_noise(self) -> Plan:
        """The plan for sampling. If the model has no spectrum, its classifier or its examples may."""
        parts = (self.plan.backbone, self.steering.classifier, *(aim for aim in self.aims if aim.acts))
        spectrum = next((part.spectrum for part in parts if part and part.spectrum), None)
        return from_noise(self.plan, self.settings, spectrum)

    def _refuse_idle_settings(self) -> None:
        """Refuse an option that could have no effect, unless it asks for just what happens."""
        user = self.steering.user_settings
        guidance = self.steering.guidance
        steers = bool(self.plan.aims)
        # A strength of 0 asks for unguided results, which a run with no aims does give.
        may_be_off = _ALWAYS_MAY_BE_OFF if steers else STRENGTHS
        allowed = self.settings_used | {name for name in may_be_off if user.is_off(name)}
        if self.plan.backbone.needs_labels:
            allowed.add("cfg_scale")  # It has been checked to be 1.
        if idle := sorted(user.named & _NEEDED_BY.keys() - allowed):
            remedy = "Use `guidance`" if steers else "Drop it"
            raise InputError(f"`{idle[0]}` needs {_NEEDED_BY[idle[0]]}. {remedy}.")
        has_strength = self.settings_used & {"guidance", *STRENGTHS}
        if not has_strength and guidance not in ((1,) if steers else (0, 1)):
            raise InputError(
                "`guidance` needs a classifier's class, a target, examples or a prompt. Drop it."
            )

    def manifest(self, plan: Plan) -> Manifest:
        """The manifest's account of the aims and the settings. `plan` is this draft's, with its stages."""
        self._check_interval(plan)
        levels = plan.stages[-1].levels[:-1]
        settings = self.settings.model_dump(mode="json", exclude=self._unused_settings())
        manifest: Manifest = {
            "classes": self.steering.classes,
            "blend": {},
            "avoid": [],
            "own_guide": False,
            "aims": [],
            "guidance": self.steering.guidance,
            "precision": plan.precision,
            "timesteps": [int(level.index) for level in levels],
        }
        for aim in self.aims:
            own = aim.manifest()
            settings |= own.pop("settings", {})
            manifest.update(own)
        manifest["settings"] = settings
        if sampler_options := plan.sampler.model_dump(mode="json", exclude=set(Settings.model_fields)):
            manifest["sampler_options"] = sampler_options
        if (schedule := plan.backbone.schedule).is_continuous:
            manifest["times"] = [float(schedule.time(level)) for level in levels]
        return manifest

    def _unused_settings(self) -> set[str]:
        backbone = self.plan.backbone
        unused = _NEEDED_BY.keys() - self.settings_used
        if backbone.classes:
            unused.discard("cfg_scale")
        if not backbone.snapshot:
            unused.add("snapshot_guidance")
        if self.settings.lists_timesteps:
            unused.update(GRID)
        if not self.settings.times:
            unused.add("times")
        return unused

    def _check_interval(self, plan: Plan) -> None:
        interval = plan.strength.interval
        if interval and not any(interval[0] <= timestep <= interval[1] for timestep in plan.timesteps):
            shown = listing(list(map(str, plan.timesteps)), 12)
            raise InputError(f"No step falls in the interval {interval}. The timesteps are {shown}.")


def plan_unguided(backbone: Backbone, *, labelled: bool, seed: int = 0) -> Plan:
    """A plan for a model's own samples. If they are `labelled`, the network's classes take turns."""
    request = SampleRequest(goals=Goals(classes="all" if labelled else None), seed=seed)
    return Draft.of(SampleOrder(request, backbone, None)).from_noise()


def baseline_of(backbone: Backbone) -> Baseline:
    labelled = backbone.needs_labels
    return Baseline(backbone, lambda count: plan_unguided(backbone, labelled=labelled).images(range(count)))
