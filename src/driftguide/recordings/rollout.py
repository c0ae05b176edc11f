"""Drawing the unknown cells of recordings, one window after another."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from driftguide.diffusion.prediction import Prediction, x0_from
from driftguide.diffusion.schedule import Level
from driftguide.networks.windows import Footing, Surroundings, WindowDenoiser, network_inputs
from driftguide.recordings.statistics import Statistic, steered
from driftguide.recordings.timeline import Timeline, windows
from driftguide.sampling.samplers import StepNoise, rotating
from driftguide.support.errors import DivergedError

_ROUNDS_A_STEP = 3
_LAST_ROUNDS = 30


@dataclass(frozen=True)
class Rollout:
    """Fills a batch of recordings whose cells are unknown at the same places. Each reads its own past."""

    network: WindowDenoiser
    levels: Sequence[Level]
    noise: StepNoise
    """The noise for the window that begins at a step."""
    footing: Footing
    settle: Callable[[Tensor], Tensor]
    """Gives the nearest windows that the table could hold."""
    statistics: Sequence[Statistic] = ()

    def fill(self, timeline: Timeline, starts: Tensor, steps: range) -> Iterator[int]:
        """Fill those `steps` after each of `starts`, in place. Yield the step that each window reaches."""
        length = self.network.config.length
        is_open = timeline.values[int(starts[0]) :][: steps.stop + length].isnan().cpu()
        open_steps = is_open[: steps.stop].any(1).nonzero()[:, 0]
        done = steps.start
        while (next_open := int(torch.searchsorted(open_steps, done))) < len(open_steps):
            first = int(open_steps[next_open])
            kept = self._steps_to_keep(is_open[first : first + 2 * length], steps.stop - first)
            around = timeline.around(
                starts + first, self.footing if first else Footing.LEVEL, self.network.config
            )
            given = windows(timeline.values, starts + first, length)
            drawn = self.settle(self._draw(given, around, self.noise(first), kept))
            places = starts[:, None] + torch.arange(first, first + kept)
            timeline.values[places] = torch.where(given.isnan(), drawn, given)[:, :kept]
            done = first + kept
            yield done

    def _steps_to_keep(self, is_open: Tensor, left: int) -> int:
        """A whole window, or its first half if its second would have to meet values that it cannot see."""
        length = self.network.config.length
        if self.statistics:
            return math.ceil(left / math.ceil(left / length))
        half = length // 2
        ends_soon = is_open[length - 1] & ~is_open[length : length + half].all(0)
        return min(left, half if ends_soon.any() else length)

    @torch.inference_mode()
    def _draw(self, given: Tensor, around: Surroundings, noise: Tensor, steps: int) -> Tensor:
        """Windows with those `given` values, whose first `steps` have the statistics."""
        gaussian = self.network.gaussian.given(given, around)
        shape = (steps, *given.shape[1:])
        inputs = network_inputs(gaussian, around)

        def denoise(x: Tensor, level: Level) -> Prediction:
            v = self.network(inputs(x), level) * gaussian.is_open
            return Prediction(
                steered(x0_from(v, "v", x, level), gaussian, self.statistics, shape, _ROUNDS_A_STEP)
            )

        (last,) = deque(rotating(denoise, noise * gaussian.is_open, self.levels, self.noise), maxlen=1)
        drawn = gaussian.coloured(steered(last.x, gaussian, self.statistics, shape, _LAST_ROUNDS))
        if not drawn.isfinite().all():
            raise DivergedError("A sample is not finite, so it was not written. Check the table's units.")
        drawn = drawn.view(given.shape)
        for statistic in self.statistics:
            statistic.enforce(drawn[:, :steps])
        return drawn
