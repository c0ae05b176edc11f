"""How long a run trains, and when it saves and reports."""

import math
from dataclasses import dataclass, replace

from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.training.loop.learner import Progress, TrainingPrecision

_SECONDS_TO_FIND_THE_PACE = 2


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
    default_minutes: float = 20
    reserved_share: float = 0.0
    """The share of the minutes that is kept for work after the training."""

    def __post_init__(self) -> None:
        if self.steps and self.minutes:
            raise InputError("Give either `steps` or `minutes`, not both.")

    @property
    def training_seconds(self) -> float:
        return 60 * (self.minutes or self.default_minutes) * (1 - self.reserved_share)

    def __str__(self) -> str:
        return f"{self.steps:,} steps" if self.steps else f"{self.minutes or self.default_minutes:g} minutes"

    def share_done(self, progress: Progress) -> float:
        return progress.step / self.steps if self.steps else progress.seconds / self.training_seconds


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
    """Logs once, from the pace of the first steps, how many images the run will see."""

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
        steps = self.budget.steps or progress.step + pace * (self.budget.training_seconds - progress.seconds)
        images = int(float(f"{steps * self.batch_size:.2g}"))
        minutes = (steps - progress.step) / pace / 60
        log.info(
            f"At this pace the run will have seen about {images:,} images, in {minutes:.1f} more minutes."
        )
