"""Composing a guided denoiser. All of guidance's autograd is here."""

from dataclasses import dataclass

import torch
from torch import Tensor

from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.schedule import Level, spread
from driftguide.guidance.guides import Guide
from driftguide.support.errors import InputError


@dataclass(frozen=True)
class Guidance:
    """A guide and its strength. With the defaults it is the published method, s·∇ log p(y | x_t)."""

    guide: Guide
    scale: float = 1.0
    cap: float = 0.0
    """Shrink each sample's gradient until it moves x_0 by an RMS of at most cap·σ. 0 is no cap."""
    interval: tuple[int, int] | None = None
    """Guide only from the first of these timesteps up to the second."""

    def gradient(self, x: Tensor, level: Level) -> Tensor | None:
        if self.scale == 0 or (self.interval and not self.interval[0] <= level.index <= self.interval[1]):
            return None
        gradient = self.scale * guide_gradient(self.guide, x, level)
        if not self.cap:
            return gradient
        # x_0 moves by σ²/α times the gradient, so an RMS move of cap·σ is an RMS gradient of cap·α/σ.
        limit = spread(self.cap * level.alpha / level.sigma, x)
        size = spread(gradient.reshape(len(x), -1).square().mean(1).sqrt(), x)
        return gradient * (limit / size).clamp(max=1)


@dataclass(frozen=True)
class ClassifierFree:
    """Ho and Salimans 2022: move `scale` times the way from the unconditional prediction to this one."""

    conditional: Denoiser
    scale: float = 1.0

    def mix(self, unconditional: Denoiser, x: Tensor, level: Level) -> Prediction:
        if self.scale == 0:
            return unconditional(x, level)
        labelled = self.conditional(x, level)
        if self.scale == 1:
            return labelled
        return Prediction(unconditional(x, level).x0.lerp(labelled.x0, self.scale), labelled.variance)


def guided(
    denoiser: Denoiser,
    guidance: Guidance | None = None,
    *,
    classifier_free: ClassifierFree | None = None,
    clip: bool = False,
) -> Denoiser:
    """The denoiser to hand to any sampler: network, classifier-free mix, clip to [−1, 1], then gradient."""

    def denoise(x: Tensor, level: Level) -> Prediction:
        with torch.no_grad():
            plain = classifier_free.mix(denoiser, x, level) if classifier_free else denoiser(x, level)
        x0 = plain.x0.clamp(-1, 1) if clip else plain.x0
        gradient = guidance.gradient(x, level) if guidance else None
        if plain.gradient is not None:
            gradient = plain.gradient if gradient is None else gradient + plain.gradient
        return Prediction(x0, plain.variance, gradient)

    return denoise


def guide_gradient(guide: Guide, x: Tensor, level: Level) -> Tensor:
    """∇ of the guide at x_t. It works under `no_grad` and `inference_mode`, and leaves `.grad` alone."""
    with torch.inference_mode(False), torch.enable_grad():
        # Tensors made in inference mode cannot enter a graph, but their copies can.
        x = x.detach().clone().requires_grad_()
        scores = guide(x, Level(level.index.clone(), level.alpha_bar.clone()))
        if scores.shape != (len(x),) or not scores.requires_grad:
            raise InputError(
                f"A guide must return one differentiable score per sample, shape ({len(x)},). This one gave "
                f"shape {tuple(scores.shape)} with requires_grad={scores.requires_grad}."
            )
        # A sum, not a mean, so that no sample depends on the size of its batch.
        return torch.autograd.grad(scores.sum(), x)[0]
