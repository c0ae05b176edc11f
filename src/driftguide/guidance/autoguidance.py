"""Autoguidance (Karras et al. 2024): moving a prediction away from that of a weaker denoiser."""

from dataclasses import dataclass, replace

from torch import Tensor

from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.schedule import Level, broadcast


@dataclass(frozen=True)
class Autoguidance:
    """A wrapper that predicts x_0 + w·(x_0 − x_0′), where x_0′ is the weak prediction.

    What a network adds to a weaker guess is the shape of things. A long step averages some of that away, and
    short training learns only part of it. This puts it back.
    """

    weak: Denoiser
    weight: float
    fades: bool = True
    """Whether w is multiplied by σ². Against a Gaussian, the full weight would sharpen grain."""

    def __call__(self, denoiser: Denoiser) -> Denoiser:
        def denoise(x: Tensor, level: Level) -> Prediction:
            prediction = denoiser(x, level)
            gain = broadcast(self.weight * level.sigma.square(), x) if self.fades else self.weight
            return replace(prediction, x0=prediction.x0 + gain * (prediction.x0 - self.weak(x, level).x0))

        return denoise
