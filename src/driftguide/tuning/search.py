"""A coordinate search for the settings that make the most of a number of network calls."""

from collections.abc import Callable, Sequence
from typing import Any

from driftguide.diffusion.schedule import Schedule
from driftguide.evaluation.scorer import ScoreRow
from driftguide.sampling.settings import Settings

Measure = Callable[[Settings, int], ScoreRow | None]
"""A function from settings and a number for the noise to their scores, or to None if they cannot run."""

# About the noise in a difference of costs, for 80 images from the same noise.
MIN_GAIN = 0.03
_KID_WEIGHT = 0.15
_RECALL_WEIGHT = 0.5
# A KID below this is hard to tell from real images' own.
_SMALL_KID = 0.1
_SEARCHING, _CONFIRMING = 0, 1


def cost(scores: ScoreRow | None, usual_kid: float) -> float:
    """The cost of a trial, in points of class rate. KID has no unit, so it is relative to the usual."""
    if scores is None:
        return float("inf")
    kid = scores["kid"] / max(usual_kid, _SMALL_KID)
    return _KID_WEIGHT * kid - (scores["class_rate"] or 0) - _RECALL_WEIGHT * scores["recall"]


def search(
    start: Settings, names: Sequence[str], measure: Measure, schedule: Schedule, usual_kid: float
) -> Settings:
    """Change the settings of those `names`, one at a time, and keep each change that clearly gains."""
    best = start
    lowest = cost(measure(start, _SEARCHING), usual_kid)
    for name in filter(start.named.__contains__, names):
        for value in _alternatives(name, getattr(best, name), schedule):
            trial = best.changed(**{name: value})
            if trial != best and (found := cost(measure(trial, _SEARCHING), usual_kid)) < lowest - MIN_GAIN:
                best = trial
                lowest = found
    return best


def confirmed(first: Settings, rival: Settings, measure: Measure, usual_kid: float) -> Settings:
    """The first settings, unless their rival clearly gains on fresh noise. A search also finds mere luck."""
    if first == rival:
        return first
    costs = [cost(measure(trial, _CONFIRMING), usual_kid) for trial in (first, rival)]
    return rival if costs[1] < costs[0] - MIN_GAIN else first


def _alternatives(name: str, value: Any, schedule: Schedule) -> list[Any]:
    if name == "span":
        top = schedule.level(value[1]).log_snr
        return [(value[0], int(schedule.nearest(top - more))) for more in (1, 3.5)]
    if name == "sketch_steps":
        return [0 if value else 3]
    if name == "eta":
        return [round(value + 0.5 if value <= 0.5 else value - 0.5, 2)]
    return [round(value * factor, 2) for factor in (1.5, 0.65)]
