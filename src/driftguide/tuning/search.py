"""Searching for the settings that make the most of a number of network calls."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from driftguide.diffusion.schedule import Schedule
from driftguide.evaluation.scorer import Scores

Trial = dict[str, Any]
Measure = Callable[[Trial, int], Scores | None]
"""(settings, a number for the noise) -> their scores, or None if they cannot run."""

# About the noise in a difference of costs, for 80 images from the same noise.
MIN_GAIN = 0.03
_KID_WEIGHT = 0.15
_RECALL_WEIGHT = 0.5
# A KID below this is hard to tell from real images' own.
_SMALL_KID = 0.1
_SEARCHING, _CONFIRMING = 0, 1


def cost(scores: Scores | None, usual_kid: float) -> float:
    """In points of class rate. KID has no natural unit, so it counts by its share of the usual one."""
    if scores is None:
        return float("inf")
    kid = scores["kid"] / max(usual_kid, _SMALL_KID)
    return _KID_WEIGHT * kid - (scores["class_rate"] or 0) - _RECALL_WEIGHT * scores["recall"]


def search(
    start: Trial, names: Sequence[str], measure: Measure, schedule: Schedule, usual_kid: float
) -> Trial:
    """Change the settings of those `names`, one at a time, and keep each change that clearly gains."""
    best = start
    lowest = cost(measure(start, _SEARCHING), usual_kid)
    for name in filter(start.__contains__, names):
        for value in _alternatives(name, best, schedule):
            trial = best | {name: value}
            if trial != best and (found := cost(measure(trial, _SEARCHING), usual_kid)) < lowest - MIN_GAIN:
                best = trial
                lowest = found
    return best


def confirmed(rivals: Sequence[Trial], measure: Measure, usual_kid: float) -> Trial:
    """The first, unless a later one clearly gains on fresh noise. A search also finds mere luck."""
    distinct = [trial for number, trial in enumerate(rivals) if trial not in rivals[:number]]
    if len(distinct) == 1:
        return distinct[0]
    costs = [cost(measure(trial, _CONFIRMING), usual_kid) for trial in distinct]
    costs[0] -= MIN_GAIN
    return distinct[costs.index(min(costs))]


def _alternatives(name: str, trial: Trial, schedule: Schedule) -> Iterator[Any]:
    value = trial[name]
    if name == "span":
        top = schedule.level(value[1]).log_snr
        yield from ([value[0], int(schedule.nearest(top - more))] for more in (1, 3.5))
    elif name == "sketch_steps":
        yield 0 if value else 3
    elif name == "eta":
        yield round(value + 0.5 if value <= 0.5 else value - 0.5, 2)
    else:
        yield from (round(value * factor, 2) for factor in (1.5, 0.65))
