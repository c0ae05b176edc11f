"""From classes by name and options to a `Plan`, with a message for whatever cannot work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from driftguide import options
from driftguide.aims.aim import Aim, OwnGuides, Prompting
from driftguide.aims.class_names import find_blend, find_classes
from driftguide.aims.classes import ClassifierAim, Conditioning
from driftguide.aims.classifiers import GuidingClassifier, Running
from driftguide.aims.directions import Directions
from driftguide.aims.targets import TargetAim, Targets, find_targets
from driftguide.backbones.backbone import Backbone
from driftguide.diffusion.schedule import MAX_FINAL_ALPHA_BAR, Level, Schedule
from driftguide.diffusion.spectrum import GaussianImages, Spectrum
from driftguide.generation.baseline import Baseline
from driftguide.generation.examples import Examples, example_defaults
from driftguide.generation.plan import Plan, Stage
from driftguide.generation.settings import Settings, resolve
from driftguide.guidance.autoguidance import Autoguidance
from driftguide.guidance.compose import Guidance
from driftguide.options import ClassNames
from driftguide.plots.series import Bands
from driftguide.results import Manifest
from driftguide.sampling.defaults import CLEAN_GUIDE_DEFAULTS, Defaults
from driftguide.sampling.grids import make_grid
from driftguide.sampling.registry import SAMPLERS
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import find_name, listing
from driftguide.support.tensors import digest

# A sketch starts where this little of the signal is left. Above it a classifier sees nothing.
_SKETCH_ALPHA_BAR = 0.0015


@dataclass(frozen=True)
class Request:
    """A plan, with what a run and its manifest need to know about it."""

    plan: Plan
    known_classes: Sequence[str]
    manifest: Manifest
    max_batch: int | None = None
    repeatable: bool = True
    """False if it holds the user's own code, which a manifest cannot describe."""
    spectrum: Spectrum | None = None
    """The model's own, or else one that its classifier or its examples bring."""
    bands: Bands = field(default_factory=dict)


def class_names(backbone: Backbone, classifier: GuidingClassifier | None) -> list[str]:
    """The classes that can be asked for."""
    return list((classifier or backbone).classes)


def idle_settings(backbone: Backbone, classifier: GuidingClassifier | None) -> set[str]:
    """Those for which the model lacks a part."""
    parts = {"directions": classifier and classifier.profiles, "snapshot_guidance": backbone.snapshot}
    return {name for name, part in parts.items() if not part}


class _Wanted(NamedTuple):
    known: list[str]
    names: list[str]
    """They take turns over the images."""
    labels: list[int]
    """These three are in the classifier's numbers."""
    blend: dict[int, float]
    avoid: list[int]

    @classmethod
    def find(
        cls,
        backbone: Backbone,
        classifier: GuidingClassifier | None,
        examples: Examples | None,
        classes: ClassNames,
        asked: Mapping[str, Any],
    ) -> "_Wanted":
        """Labelled examples bring their own classes, and with none named, all of them take turns."""
        own = class_names(backbone, classifier)
        of_examples = examples.classes if examples else []
        known = of_examples or own
        named = classes not in (None, [], ())
        if not classifier and (asked.get("blend") or asked.get("avoid") or (named and not known)):
            raise InputError(
                f"{backbone.name} has no classifier, so it cannot steer by class. Give `classifier` or "
                "labelled examples as `like`, or make one with `driftguide train-classifier`."
            )
        found = find_classes(classes, known) if named else list(range(len(of_examples)))
        labels = found if classifier and not of_examples else []
        avoid = sorted(set(find_classes(asked.get("avoid"), own)))
        return cls(
            known, [known[label] for label in found], labels, find_blend(asked.get("blend"), own), avoid
        )

    @property
    def of_classifier(self) -> bool:
        return bool(self.labels or self.blend or self.avoid)


def plan_sampling(
    backbone: Backbone, classifier: GuidingClassifier | None, classes: ClassNames, asked: Mapping[str, Any]
) -> Request:
    """The way from noise to images."""
    if not backbone.diffuses:
        return _plan_decoding(backbone, {"classes": classes or None, **asked})
    request, settings = plan_guidance(backbone, classifier, classes, asked)
    if backbone.needs_labels:
        _check_labels(backbone, request.manifest["classes"])
    levels = settings.levels(backbone.schedule)
    polish_below = int(levels[settings.steps - 1].index) if settings.polish_steps else 0
    plan = replace(request.plan, stages=[Stage(levels, polish_below=polish_below)])
    if settings.snapshot_guidance and not backbone.snapshot:
        raise InputError(f"`snapshot_guidance` needs a snapshot, and {backbone.name} has none. Drop it.")
    plan = replace(plan, snapshot_guidance=settings.snapshot_guidance)
    if not request.spectrum:
        for name in filter(dict(settings).get, ("sketch_steps", "autoguidance")):
            raise InputError(
                f"`{name}` needs the model's spectrum, and it has none. Drop it, or store one with "
                "`driftguide tune`."
            )
        return with_stages(request, plan)
    gaussian = GaussianImages(request.spectrum, backbone.codec.image.shape, backbone.device)
    if settings.autoguidance:
        plan = replace(plan, autoguidance=Autoguidance(gaussian.denoiser, settings.autoguidance))
    # Where signal is left, x_t is not N(0, I), and the spectrum knows better.
    if settings.sketch_steps or levels[0].alpha_bar > MAX_FINAL_ALPHA_BAR:
        sketch = _sketch_levels(backbone.schedule, settings.sketch_steps, levels[0])
        plan = replace(plan, stages=[Stage(sketch, sketch=True), *plan.stages], prior=gaussian)
    return with_stages(request, plan)


def baseline_of(backbone: Backbone) -> Baseline:
    every_class = "all" if backbone.needs_labels else None
    return Baseline(backbone, lambda: plan_sampling(backbone, None, every_class, {"seed": 0}).plan)


def plan_guidance(
    backbone: Backbone,
    classifier: GuidingClassifier | None,
    classes: ClassNames,
    asked: Mapping[str, Any],
    *job: Defaults,
) -> tuple[Request, Settings]:
    """The aims, the sampler and the settings. The stages and the start are left to the job."""
    examples = Examples.read(backbone, asked) if "like" in asked else None
    targets = _targets(backbone, classifier, asked)
    others = dict(targets)
    if classifier and classifier.classes and classifier.attributes[0].name in targets:
        if classes not in (None, [], ()):
            raise InputError(
                f"`classes` and `targets` both name the {classifier.attributes[0].name}. Drop one."
            )
        classes = others.pop(classifier.attributes[0].name)
    wanted = _Wanted.find(backbone, classifier, examples, classes, asked)
    own_aims = _own_aims(asked)
    sees_clean_data = any(guidance.sees_clean_data for guidance in Plan(backbone, 0, aims=own_aims).guidances)
    later = [classifier.defaults] if classifier and (wanted.of_classifier or others or not examples) else []
    later += [CLEAN_GUIDE_DEFAULTS] if sees_clean_data else []
    later += job
    if examples and 0 not in (asked.get("scale"), asked.get("directions")):
        later.append(example_defaults(backbone, from_noise=not job))
    settings, sampler, _ = resolve(backbone, later, asked)

    precision = asked.get("precision", "auto")
    aims = list(own_aims)
    if classifier and wanted.of_classifier:
        guide_to = classifier.guides(backbone, Running(settings.through_denoiser, precision))
        aims.append(ClassifierAim(classifier, wanted.labels, wanted.blend, wanted.avoid, guide_to))
    strength = Guidance([], settings.scale, settings.cap, settings.interval)
    if classifier and others:
        network = classifier.outputs(backbone, precision)
        aims.append(TargetAim(classifier.attributes, others, network, strength, classifier.errors))
    if wanted.names and backbone.classes:
        aims.append(Conditioning(wanted.names))
    prompts = {name: asked[name] for name in ("prompt", "negative_prompt") if asked.get(name)}
    for name in prompts if not backbone.takes_prompts else ():
        raise InputError(f"{backbone.name} reads no text. Drop `{name}`, or use a Stable Diffusion pipeline.")
    if prompts:
        aims.append(Prompting(prompts.get("prompt", ""), prompts.get("negative_prompt", "")))
    directions = _directions(backbone, classifier, examples, wanted, settings, asked)
    if directions and directions.weight:
        aims.append(directions)
    plan = Plan(
        backbone,
        asked["seed"],
        sampler=sampler,
        aims=aims,
        strength=strength,
        cfg_scale=settings.cfg_scale,
        clip=settings.clip,
        precision=precision,
    )
    ordinary = classifier is not None and classifier.noise_aware is None
    _refuse_idle_options(
        plan, asked, ordinary=ordinary, reads_tables=bool(job and backbone.codec.image.units)
    )

    unused = {"directions", *idle_settings(backbone, classifier)}
    unused |= set() if plan.guidances else {"scale", "cap", "interval"}
    unused |= set() if backbone.classes or prompts else {"cfg_scale"}
    unused |= set() if ordinary and wanted.of_classifier else {"through_denoiser"}
    unused |= {"steps", "grid", "span"} if settings.respacing or settings.times else set()
    unused |= set() if settings.times else {"times"}
    known = class_names(backbone, classifier)
    manifest: Manifest = {
        "classes": wanted.names,
        "blend": {known[label]: weight for label, weight in wanted.blend.items()},
        "avoid": [known[label] for label in wanted.avoid],
        "own_guide": "guide" in asked,
        "aims": [aim.describe() for aim in asked.get("aims", ())],
        "settings": settings.model_dump(mode="json", exclude=unused),
    }
    manifest.update(prompts)  # type: ignore[typeddict-item]
    if directions:
        manifest["settings"]["directions"] = directions.weight
        manifest["directions_digest"] = digest(directions.profiles)
    if classifier and targets:
        manifest["target_turns"] = (
            {classifier.attributes[0].name: wanted.names} if wanted.labels else {}
        ) | others
    if examples:
        manifest["like"] = examples.sources
    if own_options := sampler.model_dump(mode="json", exclude=set(Settings.model_fields)):
        manifest["sampler_options"] = own_options
    repeatable = not own_aims and sampler.name in SAMPLERS
    max_batch = classifier.max_batch if classifier else None
    steering = directions if directions and directions.weight else None
    spectrum = next(
        (part.spectrum for part in (backbone, classifier, steering) if part and part.spectrum), None
    )
    bands = (backbone.bands or {}) | ((classifier and classifier.bands) or {})
    return Request(plan, wanted.known, manifest, max_batch, repeatable, spectrum, bands), settings


def _targets(backbone: Backbone, classifier: GuidingClassifier | None, asked: Mapping[str, Any]) -> Targets:
    if not asked.get("targets"):
        return {}
    if classifier is None:
        raise InputError(
            f"{backbone.name} has no classifier for `targets`. Make one with `driftguide train-classifier`."
        )
    return find_targets(asked["targets"], classifier.attributes)


def _directions(
    backbone: Backbone,
    classifier: GuidingClassifier | None,
    examples: Examples | None,
    wanted: _Wanted,
    settings: Settings,
    asked: Mapping[str, Any],
) -> Directions | None:
    """The examples' directions, or else the classifier's. Scale 0 is the unguided model, and has none."""
    weight = settings.directions if settings.scale else 0.0
    if examples:
        baseline = baseline_of(backbone)
        return examples.directions(baseline, wanted.names, weight, asked["seed"]) if weight else None
    if classifier and classifier.profiles and classifier.spectrum and wanted.labels:
        # With no cap, a sampler is the published algorithm.
        published = not settings.cap and "directions" not in asked
        return Directions(
            classifier.profiles, classifier.spectrum, wanted.labels, 0.0 if published else weight
        )
    if asked.get("directions"):
        raise InputError("`directions` needs `like`, or one of the `classes` of a classifier that has them.")
    return None


def with_stages(request: Request, plan: Plan) -> Request:
    """The request, completed by a plan that has its stages."""
    interval = plan.strength.interval
    if interval and not any(interval[0] <= timestep <= interval[1] for timestep in plan.timesteps):
        shown = listing(list(map(str, plan.timesteps)), 12)
        raise InputError(f"No step falls in the interval {interval}. The timesteps are {shown}.")
    manifest: Manifest = {
        **request.manifest,
        "precision": plan.backbone.precision(plan.precision),
        "timesteps": [int(level.index) for level in plan.stages[-1].levels[:-1]],
    }
    if (schedule := plan.backbone.schedule).is_continuous:
        manifest["times"] = [float(schedule.time(level)) for level in plan.stages[-1].levels[:-1]]
    return replace(request, plan=plan, manifest=manifest)


def _plan_decoding(backbone: Backbone, asked: Mapping[str, Any]) -> Request:
    for name, value in asked.items():
        if value is not None and name not in (*options.Batching.__annotations__, "progress"):
            raise InputError(
                f"{backbone.name} is a VAE: it makes an image in one step, which cannot be guided or tuned. "
                f"Drop `{name}`, or use a DDPM."
            )
    return Request(Plan(backbone, asked["seed"]), [], {"classes": []})


def _own_aims(asked: Mapping[str, Any]) -> list[Aim]:
    aims = asked.get("aims", ())
    if not (isinstance(aims, Sequence) and all(isinstance(aim, Aim) for aim in aims)):
        raise InputError("`aims` must be a list of `driftguide.Aim`. A plain function goes in `guide`.")
    return [OwnGuides(asked["guide"]), *aims] if "guide" in asked else list(aims)


def _sketch_levels(schedule: Schedule, steps: int, end: Level) -> list[Level]:
    """Evenly spaced levels from heavy noise down to `end`, which is the last of them."""
    if not steps:
        return [end]
    start = max(schedule.noisier_than(_SKETCH_ALPHA_BAR)[0] - 1, int(end.index) + steps)
    if start >= len(schedule):
        raise InputError("The `span` leaves no room above it for a sketch. Lower its upper end.")
    return make_grid(schedule, steps + 1, "uniform", (int(end.index), start))[:-1]


def _check_labels(backbone: Backbone, names: Sequence[str]) -> None:
    if not names or any(find_name(name, backbone.classes) is None for name in names):
        raise InputError(
            f"{backbone.name} was trained with a label on every image, so `classes` must name one of its "
            f"own: {listing(backbone.classes, 10)}."
        )


def _refuse_idle_options(plan: Plan, asked: Mapping[str, Any], *, ordinary: bool, reads_tables: bool) -> None:
    """An option that could have no effect is a mistake that must not pass in silence."""
    if "cfg_scale" in asked and not (plan.backbone.classes or plan.backbone.takes_prompts):
        raise InputError("`cfg_scale` needs a model that was trained with `conditional`. Use `scale`.")
    if plan.clip and not plan.backbone.codec.bounded:
        raise InputError("This model's state has no range to `clip` it to. Drop that.")
    if plan.backbone.needs_labels and plan.cfg_scale != 1:
        raise InputError("This model never learned to do without a label, so `cfg_scale` must be 1.")
    for name in (
        asked.keys() & options.Reading.__annotations__ if "like" not in asked and not reads_tables else ()
    ):
        raise InputError(f"`{name}` is for reading the data of `like`. Drop it.")
    if "through_denoiser" in asked and not ordinary:
        raise InputError("`through_denoiser` needs a `classifier` that never saw noise. Drop it.")
    if "scale" in asked and plan.aims and not plan.guidances:
        other = "directions" if "like" in asked else "cfg_scale"
        raise InputError(f"`scale` needs a classifier, and none steers here. Use `{other}`.")
    if asked.get("scale") and not plan.aims:
        log.warning("No class was asked for, so the scale has no effect.")
    if plan.sampler.needs_guide and not plan.guidances:
        raise InputError(f"The sampler {plan.sampler.name} needs a classifier or a guide. Give `classes`.")
