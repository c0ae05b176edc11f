"""Timing several forms of one computation in turns, and keeping their order for this machine."""

import math
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import torch

from driftguide.acceleration import processor
from driftguide.support.cache import cached, key_of
from driftguide.support.tensors import Tensors
from driftguide.support.version import __version__

Form = TypeVar("Form", bound=str)
Trial = Sequence[tuple[Callable[[], object], float]]
"""The parts of a computation, each with how many times it counts."""

# The first round also builds the forms.
_MIN_ROUNDS = 3
_MAX_ROUNDS = 4
_CLEARLY_SLOWER = 1.2
# A tie goes to the usual form, so that results do not change with the noise of a timing.
_HEAD_START = 0.97


def clock(device: torch.device) -> float:
    """Seconds. On Linux they are the calling thread's own, which leaves out other programs' turns."""
    return time.thread_time() if device.type == "cpu" and sys.platform == "linux" else time.perf_counter()


def fastest_first(
    subject: object, forms: Sequence[Form], trial: Callable[[Form], Trial], device: torch.device
) -> list[Form]:
    """The `forms`, which come in their usual order, sorted by the time of their trials on this machine.

    `subject` must name all that the times depend on, apart from the machine.
    """
    if len(forms) < 2 or os.environ.get("DRIFTGUIDE_TIMING") == "0":
        return list(forms)

    def measure() -> Tensors:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            seconds = _seconds({form: trial(form) for form in forms}, device)
        return {form: torch.tensor(spent) for form, spent in seconds.items()}

    key = key_of(__version__, subject, forms, processor.description(device), torch.get_num_threads())
    seconds = cached("timings", key, measure)
    return sorted(forms, key=lambda form: float(seconds[form]) * (_HEAD_START if form == forms[0] else 1))


def _seconds(trials: Mapping[str, Trial], device: torch.device) -> dict[str, float]:
    """Each trial's time. A busy moment can only add to a part's, so its shortest counts."""
    shortest = {form: [math.inf] * len(trial) for form, trial in trials.items()}
    totals: dict[str, float] = {}
    running = list(trials)
    for rounds in range(1, _MAX_ROUNDS + 1):
        for form in running:
            spent = [weight * _timed(part, device) for part, weight in trials[form]]
            shortest[form] = list(map(min, shortest[form], spent))
            totals[form] = sum(shortest[form])
        if rounds >= _MIN_ROUNDS:
            running = [form for form in running if totals[form] <= _CLEARLY_SLOWER * min(totals.values())]
        if len(running) == 1:
            break
    return totals


def _timed(part: Callable[[], object], device: torch.device) -> float:
    wait = torch.cpu.synchronize if device.type == "cpu" else torch.accelerator.synchronize
    wait(device)
    began = clock(device)
    part()
    wait(device)
    return clock(device) - began
