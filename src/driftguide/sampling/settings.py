"""Everything that decides a sample besides the model, the class and the seed; and its defaults."""

import math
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
Quality = Literal["fast", "balanced", "best"]
Qualities = dict[Quality, dict[str, Any]]
"""Settings of the default sampler that were measured on one model."""

_STEPS_BY_QUALITY = {"fast": 0.5, "balanced": 1, "best": 2}
_SPACING = {"steps", "grid", "span", "respacing"}
# A sketch starts where this little of the signal is left. Above it a classifier sees nothing.
_SKETCH_ALPHA_BAR = 0.0015
DEFAULT_SAMPLER: SamplerName = "dpmpp-sde"
DEFAULTS: Recommendations = {
    "dpmpp-sde": {"steps": 10, "scale": 60.0, "cap": 0.3, "eta": 1.0},
    "dpmpp": {"steps": 12, "scale": 60.0, "cap": 0.4},
    "ddim": {"steps": 20, "scale": 60.0, "cap": 0.4},
    "ddpm": {"steps": 50, "scale": 20.0, "form": "mean-shift"},
    "smc": {"steps": 50, "scale": 3.0, "form": "mean-shift", "particles": 8},
}
CLEAN_GUIDE_DEFAULTS: Recommendations = {
    sampler: {"steps": 24, "scale": 60.0, "cap": 0.35} for sampler in ("dpmpp-sde", "dpmpp", "ddim")
}
EDIT_DEFAULTS: Recommendations = {
    "dpmpp": {"steps": 20, "scale": 60.0, "cap": 0.6},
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
    sketch_steps: Annotated[int, Field(ge=0, le=100)] = 0
    """Steps above the span that take the model's spectrum in place of its network."""
    polish_steps: Annotated[int, Field(ge=0, le=100)] = 0
    """Further steps at the end of the grid that run only the network's outermost stages."""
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
        if (self.sketch_steps or self.polish_steps) and (self.sampler in ("ddpm", "smc") or self.respacing):
            raise ValueError("sketch and polish steps do not go with ddpm, smc or a respacing")
        if self.sampler not in ("ddim", "dpmpp-sde") and self.eta:
            raise ValueError(f"eta belongs to the samplers ddim and dpmpp-sde, not {self.sampler}")
        if self.interval and not 0 <= self.interval[0] <= self.interval[1]:
            raise ValueError(f"the interval must be two timesteps, lowest first, not {self.interval}")
        return self

    @classmethod
    def resolve(
        cls,
        schedule: Schedule,
        recommended: Sequence[Recommendations],
        asked: Mapping[str, Any],
        qualities: Qualities | None = None,
    ) -> Self:
        """The sampler's defaults, overridden by each set of recommendations in turn, then by `asked`.

        The first set is the denoiser's, and its measured `qualities` follow that.
        """
        asked = given(asked)
        quality = asked.pop("quality", None)
        if quality not in (None, *_STEPS_BY_QUALITY):
            raise InputError(f"Unknown quality '{quality}'. Choose fast, balanced or best.")
        if quality and (spaced := sorted(_SPACING & asked.keys())):
            raise InputError(f"--quality chooses the timesteps itself. Drop it or --{spaced[0]}.")
        sampler = asked.get("sampler", DEFAULT_SAMPLER)
        if sampler not in DEFAULTS:
            raise InputError(f"Unknown sampler '{sampler}'. Choose one of: {', '.join(DEFAULTS)}.")
        # A linear schedule is nearly pure noise by its middle; a cosine one is already well spaced.
        grid = "quadratic" if schedule.alpha_bars[len(schedule) // 2] < 0.25 else "uniform"
        values: dict[str, Any] = {"sampler": sampler, "grid": grid, "span": (0, len(schedule) - 1)}
        layers = [layer.get(sampler, {}) for layer in (DEFAULTS, *recommended)]
        # A quality was measured as a whole, so it does not hold once anything else sets the timesteps.
        whole = sampler == DEFAULT_SAMPLER and not any(
            _SPACING & layer.keys() for layer in (*layers[2:], asked)
        )
        whole = whole and asked.get("sketch_steps") != 0  # Its span needs the sketch above it.
        measured = (qualities or {}).get(quality or "balanced") if whole else None
        for layer in (*layers[:2], measured or {}, *layers[2:]):
            values |= layer
        if quality not in (None, "balanced") and not measured:
            usual = cls.parse(values, "Sampling settings")
            steps = len(usual.levels(schedule)) - 1 if usual.respacing else usual.steps
            asked["steps"] = min(len(schedule), math.ceil(steps * _STEPS_BY_QUALITY[quality]))
            values |= {"grid": "uniform"} if usual.respacing else {}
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
        return make_grid(schedule, self.steps + self.polish_steps, self.grid, self.span)

    def sketch_levels(self, schedule: Schedule) -> list[Level]:
        """The sketch's levels, evenly spaced, and then the first of `levels`."""
        end = self.levels(schedule)[0]
        start = max(
            int((schedule.alpha_bars >= _SKETCH_ALPHA_BAR).sum()) - 1, int(end.index) + self.sketch_steps
        )
        if start >= len(schedule):
            raise InputError("The span leaves no room above it for a sketch. Lower its upper end.")
        return make_grid(schedule, self.sketch_steps + 1, "uniform", (int(end.index), start))[:-1]

    def build_sampler(self) -> Sampler:
        if self.sampler == "smc":
            return partial(smc, particles=self.particles, variance=self.variance)
        if self.sampler == "ddpm":
            return partial(ddpm, form=self.form, variance=self.variance)
        if self.sampler == "ddim":
            return partial(ddim, eta=self.eta)
        return partial(dpmpp, stochastic=self.eta)
