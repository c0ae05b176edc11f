"""The settings that decide a sample, besides the model, the aims and the seed."""

from collections.abc import Mapping
from typing import Any, Self

from driftguide import options
from driftguide.diffusion.process import Variance
from driftguide.diffusion.schedule import Level, Schedule
from driftguide.sampling.grids import Spacing, grid_at, make_grid, respaced_grid
from driftguide.sampling.registry import DEFAULT_SAMPLER
from driftguide.sampling.samplers import Form
from driftguide.support.declarations import declarations, given
from driftguide.support.errors import InputError
from driftguide.support.records import Record

GRID = ("steps", "grid", "span")
TIMESTEP_LISTS = ("respacing", "times")
"""The settings that list the timesteps, in place of a grid."""
SHORTCUTS = ("sketch_steps", "polish_steps")
DECLARED = declarations(options.SamplingSettings.__annotations__ | options.Generating.__annotations__)


class Settings(Record):
    """Sampling settings, as `options.py` describes them.

    A preset names every setting. Other instances name only some, and change only those when applied.
    """

    sampler: str = DEFAULT_SAMPLER
    steps: int = 1
    grid: Spacing = "uniform"
    span: tuple[int, int] = (0, 0)
    scale: float = 0.0
    cap: float = 0.0
    directions: float = 0.0
    interval: tuple[int, int] | None = None
    form: Form = "score"
    cfg_scale: float = 0.0
    eta: float = 0.0
    variance: Variance | None = None
    clip: bool = False
    respacing: str | None = None
    times: list[float] | None = None
    autoguidance: float = 0.0
    snapshot_guidance: float = 0.0
    sketch_steps: int = 0
    polish_steps: int = 0
    particles: int = 1
    through_denoiser: bool = True

    @classmethod
    def read(cls, values: Mapping[str, Any], origin: str) -> Self:
        """Settings from a file, checked against the bounds of their options."""
        try:
            checked = {
                name: DECLARED[name].check(value) for name, value in given(values).items() if name in DECLARED
            }
        except InputError as error:
            raise InputError(f"In {origin}, {str(error).replace('`', '')}") from error
        return cls.parse({**values, **checked}, f"In {origin}")

    @property
    def named(self) -> set[str]:
        return self.model_fields_set

    @property
    def lists_timesteps(self) -> bool:
        return bool(self.respacing) or self.times is not None

    def is_off(self, name: str) -> bool:
        """Whether that setting has the value at which it does nothing."""
        return getattr(self, name) == Settings.model_fields[name].default

    def only(self, *names: str) -> "Settings":
        """The named settings that are among `names`."""
        return Settings(**self.model_dump(include=self.named.intersection(names)))

    def changed(self, **changes: Any) -> Self:
        return type(self)(**self.model_dump(include=self.named) | changes)

    def updated(self, other: "Settings") -> Self:
        """These settings, with those that `other` names. A grid and listed timesteps replace each other."""
        replaced: dict[str, Any] = {}
        if other.lists_timesteps or other.named.intersection(GRID):
            replaced |= dict.fromkeys(TIMESTEP_LISTS)
        if other.lists_timesteps:
            replaced |= dict.fromkeys(SHORTCUTS, 0)
        return self.changed(**replaced | other.model_dump(include=other.named))

    def levels(self, schedule: Schedule) -> list[Level]:
        """The levels at which the network runs, noisiest first, followed by clean data."""
        if self.times is not None:
            return grid_at(schedule, self.times)
        if self.respacing:
            return respaced_grid(schedule, self.respacing)
        return make_grid(schedule, self.steps + self.polish_steps, self.grid, self.span)
