"""Noise schedules, and the noise levels that they give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from driftguide.support.errors import InputError
from driftguide.support.records import Record

MAX_TIMESTEPS = 100_000
# Sampling starts from N(0, I), which is wrong if the last level keeps more of the signal than this.
MAX_FINAL_ALPHA_BAR = 0.01
_GRID = 1000


@dataclass(frozen=True)
class Level:
    """A noise level, x_t = α·x_0 + σ·ε: one for the whole batch (0-d tensors) or one per sample (1-d).

    `index` is the timestep 0 … T−1 that networks take. `alpha_bar` is ᾱ = α², in float64 on the CPU.
    """

    index: Tensor
    alpha_bar: Tensor

    @classmethod
    def of(cls, alpha_bar: float, index: int = 0) -> "Level":
        return cls(torch.tensor(index), torch.tensor(alpha_bar, dtype=torch.float64))

    @property
    def alpha(self) -> Tensor:
        return self.alpha_bar.sqrt()

    @property
    def sigma(self) -> Tensor:
        return (1 - self.alpha_bar).sqrt()

    @property
    def log_snr(self) -> Tensor:
        """log(α² / σ²)."""
        return self.alpha_bar.logit()


CLEAN = Level.of(1.0, index=-1)


def onto(values: Tensor, device: torch.device) -> Tensor:
    """Move `values` to the device. A single number is filled in there, as a copy waits for queued work."""
    if values.ndim:
        return values.to(device)
    return torch.full((), values.item(), dtype=values.dtype, device=device)


def broadcast(coefficient: Tensor, like: Tensor) -> Tensor:
    """Make a coefficient, shared or per sample, ready to multiply `like`."""
    coefficient = coefficient.to(like.dtype)
    if coefficient.ndim == 0:
        return coefficient
    return coefficient.to(like.device).reshape(-1, *[1] * (like.ndim - 1))


class Schedule:
    """The variances β_t of the forward process, and ᾱ_t = ∏(1 − β_s), as float64 tables."""

    is_continuous: ClassVar[bool] = False

    def __init__(self, betas: Sequence[float] | Tensor) -> None:
        self.betas = torch.as_tensor(betas, dtype=torch.float64)
        if self.betas.ndim != 1:
            raise InputError("A schedule's betas must be one flat list of numbers.")
        _check_length(len(self.betas))
        if not ((self.betas > 0) & (self.betas < 1)).all():
            raise InputError("Every beta of a schedule must lie strictly between 0 and 1.")
        self.alpha_bars = (1 - self.betas).cumprod(0)
        if not 0 < self.alpha_bars[-1] <= MAX_FINAL_ALPHA_BAR:
            raise InputError(
                f"The schedule ends at alpha-bar {self.alpha_bars[-1]:.3g}, but must end near pure noise "
                f"(above 0, at most {MAX_FINAL_ALPHA_BAR}). Change the number of timesteps or the betas."
            )

    @classmethod
    def linear(cls, timesteps: int = 1000) -> "Schedule":
        """Ho et al. 2020: β from 1e-4 to 0.02, with both ends multiplied by 1000 / T."""
        _check_length(timesteps)
        if timesteps <= 20:
            raise InputError(
                f"A linear schedule needs more than 20 timesteps, not {timesteps}: its last beta would "
                "reach 1. Use more, or the cosine schedule."
            )
        return cls(torch.linspace(1e-4, 0.02, timesteps, dtype=torch.float64) * (1000 / timesteps))

    @classmethod
    def cosine(cls, timesteps: int = 1000) -> "Schedule":
        """Nichol and Dhariwal 2021: ᾱ(u) ∝ cos²(π/2 · (u + 0.008) / 1.008), with β at most 0.999."""
        _check_length(timesteps)
        time = torch.linspace(0, 1, timesteps + 1, dtype=torch.float64)
        signal = torch.cos((time + 0.008) / 1.008 * math.pi / 2).square()
        return cls((1 - signal[1:] / signal[:-1]).clamp(max=0.999))

    @staticmethod
    def flow(shift: float = 1.0, time_scale: float = 1.0) -> "FlowSchedule":
        return FlowSchedule(shift=shift, time_scale=time_scale)

    @staticmethod
    def edm(
        sigma_min: float = 0.002, sigma_max: float = 80.0, sigma_data: float = 0.5, rho: float = 7.0
    ) -> "EDMSchedule":
        return EDMSchedule(sigma_min=sigma_min, sigma_max=sigma_max, sigma_data=sigma_data, rho=rho)

    def spec(self) -> "ScheduleSpec":
        return ScheduleSpec.of(self.betas)

    @property
    def spacing(self) -> Literal["uniform", "quadratic"]:
        """The grid that suits it. A linear schedule is nearly pure noise by its middle, and a cosine not."""
        return "quadratic" if self.alpha_bars[len(self) // 2] < 0.25 and not self.is_continuous else "uniform"

    def time(self, level: Level) -> Tensor:
        """The level in the model's own terms."""
        return level.index

    def at_time(self, time: float) -> Level:
        if time not in range(len(self)):
            raise InputError(
                f"This model's `times` are whole numbers from 0 to {len(self) - 1}, not {time:g}."
            )
        return self.level(int(time))

    def __len__(self) -> int:
        return len(self.alpha_bars)

    def level(self, index: int | Tensor) -> Level:
        """The level of one timestep, or of one per sample. Index −1 is clean data."""
        index = torch.as_tensor(index).cpu()
        return Level(index, torch.where(index < 0, 1.0, self.alpha_bars[index]))

    def noisier_than(self, alpha_bar: float) -> list[int]:
        """The first and the last of the timesteps that keep at most that much of the signal."""
        return [int((self.alpha_bars > alpha_bar).sum()), len(self) - 1]

    def nearest(self, log_snr: Tensor) -> Tensor:
        """The timesteps whose log signal-to-noise ratios are closest to those given."""
        table = -self.alpha_bars.logit()
        return torch.bucketize(-log_snr, (table[1:] + table[:-1]) / 2)


class ContinuousSchedule(Schedule):
    """A schedule in continuous time. Its levels have α² + σ² = 1 too, so every sampler takes them.

    Its timesteps are only a fine grid on its time, for spans and intervals to name.
    """

    is_continuous = True
    kind: ClassVar[Literal["flow", "edm"]]

    def __init__(self, times: Tensor, parameters: dict[str, float]) -> None:
        if not all(0 < value < math.inf for value in parameters.values()) or (times.diff() <= 0).any():
            raise InputError(f"A schedule needs values above 0 at which the noise rises, not {parameters}.")
        self._parameters = parameters
        self._last_time = float(times[-1])
        self.alpha_bars = self._alpha_bar(times)
        self.betas = 1 - self.alpha_bars / self.level(torch.arange(len(times)) - 1).alpha_bar

    def _alpha_bar(self, time: Tensor) -> Tensor:
        raise NotImplementedError

    def spec(self) -> "ScheduleSpec":
        return ScheduleSpec(kind=self.kind, timesteps=len(self), parameters=self._parameters)

    def at_time(self, time: float) -> Level:
        if not 0 < time <= self._last_time * (1 + 1e-6):
            raise InputError(
                f"This model's `times` are above 0 and at most {self._last_time:g}, not {time:g}."
            )
        alpha_bar = self._alpha_bar(torch.tensor(min(time, self._last_time), dtype=torch.float64))
        return Level((self.alpha_bars - alpha_bar).abs().argmin(), alpha_bar)


class FlowSchedule(ContinuousSchedule):
    """Flow matching (Liu et al. 2023): z_t = (1 − t)·x_0 + t·ε. At t = 1 it is pure noise, and α is 0.

    A `shift` above 1 puts more steps under heavy noise (Esser et al. 2024). The network takes `time_scale`·t.
    """

    kind = "flow"

    def __init__(self, *, shift: float, time_scale: float) -> None:
        self.time_scale = time_scale
        even = torch.arange(1, _GRID + 1, dtype=torch.float64) / _GRID
        times = time_scale * (shift * even / (shift * even + (1 - even)))
        super().__init__(times, {"shift": shift, "time_scale": time_scale})

    def _alpha_bar(self, time: Tensor) -> Tensor:
        noise = time / self.time_scale
        return (1 - noise).square() / ((1 - noise).square() + noise.square())

    def time(self, level: Level) -> Tensor:
        return self.time_scale * level.sigma / (level.alpha + level.sigma)


class EDMSchedule(ContinuousSchedule):
    """Karras et al. 2022: z = x_0 + s·ε, with s^(1/ρ) evenly spaced. Its time is s, which is σ/α."""

    kind = "edm"

    def __init__(self, *, sigma_min: float, sigma_max: float, sigma_data: float, rho: float) -> None:
        self.sigma_data = sigma_data
        ends = torch.tensor([sigma_min, sigma_max], dtype=torch.float64) ** (1 / torch.tensor(rho).double())
        times = ends[0].lerp(ends[1], torch.linspace(0, 1, _GRID, dtype=torch.float64)) ** rho
        super().__init__(
            times, {"sigma_min": sigma_min, "sigma_max": sigma_max, "sigma_data": sigma_data, "rho": rho}
        )

    def _alpha_bar(self, time: Tensor) -> Tensor:
        return 1 / (1 + time.square())

    def time(self, level: Level) -> Tensor:
        return level.sigma / level.alpha


class ScheduleSpec(Record):
    """A schedule as files store it: by name, or as its betas."""

    kind: Literal["linear", "cosine", "given", "flow", "edm"]
    timesteps: int
    betas: list[float] | None = None
    parameters: dict[str, float] | None = None
    """The arguments of a schedule in continuous time."""

    @classmethod
    def of(cls, betas: Tensor) -> "ScheduleSpec":
        return cls(kind="given", timesteps=len(betas), betas=betas.tolist())

    def build(self) -> Schedule:
        if self.kind in ("flow", "edm"):
            try:
                return (Schedule.flow if self.kind == "flow" else Schedule.edm)(**self.parameters or {})
            except TypeError as error:
                raise InputError(
                    f"A schedule of the kind {self.kind} cannot have {self.parameters}."
                ) from error
        if self.kind != "given":
            return (Schedule.linear if self.kind == "linear" else Schedule.cosine)(self.timesteps)
        if self.betas is None or len(self.betas) != self.timesteps:
            raise InputError(f"A given schedule of {self.timesteps} timesteps needs that many betas.")
        return Schedule(self.betas)


def _check_length(timesteps: int) -> None:
    if not 2 <= timesteps <= MAX_TIMESTEPS:
        raise InputError(f"A schedule needs 2 to {MAX_TIMESTEPS:,} `timesteps`, not {timesteps}.")
