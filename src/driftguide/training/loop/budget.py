"""How long a run trains, and what that will come to."""

from dataclasses import dataclass, replace

from driftguide import options
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.training.loop.learner import Progress

_SECONDS_TO_FIND_THE_PACE = 2


@dataclass(frozen=True)
class Budget:
    """When a run ends, and how often it saves and reports."""

    asked: options.Budget
    spare: float = 0.0
    """The share of the minutes that is kept for work after the training."""
    default_minutes: float = 20

    def __post_init__(self) -> None:
        if "steps" in self.asked and "minutes" in self.asked:
            raise InputError("Give either `steps` or `minutes`, not both.")

    @property
    def steps(self) -> int | None:
        return self.asked.get("steps")

    @property
    def minutes(self) -> float:
        return self.asked.get("minutes") or self.default_minutes

    @property
    def seconds(self) -> float:
        """Of training."""
        return 60 * self.minutes * (1 - self.spare)

    def __str__(self) -> str:
        return f"{self.steps:,} steps" if self.steps else f"{self.minutes:g} minutes"

    def share_done(self, progress: Progress) -> float:
        return progress.step / self.steps if self.steps else progress.seconds / self.seconds


class Forecast:
    """Says once, from the pace of the first steps, how many images the budget will see."""

    def __init__(self, budget: Budget, batch_size: int) -> None:
        self.budget = budget
        self.batch_size = batch_size
        self._first: Progress | None = None
        self._said = False

    def add(self, progress: Progress) -> None:
        # The first step is not timed, as it sets much up.
        first = self._first = self._first or replace(progress)
        if self._said or progress.seconds - first.seconds < _SECONDS_TO_FIND_THE_PACE:
            return
        self._said = True
        pace = (progress.step - first.step) / (progress.seconds - first.seconds)
        steps = self.budget.steps or progress.step + pace * (self.budget.seconds - progress.seconds)
        images = int(float(f"{steps * self.batch_size:.2g}"))
        minutes = (steps - progress.step) / pace / 60
        log.info(
            f"At this pace the run will have seen about {images:,} images, in {minutes:.1f} more minutes."
        )
