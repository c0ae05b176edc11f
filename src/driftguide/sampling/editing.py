"""Starting from real data: running the sampler backwards, and holding known parts in place."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from driftguide.diffusion.prediction import Denoiser, Prediction, noise_from
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.schedule import Level, broadcast
from driftguide.sampling.samplers import Step, StepNoise, dpmpp


def invert(denoiser: Denoiser, x0: Tensor, levels: Sequence[Level]) -> Iterator[Step]:
    """DDIM inversion, to second order: up to the x_t from which `dpmpp` comes down `levels` to x_0.

    Clean data has no ε to predict, so the first step takes the one that the lowest level sees in α·x_0.
    """
    rising = levels[-2::-1]
    lowest = rising[0]
    scaled = broadcast(lowest.alpha, x0) * x0
    epsilon = noise_from(denoiser(scaled, lowest).guided_x0(lowest), scaled, lowest)
    x = diffuse(x0, lowest, epsilon)
    yield Step(x, lowest, x0)
    yield from dpmpp(denoiser, x, rising, lambda _: torch.zeros_like(x0))


@dataclass
class RoundTrip:
    """Two samplers: `up` inverts, and `down` comes back exactly, in however few steps.

    Few steps down do not land where the way up passed. What they would miss by follows from the predictions
    on the way up, with no further call, and is added back at each level (after Ju et al. 2024).
    """

    shares_top: bool = False
    """Whether the way down predicts the same x_0 as the way up. Its first call then serves both."""
    _states: dict[int, Tensor] = field(default_factory=dict)
    _predictions: dict[int, Prediction] = field(default_factory=dict)
    _misses: dict[int, Tensor] = field(default_factory=dict)

    def up(self, denoiser: Denoiser, x0: Tensor, levels: Sequence[Level], noise: StepNoise) -> Iterator[Step]:
        def remembering(x: Tensor, level: Level) -> Prediction:
            self._predictions[int(level.index)] = denoiser(x, level)
            return self._predictions[int(level.index)]

        self._states[int(levels[-1].index)] = x0
        for step in invert(remembering, x0, levels):
            self._states[int(step.level.index)] = step.x
            if step.level.index == levels[0].index and not self.shares_top:
                remembering(step.x, step.level)
            yield step

    def down(
        self, denoiser: Denoiser, x: Tensor, levels: Sequence[Level], noise: StepNoise
    ) -> Iterator[Step]:
        misses = self._misses

        def corrected(x: Tensor, level: Level) -> Prediction:
            prediction = denoiser(x + misses.get(int(level.index), 0), level)
            if not misses:
                self._predictions.setdefault(int(level.index), Prediction(prediction.x0))
                self._find_misses(x, levels, noise)
            return prediction

        for step in dpmpp(corrected, x, levels, noise):
            yield step._replace(x=step.x + misses[int(step.level.index)])

    def _find_misses(self, top: Tensor, levels: Sequence[Level], noise: StepNoise) -> None:
        for step in dpmpp(lambda _, level: self._predictions.pop(int(level.index)), top, levels, noise):
            self._misses[int(step.level.index)] = self._states.pop(int(step.level.index)) - step.x


def inpainting(denoiser: Denoiser, known: Tensor, mask: Tensor) -> Denoiser:
    """Outside `mask`, predict `known`, which keeps x_t there a noised copy of it under every sampler.

    This is DDNM's projection (Wang et al. 2023).
    """

    def denoise(x: Tensor, level: Level) -> Prediction:
        prediction = denoiser(x, level)
        gradient = None if prediction.gradient is None else prediction.gradient * mask
        return replace(prediction, x0=known.to(x).lerp(prediction.x0, mask.to(x)), gradient=gradient)

    return denoise


def restrained(denoiser: Denoiser, weights: Tensor | float, cap: float) -> Denoiser:
    def denoise(x: Tensor, level: Level) -> Prediction:
        prediction = denoiser(x, level)
        if prediction.gradient is None:
            return prediction
        limit = cap * float(level.alpha / level.sigma) if cap else math.inf
        return replace(prediction, gradient=(prediction.gradient * weights).clamp(-limit, limit))

    return denoise


def projected(denoiser: Denoiser, projection: Callable[[Tensor, Level], Tensor]) -> Denoiser:
    def denoise(x: Tensor, level: Level) -> Prediction:
        prediction = denoiser(x, level)
        return Prediction(projection(prediction.guided_x0(level), level), prediction.variance)

    return denoise
