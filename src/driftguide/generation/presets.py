"""Deciding a run's settings: the model's preset, then the job's changes, then the user's."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from driftguide.backbones.backbone import Backbone
from driftguide.diffusion.schedule import Schedule
from driftguide.guidance.compose import cap_factor
from driftguide.sampling.defaults import Defaults, Qualities, Quality
from driftguide.sampling.registry import DEFAULT_SAMPLER, SAMPLERS, Sampler, as_sampler
from driftguide.sampling.samplers import Step
from driftguide.sampling.settings import DECLARED, GRID, SHORTCUTS, TIMESTEP_LISTS, Settings
from driftguide.support.console import log
from driftguide.support.declarations import Declared
from driftguide.support.errors import InputError, check_choice

STRENGTHS = ("scale", "cap", "directions", "cfg_scale")
"""The settings that `guidance` multiplies."""
_SHARE_OF_STEPS = {"fast": 0.5, "best": 2}


@dataclass(frozen=True)
class Choices:
    """The options that say how to sample, as the user gave them."""

    quality: Quality = "balanced"
    guidance: float = 1.0
    sampler: str | Callable[..., Iterator[Step]] | None = None
    settings: Settings = field(default_factory=Settings)


class Resolved(NamedTuple):
    settings: Settings
    sampler: Sampler
    origins: dict[str, str]
    """For each setting, the name of the defaults that it came from."""

    def updated(self, origin: str, changes: Settings) -> "Resolved":
        settings = self.settings.updated(changes)
        return Resolved(settings, self.sampler, self.origins | dict.fromkeys(changes.named, origin))


def resolve(
    backbone: Backbone, classifier: Defaults | None, choices: Choices, job: Sequence[Defaults] = ()
) -> Resolved:
    """The settings and the sampler of a run. `job` holds the defaults of its aims and of its job."""
    parts = [*backbone.defaults, *filter(None, [classifier])]
    named = [part.sampler for part in (*parts, *job) if part.sampler]
    sampler = as_sampler(choices.sampler or [DEFAULT_SAMPLER, *named][-1])
    _check(choices.settings, sampler)
    owner, quality = _stored_preset(parts, job, sampler, choices.quality, backbone.schedule)
    preset = owner.presets.get(quality) if owner and quality == choices.quality else None

    resolved = _whole_preset(backbone, parts, sampler, owner, quality)
    for defaults in job:
        resolved = resolved.updated(defaults.origin, defaults.settings(sampler))
    if choices.quality in _SHARE_OF_STEPS:
        # Other defaults are made for the balanced quality, so these two keep their own timesteps.
        fixed = (*GRID, *SHORTCUTS) if owner and owner.is_tuned(backbone.schedule) else ("steps",)
        usual = _fitted(resolved.settings, Settings(), backbone.schedule)
        timesteps = preset.only(*fixed) if preset else _share_of_steps(usual, choices.quality)
        resolved = resolved.updated(f"the quality {choices.quality}", timesteps)
    user = _options_of(sampler).only(*sampler.model_fields_set).updated(choices.settings)
    settings, _, origins = resolved.updated("you", user)

    settings = _fitted(_for_sampler(settings, sampler), user, backbone.schedule)
    if not backbone.snapshot and "snapshot_guidance" not in user.named:
        settings = settings.changed(snapshot_guidance=0.0)
    if backbone.takes_prompts:
        # As in diffusers, a scale below 1 means the prompt alone. Only `guidance` weakens a prompt.
        settings = settings.changed(cfg_scale=max(1.0, settings.cfg_scale))
    own = settings.model_dump(include=set(type(sampler).model_fields))
    sampler = sampler.parse(dict(sampler) | own, f"The sampler {sampler.name}")
    return Resolved(_strengthened(settings, choices.guidance, backbone), sampler, origins)


def _stored_preset(
    parts: Sequence[Defaults], job: Sequence[Defaults], sampler: Sampler, quality: Quality, schedule: Schedule
) -> tuple[Defaults | None, Quality]:
    """The part of the model whose presets hold for this run, if any do, and the preset to start from."""
    if sampler.name != DEFAULT_SAMPLER:
        return None, quality
    for owner in reversed([part for part in parts if part.presets]):
        if all(defaults.suits_presets or defaults is owner for defaults in (*parts, *job)):
            return owner, quality
        # Any other run has its own steps, and must not take the shortcuts of a tuned preset.
        if not owner.is_tuned(schedule):
            return owner, "balanced"
    return None, quality


def _whole_preset(
    backbone: Backbone, parts: Sequence[Defaults], sampler: Sampler, owner: Defaults | None, quality: Quality
) -> Resolved:
    """The model's value for every setting.

    Older folders and other tools' checkpoints store only some settings. Here the rest are filled in.
    """
    general = Settings(
        grid=backbone.schedule.spacing,
        span=(0, len(backbone.schedule) - 1),
        cfg_scale=1 if backbone.needs_labels else 2,
        clip=backbone.codec.bounded,
    )
    # Every setting of the result counts as named.
    general = Settings(**dict(general))
    resolved = Resolved(general, sampler, dict.fromkeys(Settings.model_fields, "driftguide"))
    of_sampler = Settings.read(sampler.defaults, "the sampler").updated(_options_of(sampler))
    resolved = resolved.updated("the sampler", of_sampler)
    for part in parts:
        if part is owner:
            resolved = resolved.updated(f"the quality {quality}", part.presets.get(quality, Settings()))
        resolved = resolved.updated(part.origin, part.settings(sampler))
        if part.sampler:
            resolved.origins["sampler"] = part.origin
        for name in part.by_sampler.keys() - SAMPLERS.keys():
            log.warning(f"In {part.origin}, 'recommended' names the unknown sampler '{name}'.")
    return resolved


def whole_presets(backbone: Backbone, classifier: Defaults | None = None) -> Qualities:
    """The model's three presets, each with every setting."""
    resolved = {quality: resolve(backbone, classifier, Choices(quality)) for quality in get_args(Quality)}
    return {quality: one.settings.model_dump(mode="json") for quality, one in resolved.items()}


def _share_of_steps(usual: Settings, quality: Quality) -> Settings:
    """The timesteps of a quality for which the model has no preset."""
    steps = Settings(steps=math.ceil(usual.steps * _SHARE_OF_STEPS[quality]))
    return steps.changed(grid="uniform") if usual.respacing else steps


def _options_of(sampler: Sampler) -> Settings:
    return Settings(**sampler.model_dump(include=set(Settings.model_fields)))


def _foreign_settings(sampler: Sampler) -> dict[str, list[str]]:
    """The settings that this sampler lacks, each with the names of the samplers that have it."""

    def settings_of(kind: type[Sampler]) -> set[str]:
        return {*kind.model_fields, *(SHORTCUTS if kind.takes_shortcuts else ())}

    owners = {
        name: [kind.name for kind in SAMPLERS.values() if name in settings_of(kind)]
        for name in Settings.model_fields.keys() - settings_of(type(sampler))
    }
    return {name: kinds for name, kinds in owners.items() if kinds}


def _for_sampler(settings: Settings, sampler: Sampler) -> Settings:
    off = {name: getattr(Settings(), name) for name in _foreign_settings(sampler)}
    return settings.changed(sampler=sampler.name, **off)


def _check(user: Settings, sampler: Sampler) -> None:
    """Refuse the user's settings that do not go with the sampler, or with each other."""
    active = {name for name in user.named if not user.is_off(name)}
    for name, owners in _foreign_settings(sampler).items():
        if name in active:
            raise InputError(f"`{name}` belongs to the sampler {' or '.join(owners)}, not to {sampler.name}.")
    fields = type(sampler).model_fields
    for name in user.named & fields.keys():
        if choices := Declared(name, fields[name].annotation, DECLARED[name].option).choices:
            check_choice(name, getattr(user, name), choices)
    lists = [name for name in TIMESTEP_LISTS if name in active]
    rivals = [*lists[1:], *user.named.intersection(GRID), *active.intersection(SHORTCUTS)]
    if lists and rivals:
        raise InputError(f"`{lists[0]}` names the timesteps itself. Drop it or `{rivals[0]}`.")


def _fitted(settings: Settings, user: Settings, schedule: Schedule) -> Settings:
    """Shrink the default numbers of steps until they fit the schedule. The user's own numbers stay."""

    def at_most(name: str, room: int) -> Settings:
        if name in user.named:
            return settings
        return settings.changed(**{name: max(0, min(getattr(settings, name), room))})

    if settings.lists_timesteps:
        return settings.changed(steps=len(settings.levels(schedule)) - 1)
    settings = at_most("steps", len(schedule))
    settings = at_most("polish_steps", len(schedule) - settings.steps)
    return at_most("sketch_steps", len(schedule) - 1 - int(settings.levels(schedule)[0].index))


def _strengthened(settings: Settings, guidance: float, backbone: Backbone) -> Settings:
    """The settings with every strength raised or lowered by `guidance`."""
    if guidance == 1:
        return settings
    factors = dict.fromkeys(STRENGTHS, guidance) | {"cap": cap_factor(guidance)}
    if backbone.needs_labels:
        del factors["cfg_scale"]  # Such a network has no classifier-free guidance.
    return settings.changed(**{name: round(by * getattr(settings, name), 12) for name, by in factors.items()})
