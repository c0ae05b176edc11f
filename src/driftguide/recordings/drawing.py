"""Drawing samples of a recording's unknown cells, in the table's own units. Every job is such a draw."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from driftguide.data.recordings.clock import Times
from driftguide.data.recordings.columns import Sensor, Values
from driftguide.data.recordings.profile import Course, Profile, bridged
from driftguide.diffusion.noise import Noise
from driftguide.diffusion.schedule import Level
from driftguide.networks.windows import Footing, WindowDenoiser
from driftguide.recordings.rollout import Rollout
from driftguide.recordings.statistics import Statistic
from driftguide.recordings.targets import Subject
from driftguide.recordings.timeline import Timeline, windows

_VALUES_AT_ONCE = 2**24
_WINDOW_STEPS_AT_ONCE = 2**13


class Draw(NamedTuple):
    """One sample to make."""

    course: Course
    times: Times
    values: Values
    """The given values, with NaN in each cell to draw."""
    targets: dict[Subject, float]
    index_of_noise: int
    """Samples with the indices 2k and 2k + 1 may share their noise, with opposite signs."""


@dataclass(frozen=True)
class Drawer:
    profile: Profile
    network: WindowDenoiser

    levels: Sequence[Level]
    seed: int
    batch_size: int | None
    advance: Callable[[int], None]
    """Called with the steps done since the last call, summed over the samples."""

    @property
    def device(self) -> torch.device:
        return self.network.positions.device

    def scenarios(self, draws: Sequence[Draw]) -> Values:
        """Independent samples that follow their courses' levels, as samples × steps × columns."""
        steps = range(len(draws[0].times))
        return np.concatenate(
            [self._drawn(batch, Footing.PAST_AND_LEVEL, steps, 0) for batch in self._batches(draws)]
        )

    def continuations(self, draws: Sequence[Draw], steps: range, first_steered: int = 0) -> Values:
        """Samples of one real recording's cells in those `steps`, in mirrored pairs.

        The errors of a pair nearly cancel, so a median needs far fewer samples.
        """
        return np.concatenate(
            [self._drawn(batch, Footing.PAST, steps, first_steered) for batch in self._batches(draws)]
        )

    def _batches(self, draws: Sequence[Draw]) -> Iterator[Sequence[Draw]]:
        config = self.network.config
        fitting = _VALUES_AT_ONCE // ((len(draws[0].times) + config.memory) * max(8, config.channels))
        size = self.batch_size or max(1, min(fitting, _WINDOW_STEPS_AT_ONCE // config.length))
        return (draws[start : start + size] for start in range(0, len(draws), size))

    def _drawn(self, draws: Sequence[Draw], footing: Footing, steps: range, first_steered: int) -> Values:
        timeline, starts = Timeline.joined(self._timelines(draws, steps.start), self.network.config.memory)
        timeline = timeline.to(self.device)
        layout = self.profile.layout
        means = np.array([[draw.course.scale.means] for draw in draws])
        deviations = np.array([[draw.course.scale.deviations] for draw in draws])

        def in_units(standardised: Tensor) -> Values:
            return layout.decoded(standardised.cpu().numpy() * deviations + means)

        def settle(drawn: Tensor) -> Tensor:
            return torch.from_numpy((layout.encoded(in_units(drawn)) - means) / deviations).to(drawn)

        rollout = Rollout(self.network, self.levels, self._noise(draws, footing), footing, settle)
        steered = replace(rollout, statistics=self._statistics(draws))
        split = max(steps.start, first_steered)
        done = steps.start
        stages = (
            rollout.fill(timeline, starts, range(done, split)),
            steered.fill(timeline, starts, range(split, steps.stop)),
        )
        for reached in chain(*stages, [steps.stop]):
            self.advance(len(draws) * (reached - done))
            done = reached
        given = np.stack([draw.values[steps.start : steps.stop] for draw in draws])
        drawn = in_units(windows(timeline.values, starts + steps.start, len(steps)))
        return np.where(np.isnan(given), drawn, given)

    def _timelines(self, draws: Sequence[Draw], first: int) -> list[Timeline]:
        """Each draw's timeline. Draws that hold the very same arrays share theirs."""
        keys = [(id(draw.course), id(draw.times), id(draw.values)) for draw in draws]
        made = {key: self._timeline(draw, first) for key, draw in dict(zip(keys, draws, strict=True)).items()}
        return [made[key] for key in keys]

    def _timeline(self, draw: Draw, first: int) -> Timeline:
        """A timeline with room for a last window. Gaps before the step `first` are only bridged."""
        times, values = self.profile.layout.extended(draw.times, draw.values, self.network.config.length)
        timeline = Timeline.of(self.profile, draw.course, times, values)
        base = (timeline.rhythm + timeline.level)[:first]
        timeline.values[:first] = base + torch.from_numpy(bridged((timeline.values[:first] - base).numpy()))
        return timeline

    def _noise(self, draws: Sequence[Draw], footing: Footing) -> Callable[[int], Tensor]:
        config = self.network.config
        indices = np.array([draw.index_of_noise for draw in draws])
        pairs = 2 if footing == Footing.PAST else 1
        noise = Noise(
            self.seed, (indices // pairs).tolist(), [config.length * config.channels], device=self.device
        )
        signs = torch.tensor(1.0 - 2 * (indices % pairs), dtype=torch.float32, device=self.device)[:, None]
        return lambda step: noise(step) * signs

    def _statistics(self, draws: Sequence[Draw]) -> list[Statistic]:
        layout = self.profile.layout
        statistics = []
        for subject in draws[0].targets:
            sensor = layout.columns[subject.column]
            if subject.measure and isinstance(sensor, Sensor):
                channel = layout.channels[subject.column].start
                rows = [
                    (np.array([draw.targets[subject], *sensor.limits]) - draw.course.scale.means[channel])
                    / draw.course.scale.deviations[channel]
                    for draw in draws
                ]
                numbers = torch.from_numpy(np.stack(rows, 1)).float().to(self.device)
                statistics.append(Statistic(channel, subject.measure, *numbers))
        return statistics


def with_classes(values: Values, targets: dict[Subject, float]) -> Values:
    """Values in which each attribute that is a target has its class in every unknown cell."""
    classes = {subject.column: number for subject, number in targets.items() if not subject.measure}
    if not classes:
        return values
    return np.where(np.isnan(values), [classes.get(at, np.nan) for at in range(values.shape[1])], values)
