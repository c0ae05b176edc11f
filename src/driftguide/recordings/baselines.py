"""Two plain forecasters: seasonal naive, and ridge regression on the past and the calendar."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from driftguide.data.recordings.columns import Values
from driftguide.data.recordings.layout import Recording
from driftguide.data.recordings.profile import Profile, bridged
from driftguide.networks.regression import lag_weights, predicted
from driftguide.recordings.timeline import windows
from driftguide.support.errors import InputError

_VALUES_TO_LEARN_FROM = 2**24
_LEAST_WINDOWS = 4
_SHARES = (np.arange(100) + 0.5) / 100


class _Stretches(NamedTuple):
    """N × steps × sensors, standardised and without gaps."""

    values: Tensor
    rhythm: Tensor

    @classmethod
    def of(cls, profile: Profile, recording: Recording, length: int, stride: int) -> Self:
        """Every `stride`-th stretch of a recording, counted from its end. A short one begins flat."""
        rhythm = profile.rhythm(recording.times)[:, profile.layout.sensor_channels]
        values = rhythm + bridged(profile.standardised_sensors(recording, recording.values) - rhythm)
        padded = np.pad([values, rhythm], ((0, 0), (max(0, length - len(values)), 0), (0, 0)), "edge")
        starts = torch.arange(padded.shape[1] - length, -1, -stride).flip(0)
        return cls(*(windows(part, starts, length) for part in torch.from_numpy(padded).float()))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(torch.cat, zip(*parts, strict=True)))


class Baselines:
    """Each forecaster's band is the spread of its own errors on the `known` recordings."""

    def __init__(self, profile: Profile, known: Sequence[Recording], horizon: int, memory: int) -> None:
        self.profile = profile
        self.horizon = horizon
        longest = max(len(one.times) for one in known)
        self.memory = min(memory, (longest - horizon) // 2)
        period = profile.calendar.shortest_cycle(profile.layout.clock)
        self.period = period if period + horizon <= longest - _LEAST_WINDOWS else 1
        self.length = max(self.memory, self.period) + horizon
        usable = [one for one in known if len(one.times) >= self.length]
        count = sum(len(one.times) - self.length + 1 for one in usable)
        if self.memory < 1 or count < _LEAST_WINDOWS:
            raise InputError(
                "The table is too short for the baselines to learn from. Give more rows, or a shorter "
                "`horizon`."
            )
        values = count * self.length * len(profile.layout.sensor_channels)
        stride = _prime_to_the_calendar(1 + values // _VALUES_TO_LEARN_FROM)
        learned = _Stretches.joined([_Stretches.of(profile, one, self.length, stride) for one in usable])
        past, base = self._past_and_base(learned)
        following = learned.values[:, -horizon:]
        self.weights = lag_weights(past, following - base)
        self.errors = {
            name: np.quantile(following - own, _SHARES, axis=0) for name, own in self._points(learned).items()
        }

    def samples(self, hidden: Sequence[Recording]) -> dict[str, Values]:
        """Samples × recordings × steps × sensors, for recordings whose last `horizon` steps are unknown."""
        last = [
            _Stretches.of(self.profile, one.part(slice(-self.length, None)), self.length, 1) for one in hidden
        ]
        points = self._points(_Stretches.joined(last))
        return {name: own.numpy() + self.errors[name][:, None] for name, own in points.items()}

    def _points(self, stretches: _Stretches) -> dict[str, Tensor]:
        past, base = self._past_and_base(stretches)
        last_cycle = torch.arange(self.horizon) % self.period - self.period - self.horizon
        return {
            "seasonal_naive": stretches.values[:, last_cycle],
            "ridge": base + predicted(past, self.weights),
        }

    def _past_and_base(self, stretches: _Stretches) -> tuple[Tensor, Tensor]:
        past = (stretches.values - stretches.rhythm)[:, -self.memory - self.horizon : -self.horizon]
        level = past.mean(1, keepdim=True)
        return past - level, stretches.rhythm[:, -self.horizon :] + level


def _prime_to_the_calendar(stride: int) -> int:
    """The next stride that visits every hour and every weekday."""
    return stride if np.gcd(stride, 2 * 3 * 5 * 7) == 1 else _prime_to_the_calendar(stride + 1)
