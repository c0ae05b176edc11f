"""A checked and complete way from a start to finished samples. Every job that diffuses runs one."""

from collections.abc import Generator, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from driftguide.acceleration.cuda_graphs import MAX_LEVELS, Graphed
from driftguide.aims.aim import Aim, Effect, combined
from driftguide.backbones.backbone import Backbone, Call
from driftguide.diffusion.noise import Noise, Stream
from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.schedule import Level
from driftguide.diffusion.spectrum import GaussianImages
from driftguide.guidance.autoguidance import Autoguidance
from driftguide.guidance.clean import CleanGuide
from driftguide.guidance.compose import ClassifierFree, Guidance, Weighted, guided, weighted_guides
from driftguide.sampling.registry import DDIM, Sampler
from driftguide.sampling.samplers import Step
from driftguide.support.devices import images_at_once
from driftguide.support.errors import DivergedError, InputError
from driftguide.support.ticks import tick


class Stage(NamedTuple):
    """One run of the sampler. A multistep solver never extrapolates across two stages."""

    levels: Sequence[Level]
    sketch: bool = False
    """Whether the plan's prior takes the network's place."""
    polish_below: int = 0
    """Below this timestep, a step runs only the network's outermost layers."""


class Frame(NamedTuple):
    """One step of a batch, which went from `x` at `level` to `step`."""

    x: Tensor
    level: Level
    step: Step
    network_calls: int
    """The calls of the whole network that this step took for one image."""


Walk = Generator[Frame, None, Tensor]
"""Yields each step of a batch, and returns the state in which the batch ends."""


@dataclass(frozen=True)
class Plan:
    backbone: Backbone
    seed: int
    stages: Sequence[Stage] = ()
    sampler: Sampler = field(default_factory=DDIM)
    aims: Sequence[Aim] = ()
    prior: GaussianImages | None = None
    """The distribution of x_t at the first level, if that is not N(0, I)."""
    strength: Guidance = field(default_factory=lambda: Guidance([]))
    """The scale, cap and interval of the guides that have none of their own."""
    cfg_scale: float = 1.0
    autoguidance: Autoguidance | None = None
    snapshot_guidance: float = 0.0
    clip: bool = False
    precision: str = "auto"
    stream: Stream = Stream.SAMPLING
    _graphs: dict[Hashable, Denoiser] = field(default_factory=dict, init=False, repr=False)

    @property
    def timesteps(self) -> list[int]:
        """The timesteps from which a step is taken."""
        return [int(level.index) for stage in self.stages for level in stage.levels[:-1]]

    @property
    def first_level(self) -> Level:
        return self.stages[0].levels[0]

    @cached_property
    def guidances(self) -> list[Guidance]:
        """The guidances of image 0, used only to check their types."""
        return self._guidances(self._effect([0]))

    @property
    def differentiable(self) -> bool:
        """Whether some gradient passes through the denoiser."""
        return any(guidance.through_denoiser for guidance in self.guidances)

    @property
    def only_adds_gradients(self) -> bool:
        """Whether the aims leave the network's prediction of x_0 as it is without them."""
        effects = (aim.bind(self.backbone, [0]) for aim in self.aims)
        return not any(one.labels or one.prompts or one.shifts or one.project for one in effects)

    def with_aims(self, *aims: Aim) -> "Plan":
        return replace(self, aims=[*self.aims, *aims])

    def noise(self, indices: Sequence[int]) -> Noise:
        each = self.sampler.rows_per_image
        rows = [index * each + row for index in indices for row in range(each)]
        return Noise(self.seed, rows, self.backbone.shape, self.stream, self.backbone.device)

    def walk(self, indices: Sequence[int], x: Tensor | None = None) -> Walk:
        """Take those images through every stage, from `x` or else from noise."""
        each = self.sampler.rows_per_image
        noise = self.noise(indices)
        effect = self._effect([row // each for row in noise.indices])
        x = self._first_state(noise, effect) if x is None else x
        for stage in self.stages:
            denoiser = _CountingDenoiser(self._denoiser(stage, effect), stage, each * self._branches(effect))
            level = stage.levels[0]
            for step in self.sampler(denoiser, x, stage.levels, noise):
                shown = step._replace(x=step.x[::each], x0=step.x0[::each])
                yield Frame(x[::each], level, shown, denoiser.take_count())
                x = step.x
                level = step.level
            noise = noise.after(len(stage.levels) - 1)
        return x[::each]

    def descend(self, indices: Sequence[int], x: Tensor | None = None) -> Walk:
        """Walk down to clean data, and return that decoded."""
        last = None
        for last in self.walk(indices, x):
            yield last
        if last is None or last.step.level.index >= 0:
            raise InputError("A sampler must yield a `Step` for every level, down to the last, clean data.")
        with torch.no_grad():
            return self.backbone.codec.decode(last.step.x)

    def images(self, indices: range) -> Tensor:
        """Those images, finished, with no manifest."""
        backbone = self.backbone
        size = images_at_once(backbone.activations, backbone.device, training=False)
        batches = []
        starts = range(0, len(indices), size)
        for start in starts:
            for frame in self.walk(indices[start : start + size]):
                x = frame.step.x
                tick(len(starts) * len(self.timesteps))
            with torch.no_grad():
                batches.append(finished(backbone.codec.decode(x), backbone))
        return torch.cat(batches)

    def _effect(self, indices: Sequence[int]) -> Effect:
        return combined([aim.bind(self.backbone, indices) for aim in self.aims])

    def _first_state(self, noise: Noise, effect: Effect) -> Tensor:
        prior = effect.prior or self.prior
        return prior.draw(noise.start(), self.first_level) if prior else noise.start()

    def _denoiser(self, stage: Stage, effect: Effect) -> Denoiser:
        """The guided denoiser. On CUDA it is kept while its effect stays the same, to replay its graphs."""
        replayable = self.backbone.replayable and effect.key is not None and self.sampler.rows_per_image == 1
        worthwhile = not stage.sketch and len(stage.levels) <= MAX_LEVELS
        if not (self.backbone.device.type == "cuda" and replayable and worthwhile):
            return self._compose(stage, effect)
        if effect.key not in self._graphs:
            self._graphs.clear()
            self._graphs[effect.key] = Graphed(self._compose(stage, effect), self.backbone.device)
        return self._graphs[effect.key]

    def _compose(self, stage: Stage, effect: Effect) -> Denoiser:
        prompt, negative = effect.prompts or ("", "")
        conditional = None
        if effect.labels or effect.prompts:
            conditional = ClassifierFree(self._network(stage, effect, effect.labels, prompt), self.cfg_scale)
        unconditional = self._network(stage, effect, None, negative)
        guidances = [replace(one, unit=self.backbone.codec.unit) for one in self._guidances(effect)]
        denoiser = guided(unconditional, guidances, classifier_free=conditional, clip=self.clip)
        return effect.project(denoiser) if effect.project else denoiser

    def _network(self, stage: Stage, effect: Effect, labels: Sequence[int] | None, prompt: str) -> Denoiser:
        """The network under one condition, with its autoguidance. In a sketch, the prior takes its place."""
        if stage.sketch and (prior := effect.prior or self.prior):
            return prior.denoiser
        call = Call(labels, self.precision, self.differentiable, stage.polish_below, effect.shifts, prompt)
        denoiser = self.backbone.denoiser(call)
        if self.snapshot_guidance and (snapshot := self.backbone.snapshot):
            against_snapshot = Autoguidance(snapshot.denoiser(call), self.snapshot_guidance, fades=False)
            denoiser = against_snapshot(denoiser)
        return self.autoguidance(denoiser) if self.autoguidance else denoiser

    def _branches(self, effect: Effect) -> int:
        """The network calls of one prediction. Classifier-free guidance and a snapshot each double them."""
        is_mixed = (effect.labels or effect.prompts) and self.cfg_scale not in (0, 1)
        return (2 if is_mixed else 1) * (2 if self.snapshot_guidance else 1)

    def _guidances(self, effect: Effect) -> list[Guidance]:
        return [
            replace(one, guide=list(map(self._on_decoded_data, weighted_guides(one.guide))))
            for one in effect.all_guidances(self.strength)
        ]

    def _on_decoded_data(self, weighted: Weighted) -> Weighted:
        """The same guide, but a guide of clean data sees that decoded and in the user's units."""
        guide, weight = weighted
        if not isinstance(guide, CleanGuide):
            return weighted
        codec = self.backbone.codec
        return replace(guide, score=lambda x0: guide.score(codec.image.in_units(codec.decode(x0)))), weight


def finished(images: Tensor, backbone: Backbone) -> Tensor:
    """Decoded samples as users get them: finite, on the CPU, within their range, and screened."""
    if not images.isfinite().all():
        raise DivergedError(
            "A sample is not finite, so it was not written. Lower `guidance`, or check that the model's "
            "weights are sound."
        )
    return backbone.screened(images.cpu().clamp(-1, 1)) if backbone.codec.image.bounded else images.cpu()


@dataclass
class _CountingDenoiser:
    """A denoiser that counts its calls of the whole network for one image."""

    denoiser: Denoiser
    stage: Stage
    calls_each: int
    count: int = 0

    def __call__(self, x: Tensor, level: Level) -> Prediction:
        # Clean data, at the index −1, is only scored.
        if not self.stage.sketch and (level.index >= self.stage.polish_below).all():
            self.count += self.calls_each
        return self.denoiser(x, level)

    def take_count(self) -> int:
        count = self.count
        self.count = 0
        return count
