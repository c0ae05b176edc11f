"""How long a run trains, and when it saves and reports."""

import math
from dataclasses import dataclass, replace

from driftguide.data.pixels import ImageFormat
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.training.loop.learner import Progress
from driftguide.training.loop.precision import TrainingPrecision

_SECONDS_TO_FIND_THE_PACE = 2
_SMALL_PIXELS = 32 * 32
_LEAST_SHARE = 1 / 4


@dataclass(frozen=True)
class TrainingBudget:
    """The settings that may change when a run is resumed: its length, its arithmetic and its checkpoints."""

    steps: int | None = None
    minutes: float | None = None
    micro_batch: int | None = None
    precision: TrainingPrecision = "auto"
    save_every: int | None = None
    save_seconds: float = math.inf
    preview_every: int | None = None
    default_steps: int = 0
    """The length of a run that is given neither steps nor minutes."""
    reserved_share: float = 0.0
    """The share of the minutes that is kept for work after the training."""

    def __post_init__(self) -> None:
        if self.steps and self.minutes:
            raise InputError("Give either `steps` or `minutes`, not both.")

    @property
    def is_default(self) -> bool:
        return not (self.steps or self.minutes)

    @property
    def training_seconds(self) -> float:
        return 60 * (self.minutes or 0) * (1 - self.reserved_share)

    def __str__(self) -> str:
        if self.is_default:
            return f"up to {self.default_steps:,} steps"
        return f"{self.steps:,} steps" if self.steps else f"{self.minutes:g} minutes"

    def share_done(self, progress: Progress) -> float:
        if self.minutes:
            return progress.seconds / self.training_seconds
        return progress.step / (self.steps or self.default_steps)


def scaled_to_size(examples: int, image: ImageFormat) -> int:
    """A number of small images as one of larger ones, each of which shows more."""
    share = _SMALL_PIXELS / (image.height * image.width)
    return round(examples * min(1, max(_LEAST_SHARE, share)))


@dataclass
class Timer:
    """Comes due `seconds` of training after its last restart, and at every multiple of `steps`."""

    seconds: float
    steps: int | None
    started_at: float

    def time_is_up(self, progress: Progress) -> bool:
        return progress.seconds - self.started_at >= self.seconds

    def is_due(self, progress: Progress) -> bool:
        return self.time_is_up(progress) or bool(self.steps and progress.step % self.steps == 0)

    def restart(self, progress: Progress) -> None:
        self.started_at = progress.seconds


class Forecast:
    """Logs once, from the pace of the first steps, how many images the run will see, and when it will end."""

    def __init__(self, budget: TrainingBudget, batch_size: int) -> None:
        self.budget = budget
        self.batch_size = batch_size
        self._first: Progress | None = None
        self._said = False

    def add(self, progress: Progress) -> None:
        # The first step is not timed, as it includes one-off setup.
        first = self._first = self._first or replace(progress)
        if self._said or progress.seconds - first.seconds < _SECONDS_TO_FIND_THE_PACE:
            return
        self._said = True
        pace = (progress.step - first.step) / (progress.seconds - first.seconds)
        budget = self.budget
        in_time = progress.step + pace * (budget.training_seconds - progress.seconds)
        steps = in_time if budget.minutes else budget.steps or budget.default_steps
        images = int(float(f"{steps * self.batch_size:.2g}"))
        minutes = (steps - progress.step) / pace / 60
        forecast = (
            f"At this pace the run will have seen about {images:,} examples, in {minutes:.1f} more minutes."
        )
        advice = " It stops sooner if nothing improves, and `minutes` sets a time."
        log.info(forecast + advice if budget.is_default else forecast)
