"""Everything that decides a sample besides the model, the aims and the seed, and where it comes from."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from driftguide import options
from driftguide.backbones.backbone import Backbone
from driftguide.diffusion.process import Variance
from driftguide.diffusion.schedule import Level, Schedule
from driftguide.sampling.defaults import Defaults
from driftguide.sampling.grids import Spacing, grid_at, make_grid, respaced_grid
from driftguide.sampling.registry import DEFAULT_SAMPLER, SAMPLERS, Sampler, as_sampler
from driftguide.sampling.samplers import Form
from driftguide.support.console import log
from driftguide.support.declarations import Declared, declarations, given
from driftguide.support.errors import InputError, check_choice
from driftguide.support.records import Record

USER = "you"
_DECLARED = declarations(options.Sampling.__annotations__)
_STEPS_BY_QUALITY = {"fast": 0.5, "best": 2}
_GRID = ("steps", "grid", "span")
_LISTS = ("respacing", "times")
_SHORTCUTS = ("sketch_steps", "polish_steps")


class Settings(Record):
    """`options.py` says what each means. A default here is the value at which a setting has no effect."""

    sampler: str
    steps: int
    grid: Spacing
    span: tuple[int, int]
    scale: float
    cap: float = 0.0
    directions: float = 0.0
    interval: tuple[int, int] | None = None
    form: Form = "score"
    cfg_scale: float
    eta: float = 0.0
    variance: Variance | None = None
    clip: bool
    respacing: str | None = None
    times: list[float] | None = None
    autoguidance: float = 0.0
    snapshot_guidance: float = 0.0
    sketch_steps: int = 0
    polish_steps: int = 0
    particles: int = 1
    through_denoiser: bool = True

    def levels(self, schedule: Schedule) -> list[Level]:
        if self.times is not None:
            return grid_at(schedule, self.times)
        if self.respacing:
            return respaced_grid(schedule, self.respacing)
        return make_grid(schedule, self.steps + self.polish_steps, self.grid, self.span)


class Resolved(NamedTuple):
    settings: Settings
    sampler: Sampler
    origins: dict[str, str]
    """For each setting, the defaults that it came from."""


def resolve(backbone: Backbone, later: Sequence[Defaults], asked: Mapping[str, Any]) -> Resolved:
    """Go down one list of defaults, in which each overrides those above it, setting by setting.

    `later` holds those of the classifier, the aims and the job.
    """
    schedule = backbone.schedule
    asked = given({name: asked.get(name) for name in (*Settings.model_fields, "quality")})
    quality = asked.pop("quality", "balanced")
    files = [backbone.defaults, *later]
    named = [layer.values["sampler"] for layer in files if "sampler" in layer.values]
    sampler = as_sampler(asked.get("sampler") or [DEFAULT_SAMPLER, *named][-1])
    owner = next((layer for layer in reversed(later) if layer.qualities), None)
    has_qualities = sampler.name == DEFAULT_SAMPLER and not any(
        layer.ignores_qualities and layer is not owner for layer in later
    )
    qualities = owner.qualities if owner else backbone.qualities
    measured = qualities.get(quality, {}) if has_qualities else {}
    # A quality comes just before the file that holds it.
    files.insert(files.index(owner) if owner else 0, Defaults(f"the quality {quality}", measured))

    layers = [
        Defaults("driftguide", _general_defaults(backbone)),
        Defaults("the sampler", {**sampler.defaults, **_shared_options(sampler)}),
        backbone.measured,
        *files,
    ]
    if quality in _STEPS_BY_QUALITY:
        # A file's `steps` are those of the balanced quality, so another quality has the last word on them.
        usual = _merge(layers, sampler, schedule).settings
        layers.append(Defaults(f"the quality {quality}", _timesteps_of(quality, measured, usual)))
    _check(asked, sampler)
    chosen = {
        name: getattr(sampler, name) for name in sampler.model_fields_set & Settings.model_fields.keys()
    }
    return _merge([*layers, Defaults(USER, chosen | asked)], sampler, schedule)


def _general_defaults(backbone: Backbone) -> dict[str, Any]:
    schedule = backbone.schedule
    return {
        name: field.default for name, field in Settings.model_fields.items() if not field.is_required()
    } | {
        "sampler": DEFAULT_SAMPLER,
        "grid": schedule.spacing,
        "span": (0, len(schedule) - 1),
        "cfg_scale": 1 if backbone.needs_labels else 2,
        "clip": backbone.codec.bounded,
    }


def _shared_options(sampler: Sampler) -> dict[str, Any]:
    return sampler.model_dump(include=set(Settings.model_fields))


def _timesteps_of(quality: str, measured: Mapping[str, Any], usual: Settings) -> dict[str, Any]:
    if measured:
        return {name: measured[name] for name in (*_GRID, *_SHORTCUTS) if name in measured}
    steps = {"steps": math.ceil(usual.steps * _STEPS_BY_QUALITY[quality])}
    return {**steps, "grid": "uniform"} if usual.respacing else steps


def _foreign_options(sampler: Sampler) -> dict[str, list[str]]:
    """The settings that this sampler lacks, each with the names of the samplers that have it."""

    def options_of(kind: type[Sampler]) -> set[str]:
        return {*kind.model_fields, *(_SHORTCUTS if kind.takes_shortcuts else ())}

    owners = {
        name: [kind.name for kind in SAMPLERS.values() if name in options_of(kind)]
        for name in Settings.model_fields.keys() - options_of(type(sampler))
    }
    return {name: kinds for name, kinds in owners.items() if kinds}


def _check(asked: Mapping[str, Any], sampler: Sampler) -> None:
    for name, owners in _foreign_options(sampler).items():
        if name in asked and asked[name] != Settings.model_fields[name].default:
            raise InputError(f"`{name}` belongs to the sampler {' or '.join(owners)}, not to {sampler.name}.")
    for name in asked.keys() & type(sampler).model_fields.keys():
        if choices := Declared(
            name, type(sampler).model_fields[name].annotation, _DECLARED[name].option
        ).choices:
            check_choice(name, asked[name], choices)
    for own in filter(asked.get, _LISTS):
        for name in filter(asked.get, [name for name in (*_GRID, *_SHORTCUTS, *_LISTS) if name != own]):
            raise InputError(f"`{own}` names the timesteps itself. Drop it or `{name}`.")


def _merge(layers: Sequence[Defaults], sampler: Sampler, schedule: Schedule) -> Resolved:
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for layer in layers:
        for name, value in _checked_settings(layer, sampler).items():
            values[name] = value
            origins[name] = layer.origin
    values |= {name: Settings.model_fields[name].default for name in _foreign_options(sampler)}
    settings = Settings.parse(values | {"sampler": sampler.name}, "The sampling settings")
    own = settings.model_dump(include=set(type(sampler).model_fields))
    sampler = sampler.parse(dict(sampler) | own, f"The sampler {sampler.name}")
    return Resolved(_fitted(settings, origins, schedule), sampler, origins)


def _checked_settings(layer: Defaults, sampler: Sampler) -> dict[str, Any]:
    """A layer's settings, within their bounds. A grid and a respacing replace each other."""
    for name in layer.recommended.keys() - SAMPLERS.keys() if layer.origin.endswith("file") else ():
        log.warning(f"In {layer.origin}, 'recommended' names the unknown sampler '{name}'.")
    values = layer.settings(sampler)
    try:
        for name in given(values).keys() & _DECLARED.keys():
            values[name] = _DECLARED[name].check(values[name])
    except InputError as error:
        if layer.origin == USER:
            raise
        raise InputError(f"In {layer.origin}, {str(error).replace('`', '')}") from error
    if any(map(values.get, _LISTS)):
        return dict.fromkeys(_SHORTCUTS, 0) | dict.fromkeys(_LISTS) | values
    return dict.fromkeys(_LISTS) | values if values.keys() & set(_GRID) else values


def _fitted(settings: Settings, origins: Mapping[str, str], schedule: Schedule) -> Settings:
    """Default numbers of steps shrink to fit the schedule. Those that the user gave do not."""

    def at_most(name: str, room: int) -> Settings:
        if origins[name] == USER:
            return settings
        return settings.model_copy(update={name: max(0, min(getattr(settings, name), room))})

    if settings.respacing or settings.times is not None:
        return settings.model_copy(update={"steps": len(settings.levels(schedule)) - 1})
    settings = at_most("steps", len(schedule))
    settings = at_most("polish_steps", len(schedule) - settings.steps)
    return at_most("sketch_steps", len(schedule) - 1 - int(settings.levels(schedule)[0].index))
