"""The windows of recordings that a model learns from, and those that it is measured on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from driftguide.data.recordings.layout import Recording
from driftguide.data.recordings.profile import Profile, bridged
from driftguide.networks.windows import Footing, Surroundings, WindowConfig
from driftguide.recordings.timeline import Timeline, windows

_LEAST_SHARE_GIVEN = 0.5
# For a Gaussian, the mean size of a difference between two values is this many deviations.
_DIFFERENCE_IN_DEVIATIONS = 1.13


@dataclass(frozen=True)
class WindowSet:
    timeline: Timeline
    """It has stand-ins in its gaps, which are never learned from."""
    is_given: Tensor
    starts: dict[Footing, Tensor]
    """The places at which a window may begin, in the order of time."""
    config: WindowConfig

    @classmethod
    def of(cls, profile: Profile, parts: Sequence[tuple[Recording, int]], config: WindowConfig) -> Self:
        """The windows of each recording, from the step that is paired with it."""
        timelines = [
            Timeline.of(profile, profile.course(one, config.memory), one.times, one.values)
            for one, _ in parts
        ]
        is_given = ~Timeline.joined(timelines, config.memory)[0].values.isnan()
        timeline, firsts = Timeline.joined(list(map(_with_stand_ins, timelines)), config.memory)
        starts = torch.cat(
            [
                first + torch.arange(len(one.times))[skipped : max(0, len(one.times) - config.length + 1)]
                for first, (one, skipped) in zip(firsts, parts, strict=True)
            ]
        )
        shares = is_given.float().mean(1)
        in_windows = shares.unfold(0, config.length, 1).mean(1)[starts]
        starts = starts[in_windows >= _LEAST_SHARE_GIVEN * shares.max()]
        # A stand-in just before a window was drawn towards that window, and would give it away.
        following = starts[shares[starts - 1] > 0]
        by_footing = dict.fromkeys(Footing, following if len(following) > 1 else starts)
        return cls(timeline, is_given, by_footing | {Footing.LEVEL: starts}, config)

    def __len__(self) -> int:
        return len(self.starts[Footing.LEVEL])

    def at(self, starts: Tensor, footing: Footing) -> tuple[Surroundings, Tensor, Tensor]:
        """The surroundings of those windows, their values, and which of the values are real."""
        length = self.config.length
        around = self.timeline.around(starts, footing, self.config)
        return around, windows(self.timeline.values, starts, length), windows(self.is_given, starts, length)


def _with_stand_ins(timeline: Timeline) -> Timeline:
    """Bridge each gap along the rhythm. Without added noise, the Gaussian would be too sure."""
    is_gap = timeline.values.isnan()
    residuals = timeline.values - timeline.rhythm
    roughness = residuals.diff(dim=0).abs().nanmean(0).nan_to_num() / _DIFFERENCE_IN_DEVIATIONS
    noise = torch.from_numpy(np.random.default_rng(0).standard_normal(residuals.shape, np.float32))
    stand_ins = timeline.rhythm + torch.from_numpy(bridged(residuals.numpy())) + roughness * noise
    return replace(timeline, values=torch.where(is_gap, stand_ins, timeline.values))
