"""What a denoiser returns, and the conversions between ε, x_0 and v."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, get_args

from torch import Tensor

from driftguide.diffusion.process import Variance
from driftguide.diffusion.schedule import EDMSchedule, FlowSchedule, Level, Schedule, broadcast, onto
from driftguide.support.errors import InputError, check_choice

PredictionType = Literal["epsilon", "x0", "v", "velocity", "edm"]
"""What a network predicts. The last two are flow matching's ε − x_0, and the F of EDM's preconditioning."""
_DISCRETE = ("epsilon", "x0", "v")


@dataclass(frozen=True)
class Prediction:
    """A denoiser's answer. Guidance attaches `gradient`, and the sampler decides how to apply it."""

    x0: Tensor
    variance: Tensor | None = None
    """The learned variance, as a fraction of the way from log β̃ to log β."""
    gradient: Tensor | None = None
    """s·∇ log p(y | x_t), already scaled and capped."""
    score: Tensor | None = None
    """s·log p(y | x_t) for each sample, by which the particle sampler weighs them."""

    def rows(self, chosen: Tensor) -> "Prediction":
        parts = {name: None if part is None else part[chosen] for name, part in vars(self).items()}
        return replace(self, **parts)  # type: ignore[arg-type]

    def guided_x0(self, level: Level) -> Tensor:
        """The score form, ε̂ = ε − σ·s·g, written for x_0: it moves by σ²/α·s·g."""
        if self.gradient is None:
            return self.x0
        return self.x0 + broadcast(level.sigma.square() / level.alpha, self.x0) * self.gradient

    def choose_variance(self, asked: Variance | None, fixed: Variance) -> Tensor | str:
        """What `reverse_kernel` takes: the variance asked for, or else the learned one, or else `fixed`."""
        chosen = asked or (fixed if self.variance is None else "learned")
        check_choice("variance", chosen, get_args(Variance))
        if chosen != "learned":
            return chosen
        if self.variance is None:
            raise InputError("This model has no learned variance. Choose the variance 'small' or 'large'.")
        return self.variance


Denoiser = Callable[[Tensor, Level], Prediction]
Network = Callable[[Tensor, Tensor, Tensor | None], Tensor]
"""(x_t, timesteps, labels or None) -> the predicted target, then any variance channels."""


def noise_from(x0: Tensor, x: Tensor, level: Level) -> Tensor:
    """ε = (x_t − α·x_0) / σ."""
    return (x - broadcast(level.alpha, x) * x0) / broadcast(level.sigma, x)


def score_from(x0: Tensor, x: Tensor, level: Level) -> Tensor:
    """∇ log p(x_t) = −ε / σ."""
    return -noise_from(x0, x, level) / broadcast(level.sigma, x)


def x0_from(output: Tensor, target: PredictionType, x: Tensor, level: Level) -> Tensor:
    """The clean data that a network's `output` stands for."""
    check_choice("target", target, _DISCRETE)
    alpha = broadcast(level.alpha, x)
    sigma = broadcast(level.sigma, x)
    if target == "epsilon":
        return (x - sigma * output) / alpha
    return alpha * x - sigma * output if target == "v" else output


def training_target(target: PredictionType, x0: Tensor, noise: Tensor, level: Level) -> Tensor:
    """What a network should output: ε, x_0, or v = α·ε − σ·x_0 (Salimans and Ho 2022)."""
    check_choice("target", target, _DISCRETE)
    if target == "v":
        return broadcast(level.alpha, x0) * noise - broadcast(level.sigma, x0) * x0
    return noise if target == "epsilon" else x0


def split_output(output: Tensor, x: Tensor) -> tuple[Tensor, Tensor | None]:
    """A network's target, and its variance fraction if it has twice the channels of `x`."""
    # Dividing by α magnifies rounding up to 20,000 times, so half precision ends here.
    output = output.to(x.dtype)
    if output.shape == x.shape:
        return output, None
    predicted, variance = output.chunk(2, dim=1)
    return predicted, (variance + 1) / 2


def check_target(target: PredictionType, schedule: Schedule | None, name: str = "target") -> None:
    """Refuse a target that the schedule cannot have. A flow reaches pure noise, where ε cannot give x_0."""
    own = {FlowSchedule: ("velocity", "x0"), EDMSchedule: ("edm", "x0", "epsilon")}
    check_choice(name, target, next((own[kind] for kind in own if isinstance(schedule, kind)), _DISCRETE))


def network_denoiser(
    network: Network, target: PredictionType, labels: Tensor | None = None, schedule: Schedule | None = None
) -> Denoiser:
    """The denoiser of a network that predicts `target`. Continuous time needs its `schedule`."""
    check_target(target, schedule)

    def denoise(x: Tensor, level: Level) -> Prediction:
        seen, times = _inputs(x, level, target, schedule)
        predicted, variance = split_output(network(seen, onto(times, x.device).expand(len(x)), labels), x)
        if target == "velocity":
            return Prediction(seen - broadcast(level.sigma / (level.alpha + level.sigma), x) * predicted)
        if target == "edm":
            assert isinstance(schedule, EDMSchedule)
            noise = schedule.time(level)
            gain = schedule.sigma_data * (noise.square() + schedule.sigma_data**2).rsqrt()
            return Prediction(
                broadcast(gain, x) * (schedule.sigma_data * seen + broadcast(noise, x) * predicted)
            )
        return Prediction(x0_from(predicted, target, x, level), variance)

    return denoise


def _inputs(
    x: Tensor, level: Level, target: PredictionType, schedule: Schedule | None
) -> tuple[Tensor, Tensor]:
    """x_t and its level, as the network learned to take them."""
    if isinstance(schedule, FlowSchedule):
        return x / broadcast(level.alpha + level.sigma, x), schedule.time(level).float()
    if not isinstance(schedule, EDMSchedule):
        return x, level.index
    noise = schedule.time(level)
    if target != "edm":
        return x / broadcast(level.alpha, x), noise.float()
    deviation = level.alpha * (noise.square() + schedule.sigma_data**2).sqrt()
    return x / broadcast(deviation, x), (noise.log() / 4).float()
