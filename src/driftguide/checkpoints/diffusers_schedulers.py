"""The process that a diffusers scheduler defines: a discrete DDPM, flow matching, or EDM."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import ConfigDict, Field, model_validator

from driftguide.diffusion.schedule import MAX_TIMESTEPS, Schedule, ScheduleSpec
from driftguide.sampling.defaults import for_every_sampler
from driftguide.support.declarations import given
from driftguide.support.errors import InputError
from driftguide.support.files import read_json
from driftguide.support.records import Record

TARGETS = {"epsilon": "epsilon", "sample": "x0", "v_prediction": "v"}
_SMALLER_BETAS = {"beta_start": 0.00085, "beta_end": 0.012}
# Each with its defaults for missing fields. A prefix would not do: DDPMWuerstchenScheduler is no DDPM.
_DDPM_SCHEDULERS: dict[str, dict[str, float]] = {
    f"{name}Scheduler": defaults
    for names, defaults in (
        (("DDPM", "DDPMParallel", "DDIM", "DDIMParallel", "DDIMInverse", "PNDM", "RePaint"), {}),
        (("DPMSolverMultistep", "DPMSolverMultistepInverse", "DPMSolverSinglestep", "DEISMultistep"), {}),
        (("UniPCMultistep", "SASolver", "EulerDiscrete", "EulerAncestralDiscrete", "LMSDiscrete"), {}),
        (("HeunDiscrete", "KDPM2Discrete", "KDPM2AncestralDiscrete", "DPMSolverSDE"), _SMALLER_BETAS),
    )
    for name in names
}
# These space their timesteps by "leading" unless their config says otherwise, and all others by "linspace".
_LEADING = ("DDPM", "DDIM", "PNDM", "RePaint")
# These lay out one timestep more than they take, and drop the lowest.
_DROP_LOWEST = ("DPMSolverMultistep", "DPMSolverSinglestep", "DEIS", "UniPC", "SASolver")
_BETA_FIELDS = {"beta_schedule", "beta_start", "beta_end", "trained_betas"}
# A scheduler with one of these has betas, but shifts them or serves a consistency model.
_FOREIGN_FIELDS = {"snr_shift_scale", "original_inference_steps"}
_REMEDY = "Use a model that was trained with a DDPM, flow matching or EDM scheduler."


class _SchedulerFields(Record):
    """The fields of a scheduler's config that define the process. The rest set up diffusers' own samplers."""

    model_config = ConfigDict(extra="ignore")


class _DDPMFields(_SchedulerFields):
    num_train_timesteps: Annotated[int, Field(ge=2, le=MAX_TIMESTEPS)] = 1000
    beta_start: Annotated[float, Field(gt=0)] = 1e-4
    beta_end: Annotated[float, Field(gt=0)] = 0.02
    beta_schedule: Literal["linear", "scaled_linear", "squaredcos_cap_v2", "sigmoid"] = "linear"
    trained_betas: list[float] | None = None
    prediction_type: Literal["epsilon", "sample", "v_prediction"] = "epsilon"
    predict_epsilon: Literal[True] = True
    variance_type: (
        Literal["fixed_small", "fixed_small_log", "fixed_large", "fixed_large_log", "learned_range"] | None
    ) = None
    clip_sample: bool = True
    clip_sample_range: Annotated[float, Field(ge=1, le=1)] = 1
    thresholding: Literal[False] = False
    rescale_betas_zero_snr: Literal[False] = False
    use_flow_sigmas: Literal[False] = False
    timestep_type: str = "discrete"

    @model_validator(mode="after")
    def _feeds_timesteps(self) -> Self:
        if self.timestep_type == "continuous" and self.prediction_type == "v_prediction":
            raise ValueError("'timestep_type' is continuous, so the network takes log σ and no DDPM timestep")
        return self

    def process(self) -> dict[str, Any]:
        return {
            "schedule": self.schedule(),
            "prediction": TARGETS[self.prediction_type],
            "recommended": {} if self.clip_sample else for_every_sampler(clip=False),
        }

    def schedule(self) -> ScheduleSpec:
        count = self.num_train_timesteps
        start = self.beta_start
        end = self.beta_end
        if self.trained_betas is not None:
            return ScheduleSpec.of(torch.tensor(self.trained_betas, dtype=torch.float64))
        if self.beta_schedule == "squaredcos_cap_v2":
            return ScheduleSpec(kind="cosine", timesteps=count)
        if (self.beta_schedule, count, start, end) == ("linear", 1000, 1e-4, 0.02):
            return ScheduleSpec(kind="linear", timesteps=count)
        ramp = torch.linspace(0, 1, count, dtype=torch.float64)
        if self.beta_schedule == "scaled_linear":
            return ScheduleSpec.of((start**0.5 + (end**0.5 - start**0.5) * ramp).square())
        ramp = torch.sigmoid(12 * ramp - 6) if self.beta_schedule == "sigmoid" else ramp
        return ScheduleSpec.of(start + (end - start) * ramp)


class _FlowFields(_SchedulerFields):
    num_train_timesteps: Annotated[int, Field(gt=0)] = 1000
    shift: Annotated[float, Field(gt=0)] = 1.0
    use_dynamic_shifting: Literal[False] = False
    invert_sigmas: Literal[False] = False

    def process(self) -> dict[str, Any]:
        schedule = Schedule.flow(self.shift, self.num_train_timesteps)
        return {"schedule": schedule.spec(), "prediction": "velocity"}


class _EDMFields(_SchedulerFields):
    sigma_min: float = 0.002
    sigma_max: float = 80.0
    sigma_data: float = 0.5
    rho: float = 7.0
    prediction_type: Literal["epsilon"] = "epsilon"
    thresholding: Literal[False] = False

    def process(self) -> dict[str, Any]:
        schedule = Schedule.edm(self.sigma_min, self.sigma_max, self.sigma_data, self.rho)
        return {"schedule": schedule.spec(), "prediction": "edm"}


_CONTINUOUS: dict[str, type[_FlowFields | _EDMFields]] = {
    "FlowMatchEulerDiscreteScheduler": _FlowFields,
    "FlowMatchHeunDiscreteScheduler": _FlowFields,
    "EDMEulerScheduler": _EDMFields,
    "EDMDPMSolverMultistepScheduler": _EDMFields,
}


class TimestepSpacing(_SchedulerFields):
    """The fields by which a discrete scheduler spreads its steps (Lin et al. 2024, table 2)."""

    num_train_timesteps: int = 1000
    timestep_spacing: Literal["linspace", "leading", "trailing"]
    steps_offset: Annotated[int, Field(ge=0)] = 0
    drops_lowest: bool

    @classmethod
    def read(cls, path: Path, listed: str | None) -> Self | None:
        values = read_json(path)
        name = str(listed or values.get("_class_name"))
        if name in _CONTINUOUS:
            return None
        usual = {"timestep_spacing": "leading" if name.startswith(_LEADING) else "linspace"}
        return cls.parse(
            usual | values | {"drops_lowest": name.startswith(_DROP_LOWEST)}, f"Unsupported {path}"
        )

    def span(self, steps: int) -> tuple[int, int]:
        """The lowest and the highest of that many timesteps. A single step must start from pure noise."""
        total = self.num_train_timesteps
        last = total - 1
        if not 1 < steps < total:
            return 0, last
        if self.timestep_spacing == "trailing":
            return round(total / steps) - 1, last
        if self.timestep_spacing == "linspace":
            return round(last / steps) if self.drops_lowest else 0, last
        stride = total // (steps + self.drops_lowest)
        lowest = self.steps_offset + stride * self.drops_lowest
        return min(lowest, last), min(lowest + stride * (steps - 1), last)


def listed_scheduler(index: Path) -> str | None:
    """The scheduler's class, as a pipeline's index names it."""
    match (read_json(index) if index.is_file() else {}).get("scheduler"):
        case [_, str(name)]:
            return name
    return None


def read_process(path: Path, listed: str | None) -> dict[str, Any]:
    """The process in a scheduler's config, as fields of a `ProcessSpec`. diffusers would build `listed`."""
    values = read_json(path)
    named = values.get("_class_name")
    if fields := _CONTINUOUS.get(str(listed or named)):
        if _CONTINUOUS.get(str(named)) is not fields:
            raise InputError(
                f"Unsupported {path}: it is of {named}, but the pipeline lists {listed}. Keep one."
            )
        return fields.parse(values, f"Unsupported {path}").process()
    for origin, kind in given({"its '_class_name'": named, "the pipeline's scheduler": listed}).items():
        if str(kind) not in _DDPM_SCHEDULERS:
            raise InputError(f"Unsupported {path}: {origin} is {kind}, which has no DDPM schedule. {_REMEDY}")
    if named is None and not _looks_like_ddpm(values, listed):
        raise InputError(f"Unsupported {path}: it has no '_class_name' and no DDPM schedule. {_REMEDY}")
    defaults = _DDPM_SCHEDULERS.get(str(listed or named), {})
    return _DDPMFields.parse(defaults | values, f"Unsupported {path}").process()


def process_of(scheduler: Any) -> dict[str, Any]:
    """The process of a diffusers scheduler object, as fields of a `ProcessSpec`."""
    name = type(scheduler).__name__
    if fields := _CONTINUOUS.get(name):
        return fields.parse(dict(scheduler.config), f"Unsupported {name}").process()
    if not any(kind.__name__ in _DDPM_SCHEDULERS for kind in type(scheduler).__mro__):
        raise InputError(f"{name} has no DDPM schedule. {_REMEDY}")
    process = _DDPMFields.parse(dict(scheduler.config), f"Unsupported {name}").process()
    described = process["schedule"].build().alpha_bars
    actual = torch.as_tensor(scheduler.alphas_cumprod).cpu().double()
    if actual.shape != described.shape or not torch.allclose(actual, described, atol=1e-4):
        raise InputError(
            f"This {name} has another schedule than its config says. Give its betas as a driftguide.Schedule."
        )
    return process


def _looks_like_ddpm(values: Mapping[str, Any], listed: str | None) -> bool:
    fields = {name for name in given(values) if not name.startswith("_")}
    if fields & _BETA_FIELDS:
        return not fields & _FOREIGN_FIELDS
    return listed is not None and fields <= _DDPMFields.model_fields.keys()
