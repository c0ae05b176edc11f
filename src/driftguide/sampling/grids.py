"""Choosing which timesteps of a schedule a sampler visits."""

import re
from collections.abc import Sequence
from itertools import accumulate, islice, pairwise
from typing import Literal

import numpy as np
import torch

from driftguide.diffusion.schedule import CLEAN, Level, Schedule
from driftguide.support.errors import InputError

Spacing = Literal["uniform", "quadratic", "log-snr"]


def make_grid(
    schedule: Schedule, steps: int, spacing: Spacing = "uniform", span: tuple[int, int] | None = None
) -> list[Level]:
    """Exactly `steps` distinct levels, noisiest first, followed by clean data.

    `span` is the lowest and the highest timestep; the default is the whole schedule. A span too narrow for
    the steps is widened.
    """
    last = len(schedule) - 1
    if not 1 <= steps <= len(schedule):
        raise InputError(f"`steps` must be from 1 to {len(schedule)} for this model, not {steps}.")
    low, high = span or (0, last)
    if not 0 <= low <= high <= last:
        raise InputError(f"`span` must be two timesteps from 0 to {last}, lowest first, not {low} {high}.")
    low = max(0, min(low, high - steps + 1))
    high = max(high, steps - 1)

    fractions = torch.linspace(1, 0, steps, dtype=torch.float64).flip(0)
    if spacing == "uniform":
        wanted = (low + (high - low) * fractions).round().long()
    elif spacing == "quadratic":
        wanted = (low**0.5 + (high**0.5 - low**0.5) * fractions).square().round().long()
    elif spacing == "log-snr":
        finite = high - int(schedule.alpha_bars[high] == 0)
        wanted = schedule.nearest(schedule.level(low).log_snr.lerp(schedule.level(finite).log_snr, fractions))
        wanted[-1] = high
    else:
        raise InputError(f"Unknown grid '{spacing}'. Choose uniform, quadratic or log-snr.")

    # Rounding makes neighbours collide. Pushing them apart keeps the number of network calls exact.
    ranks = torch.arange(steps)
    distinct = (wanted - ranks).cummax(0).values.clamp(max=high - steps + 1) + ranks
    return [*(schedule.level(index) for index in distinct.flip(0)), CLEAN]


def grid_at(schedule: Schedule, times: Sequence[float]) -> list[Level]:
    """The levels at the model's own times, noisiest first, followed by clean data."""
    if not times or any(later >= earlier for earlier, later in pairwise(times)):
        raise InputError("`times` must fall from each to the next, with none repeated.")
    return [*map(schedule.at_time, times), CLEAN]


def respaced_grid(schedule: Schedule, respacing: str) -> list[Level]:
    """OpenAI's `timestep_respacing`: "250", "ddim25", or "10,15,20" for equal sections, low noise first."""
    text = respacing.replace(" ", "").lower()
    total = len(schedule)
    if not re.fullmatch(r"ddim\d{1,6}|\d{1,6}(,\d{1,6})*", text):
        raise InputError(f"A `respacing` looks like 250, ddim25 or 10,15,20, not '{respacing}'.")
    counts = [int(count) for count in text.removeprefix("ddim").split(",")]
    chosen = list[int]()
    if text.startswith("ddim"):
        strides = (range(0, total, stride) for stride in range(1, total))
        chosen += next((visited for visited in strides if len(visited) == counts[0]), [])
    else:
        for section in np.array_split(np.arange(total), len(counts)):
            count = counts.pop(0)
            if count > len(section):
                raise InputError(
                    f"'{respacing}' asks {count} steps of a section of {len(section)} timesteps."
                )
            # Their stride is added up in floats, which decides how the halves round.
            offsets = accumulate([(len(section) - 1) / max(1, count - 1)] * count, initial=0.0)
            chosen += [int(section[0]) + round(offset) for offset in islice(offsets, count)]
    if not chosen:
        raise InputError(f"No whole stride over {total} timesteps gives '{respacing}'. Choose another count.")
    return [*(schedule.level(index) for index in reversed(chosen)), CLEAN]
