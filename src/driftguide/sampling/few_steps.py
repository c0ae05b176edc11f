"""Settings of the default sampler that make few calls go far. They need a spectrum of the model's images."""

import math
from typing import Any, NamedTuple

import torch

from driftguide.diffusion.schedule import Schedule


class _Recipe(NamedTuple):
    max_calls: float
    log_snrs: tuple[float, float]
    """The span's ends, as log(α²/σ²)."""
    sketch_steps: int
    polish_steps: int
    eta: float
    autoguidance: float
    cap: float
    directions: float


_SETTLED = 3.0
_RECIPES = (
    _Recipe(3, (5.9, -1.2), 3, 2, eta=0.0, autoguidance=1.5, cap=0.14, directions=0.12),
    _Recipe(7, (6.3, -2.5), 0, 1, eta=0.4, autoguidance=0.3, cap=0.26, directions=0.57),
    _Recipe(math.inf, (7.5, -3.5), 0, 1, eta=0.6, autoguidance=0.25, cap=0.2, directions=0.58),
)


def timestep_at(log_snr: float, schedule: Schedule, shape: tuple[int, ...]) -> int:
    """The timestep that hides as much as `log_snr` does at 32×32. Twice the side needs twice the noise."""
    side = math.sqrt(math.prod(shape[1:]))
    return int(schedule.nearest(torch.tensor(log_snr - 2 * math.log(side / 32))))


def few_steps(calls: int, schedule: Schedule, shape: tuple[int, ...]) -> dict[str, Any]:
    """Settings for that many calls, which suit photographs. `tune` starts from them."""
    settings = next(recipe for recipe in _RECIPES if calls <= recipe.max_calls)._asdict()
    del settings["max_calls"]
    lowest, highest = settings.pop("log_snrs")
    span = [int(schedule.nearest(torch.tensor(lowest))), timestep_at(highest, schedule, shape)]
    # So few levels must reach faint noise quickly, as a polish step is of use only there.
    grid = "log-snr" if calls <= _RECIPES[0].max_calls else "quadratic"
    # With two calls, the polish steps' gradients would be a twentieth of the time, and change no class.
    lowest_guided = int(schedule.nearest(torch.tensor(_SETTLED))) if settings["polish_steps"] > 1 else 0
    settings["interval"] = [lowest_guided, len(schedule) - 1]
    return {"steps": calls, "grid": grid, "span": span, **settings}
