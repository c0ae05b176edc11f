"""Recordings as the denoiser reads them: standardised, laid end to end, with their rhythm and their level."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.data.recordings.clock import Times
from driftguide.data.recordings.columns import Values
from driftguide.data.recordings.profile import Course, Profile
from driftguide.networks.windows import Footing, Surroundings, WindowConfig


@dataclass(frozen=True)
class Timeline:
    """Each tensor has a row for each step."""

    values: Tensor
    """Standardised channels, with NaN where they are not known."""
    rhythm: Tensor
    level: Tensor
    calendar: Tensor

    @classmethod
    def of(cls, profile: Profile, course: Course, times: Times, values: Values) -> Self:
        """The timeline of a recording's `values`, which are in the table's units."""
        parts = (
            course.scale.standardised(profile.layout.encoded(values)),
            profile.rhythm(times),
            profile.level(course, times),
            profile.calendar.features(times),
        )
        return cls(*(torch.from_numpy(np.asarray(part, np.float32)) for part in parts))

    @classmethod
    def joined(cls, parts: Sequence[Self], memory: int) -> tuple[Self, Tensor]:
        """The parts, each after `memory` unknown steps, and the place at which each begins."""
        tensors = [
            torch.cat(
                [F.pad(getattr(part, field.name), (0, 0, memory, 0), value=torch.nan) for part in parts]
            )
            for field in fields(cls)
        ]
        lengths = torch.tensor([len(part.values) for part in parts])
        return cls(*tensors), (lengths + memory).cumsum(0) - lengths

    def to(self, device: torch.device) -> Self:
        return type(self)(*(tensor.to(device) for tensor in vars(self).values()))

    def around(self, starts: Tensor, footing: Footing, config: WindowConfig) -> Surroundings:
        """The surroundings of the windows that begin at `starts`."""
        length, memory = config.length, config.memory
        values = windows(self.values, starts - memory, memory)
        past = values - windows(self.rhythm, starts - memory, memory)
        level = windows(self.level, starts, length)
        if footing == Footing.PAST:
            recent = past.nanmean(1, keepdim=True)
            level = torch.where(recent.isnan(), level, recent)
            past = past - recent
        else:
            past = past - windows(self.level, starts - memory, memory)
        base = windows(self.rhythm, starts, length) + level
        calendar = windows(self.calendar, starts, length)
        if footing == Footing.LEVEL:
            return Surroundings(footing, torch.zeros_like(past), base, base, calendar)
        previous = values[:, -length:]
        return Surroundings(
            footing, past.nan_to_num(), base, torch.where(previous.isnan(), base, previous), calendar
        )


def windows(steps: Tensor, starts: Tensor, length: int) -> Tensor:
    """The N×length×C windows of steps × channels."""
    return steps.unfold(0, length, 1).mT[starts]
