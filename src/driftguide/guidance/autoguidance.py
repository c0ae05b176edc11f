"""Autoguidance (Karras et al. 2024), with a Gaussian model of the images as the weaker denoiser."""

from dataclasses import dataclass, replace

from torch import Tensor

from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.schedule import Level, broadcast


@dataclass(frozen=True)
class Autoguidance:
    """x_0 + w·σ²·(x_0 − x_0′), where x_0′ is the weak prediction.

    What a network adds to a Gaussian's guess is the shape of things, and a long step averages some of that
    away. This puts it back. It fades with the noise, so that grain is left alone.
    """

    weak: Denoiser
    weight: float

    def __call__(self, denoiser: Denoiser) -> Denoiser:
        def denoise(x: Tensor, level: Level) -> Prediction:
            prediction = denoiser(x, level)
            gain = broadcast(self.weight * level.sigma.square(), x)
            return replace(prediction, x0=prediction.x0 + gain * (prediction.x0 - self.weak(x, level).x0))

        return denoise
