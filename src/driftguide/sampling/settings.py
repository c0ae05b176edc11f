"""Everything that decides a sample besides the model, the class and the seed; and its defaults."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from driftguide.diffusion.process import Variance
from driftguide.diffusion.schedule import Level, Schedule
from driftguide.sampling.grids import Spacing, make_grid, respaced_grid
from driftguide.sampling.particles import smc
from driftguide.sampling.samplers import Form, Sampler, ddim, ddpm, dpmpp
from driftguide.support.errors import InputError
from driftguide.support.records import Record, given

SamplerName = Literal["dpmpp-sde", "dpmpp", "ddim", "ddpm", "smc"]
Recommendations = dict[SamplerName, dict[str, Any]]
"""For each sampler, the settings in which a model departs from `DEFAULTS`."""

DEFAULT_SAMPLER: SamplerName = "dpmpp-sde"
DEFAULTS: Recommendations = {
    "dpmpp-sde": {"steps": 10, "scale": 60.0, "cap": 0.3},
    "dpmpp": {"steps": 12, "scale": 60.0, "cap": 0.4},
    "ddim": {"steps": 20, "scale": 60.0, "cap": 0.4},
    "ddpm": {"steps": 50, "scale": 20.0, "form": "mean-shift"},
    "smc": {"steps": 50, "scale": 3.0, "form": "mean-shift", "particles": 8},
}
CLEAN_GUIDE_DEFAULTS: Recommendations = {
    sampler: {"steps": 24, "scale": 60.0, "cap": 0.35} for sampler in ("dpmpp-sde", "dpmpp", "ddim")
}
EDIT_DEFAULTS: Recommendations = {
    "dpmpp": {"steps": 12, "scale": 30.0, "cap": 0.3},
    "dpmpp-sde": {"steps": 20},
}
MOST_PARTICLES = 256


class SamplingSettings(Record):
    sampler: SamplerName
    steps: int
    grid: Spacing
    span: tuple[int, int]
    """The lowest and the highest timestep of the grid."""
    scale: Annotated[float, Field(ge=0)]
    cap: Annotated[float, Field(ge=0)] = 0.0
    """The most that guidance may move x_0, as an RMS in units of σ. 0 turns the cap off."""
    interval: tuple[int, int] | None = None
    """The lowest and the highest timestep at which the classifier guides."""
    form: Form = "score"
    cfg_scale: Annotated[float, Field(ge=0)] = 2.0
    """For class-conditional models: 0 ignores the label, 1 is the conditional model, more extrapolates."""
    eta: Annotated[float, Field(ge=0, le=1)] = 0.0
    variance: Variance | None = None
    clip: bool = True
    respacing: str | None = None
    """OpenAI's way to name the timesteps. It takes the place of steps, grid and span."""
    particles: Annotated[int, Field(ge=1, le=MOST_PARTICLES)] = 1
    through_denoiser: bool = True
    """For a classifier that never saw noise: whether its gradient passes back through the denoiser."""

    @model_validator(mode="after")
    def _belong_together(self) -> Self:
        if self.sampler not in ("ddpm", "smc") and (self.form == "mean-shift" or self.variance):
            raise ValueError(
                f"the mean shift and the variance belong to the sampler ddpm, not {self.sampler}"
            )
        if (self.sampler != "smc" and self.particles > 1) or (self.sampler == "smc" and self.form == "score"):
            raise ValueError("particles belong to the sampler smc, which has only the mean shift")
        if self.sampler != "ddim" and self.eta:
            raise ValueError(f"eta belongs to the sampler ddim, not {self.sampler}")
        if self.interval and not 0 <= self.interval[0] <= self.interval[1]:
            raise ValueError(f"the interval must be two timesteps, lowest first, not {self.interval}")
        return self

    @classmethod
    def resolve(
        cls, schedule: Schedule, recommended: Sequence[Recommendations], asked: Mapping[str, Any]
    ) -> Self:
        """The sampler's defaults, overridden by each set of recommendations in turn, then by `asked`."""
        asked = given(asked)
        sampler = asked.get("sampler", DEFAULT_SAMPLER)
        if sampler not in DEFAULTS:
            raise InputError(f"Unknown sampler '{sampler}'. Choose one of: {', '.join(DEFAULTS)}.")
        # A linear schedule is nearly pure noise by its middle; a cosine one is already well spaced.
        grid = "quadratic" if schedule.alpha_bars[len(schedule) // 2] < 0.25 else "uniform"
        values: dict[str, Any] = {"sampler": sampler, "grid": grid, "span": (0, len(schedule) - 1)}
        for layer in (DEFAULTS, *recommended):
            values |= layer.get(sampler, {})
        if spaced := sorted({"steps", "grid", "span"} & asked.keys()):
            if "respacing" in asked:
                raise InputError(f"--respacing names the timesteps itself. Drop it or --{spaced[0]}.")
            values.pop("respacing", None)
        settings = cls.parse(values | asked, "Sampling settings")
        if settings.respacing:
            return settings.model_copy(update={"steps": len(settings.levels(schedule)) - 1})
        steps = settings.steps if "steps" in asked else min(settings.steps, len(schedule))
        return settings.model_copy(update={"steps": steps})

    def levels(self, schedule: Schedule) -> list[Level]:
        if self.respacing:
            return respaced_grid(schedule, self.respacing)
        return make_grid(schedule, self.steps, self.grid, self.span)

    def build_sampler(self) -> Sampler:
        if self.sampler == "smc":
            return partial(smc, particles=self.particles, variance=self.variance)
        if self.sampler == "ddpm":
            return partial(ddpm, form=self.form, variance=self.variance)
        if self.sampler == "ddim":
            return partial(ddim, eta=self.eta)
        return partial(dpmpp, stochastic=self.sampler == "dpmpp-sde")
