"""Composing a guided denoiser. All of guidance's autograd is here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.schedule import Level, broadcast
from driftguide.guidance.clean import CleanGuide
from driftguide.guidance.guides import Guide
from driftguide.support.errors import InputError

Weighted = tuple[Guide | CleanGuide, float]
Guides = Guide | CleanGuide | Sequence[Guide | CleanGuide | Weighted]
"""One guide, or several whose scores are added, each with a weight or without."""


def weighted_guides(guides: Guides) -> list[Weighted]:
    parts = guides if isinstance(guides, Sequence) else [guides]
    weighted = [part if isinstance(part, tuple) else (part, 1.0) for part in parts]
    if not all(
        len(part) == 2 and (callable(part[0]) or isinstance(part[0], CleanGuide)) for part in weighted
    ):
        raise InputError("Give a guide, or a list of guides or of (guide, weight).")
    return weighted


@dataclass(frozen=True)
class Guidance:
    """Guides and their strength. With the defaults it is the published method, s·∇ log p(y | x_t)."""

    guide: Guides
    scale: float = 1.0
    cap: float = 0.0
    """Shrink each sample's gradient until it moves x_0 by an RMS of at most cap·σ. 0 is no cap."""
    interval: tuple[int, int] | None = None
    """Guide only from the first of these timesteps up to the second."""
    unit: float = 1.0
    """How much more the state varies than pixels do. The cap then means the same at any scale of it."""

    def acts_at(self, level: Level) -> bool:
        in_interval = not self.interval or self.interval[0] <= int(level.index) <= self.interval[1]
        # Pure noise says nothing of the class, and a move of x_0 would divide by its α of 0.
        return self.scale != 0 and bool(in_interval) and bool((level.alpha_bar > 0).all())

    @property
    def through_denoiser(self) -> bool:
        return any(isinstance(g, CleanGuide) and g.through_denoiser for g, _ in weighted_guides(self.guide))

    @property
    def sees_clean_data(self) -> bool:
        return any(isinstance(guide, CleanGuide) for guide, _ in weighted_guides(self.guide))

    def score(self, x: Tensor, level: Level, x0: Tensor) -> Tensor:
        """s·Σ w·log p(y | x_t), where `x0` is the denoiser's prediction at `x`."""
        total = x.new_zeros(len(x))
        for guide, weight in weighted_guides(self.guide):
            if not isinstance(guide, CleanGuide):
                scores = guide(x, level)
            elif guide.through_denoiser:
                scores = guide.score(x0)
            else:
                scores = guide.score(x0.detach() + broadcast(level.alpha, x) * (x - x.detach()))
            lost_gradient = x.requires_grad and not scores.requires_grad
            if scores.shape != (len(x),) or lost_gradient:
                raise InputError(
                    f"A guide must return one differentiable score per sample, shape ({len(x)},). This one "
                    f"gave shape {tuple(scores.shape)} with requires_grad={scores.requires_grad}."
                )
            total = total + weight * scores
        return self.scale * total

    def capped(self, gradient: Tensor, level: Level) -> Tensor:
        if not self.cap:
            return gradient
        # x_0 moves by σ²/α times the gradient, so an RMS move of cap·σ is an RMS gradient of cap·α/σ.
        gain = self.unit / (level.alpha_bar * (self.unit**2 - 1) + 1).sqrt()
        limit = broadcast(gain * self.cap * level.alpha / level.sigma, gradient)
        size = broadcast(gradient.reshape(len(gradient), -1).square().mean(1).sqrt(), gradient)
        return gradient * (limit / size).clamp(max=1)


def cap_factor(strength: float) -> float:
    """The factor on a cap when guidance is that many times as strong as its default.

    While a cap binds, the scale alone changes little. But a cap far above its default saturates the colours.
    """
    return min(strength, strength**0.25)


@dataclass(frozen=True)
class ClassifierFree:
    """Classifier-free guidance (Ho and Salimans 2022): x_0 + scale·(conditional x_0 − x_0)."""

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
    guidance: Guidance | Sequence[Guidance] | None = None,
    *,
    classifier_free: ClassifierFree | None = None,
    clip: bool = False,
) -> Denoiser:
    """The denoiser to hand to any sampler: network, classifier-free mix, clip to [−1, 1], then gradient.

    It works under `no_grad` and `inference_mode`, and leaves every `.grad` alone. On clean data it calls no
    network, and only scores. Several guidances are each scaled and capped alone, and then added.
    """
    guidances = [guidance] if isinstance(guidance, Guidance) else guidance or []

    def predict(x: Tensor, level: Level) -> Prediction:
        plain = classifier_free.mix(denoiser, x, level) if classifier_free else denoiser(x, level)
        return replace(plain, x0=plain.x0.clamp(-1, 1)) if clip else plain

    @torch.no_grad()
    def denoise(x: Tensor, level: Level) -> Prediction:
        if (level.alpha_bar == 1).all():
            return Prediction(x, score=_total([one.score(x, level, x) for one in guidances]))
        acting = [one for one in guidances if one.acts_at(level)]
        if not acting:
            return predict(x, level)
        through_denoiser = any(one.through_denoiser for one in acting)
        with torch.inference_mode(False), torch.enable_grad():
            # Tensors made in inference mode cannot enter a graph, but their copies can.
            x = x.detach().clone().requires_grad_()
            level = Level(level.index.clone(), level.alpha_bar.clone())
            with torch.set_grad_enabled(through_denoiser):
                plain = predict(x if through_denoiser else x.detach(), level)
            scores = [plain.score]
            gradients = [plain.gradient]
            for number, one in enumerate(acting, 1):
                score = one.score(x, level, plain.x0)
                # A sum, not a mean, so that no sample depends on the size of its batch.
                (gradient,) = torch.autograd.grad(score.sum(), x, retain_graph=number < len(acting))
                scores.append(score.detach())
                gradients.append(one.capped(gradient, level))
        variance = None if plain.variance is None else plain.variance.detach()
        return Prediction(plain.x0.detach(), variance, _total(gradients), _total(scores))

    return denoise


def _total(terms: Sequence[Tensor | None]) -> Tensor | None:
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None
