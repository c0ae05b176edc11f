"""How often training visits each noise level."""

import math
from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor

from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.schedule import Schedule
from driftguide.support.records import Record


class TimestepDensity(Record):
    """Uniform as in Ho et al.; harmonic, 1/(t + 1), as the bound's terms fall; or logistic in log(σ/α)."""

    kind: Literal["uniform", "harmonic", "logistic"]
    centre: float = 0.0
    spread: PositiveFloat = 1.0

    @classmethod
    def around(cls, centre: float, spread: float, image: ImageFormat) -> "TimestepDensity":
        """A logistic density whose `centre` is given for 32×32. Twice the side needs twice the noise."""
        side = math.sqrt(image.height * image.width)
        return cls(kind="logistic", centre=round(centre + math.log(side / 32), 3), spread=spread)

    @classmethod
    def of_latents(cls, centre: float, spread: float, shape: tuple[int, int, int]) -> "TimestepDensity":
        """As `around`. Latents are less redundant than pixels, so small ones bear as much noise as 32×32."""
        side = max(32, math.sqrt(shape[1] * shape[2]))
        return cls(kind="logistic", centre=round(centre + math.log(side / 32), 3), spread=spread)

    def probabilities(self, schedule: Schedule) -> Tensor:
        counts = torch.arange(1, len(schedule) + 1, dtype=torch.float64)
        if self.kind != "logistic":
            weights = 1 / counts if self.kind == "harmonic" else torch.ones_like(counts)
            return weights / weights.sum()
        log_noise = -schedule.alpha_bars.logit() / 2
        edges = torch.sigmoid(((log_noise[1:] + log_noise[:-1]) / 2 - self.centre) / self.spread)
        return edges.diff(prepend=edges.new_zeros(1), append=edges.new_ones(1))
