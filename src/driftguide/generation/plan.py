"""A checked and complete way from a start to finished samples. Every command that makes images runs one."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from driftguide.acceleration.cuda_graphs import MAX_LEVELS, Graphed
from driftguide.aims.aim import Aim, Effect
from driftguide.backbones.backbone import Backbone, Call
from driftguide.diffusion.noise import Noise, Stream
from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.schedule import CLEAN, Level
from driftguide.diffusion.spectrum import GaussianImages
from driftguide.guidance.autoguidance import Autoguidance
from driftguide.guidance.clean import CleanGuide
from driftguide.guidance.compose import ClassifierFree, Guidance, Weighted, guided, weighted_guides
from driftguide.sampling.registry import DDIM, Sampler
from driftguide.sampling.samplers import Step
from driftguide.support.devices import images_at_once
from driftguide.support.errors import DivergedError

Start = Callable[[Noise], Tensor]
"""From the noise of a batch, which knows its images' indices, to the state that the first step takes."""


class Stage(NamedTuple):
    """One run of the sampler. A multistep solver never extrapolates across two stages."""

    levels: Sequence[Level]
    sketch: bool = False
    """Whether the plan's prior takes the network's place."""
    polish_below: int = 0
    """Below this timestep, a step runs only the network's outermost layers."""


class Frame(NamedTuple):
    """One step, with a row for each image."""

    x: Tensor
    level: Level
    step: Step
    """Where the sampler went from `x` at `level`."""
    network_calls: int
    """For one image, up to here."""


@dataclass(frozen=True)
class Plan:
    backbone: Backbone
    seed: int
    stages: Sequence[Stage] = ()
    sampler: Sampler = field(default_factory=DDIM)
    aims: Sequence[Aim] = ()
    start: Start = Noise.start
    prior: GaussianImages | None = None
    """What x_t is drawn from at the first level, if that is not N(0, I)."""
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
        """Those from which a step is taken."""
        return [int(level.index) for stage in self.stages for level in stage.levels[:-1]]

    @cached_property
    def guidances(self) -> list[Guidance]:
        """As the first image has them, which is enough to tell their kinds."""
        return self._guidances([aim.bind(self.backbone, [0]) for aim in self.aims])

    @property
    def differentiable(self) -> bool:
        """Whether some gradient passes through the denoiser."""
        return any(guidance.through_denoiser for guidance in self.guidances)

    def noise(self, indices: range) -> Noise:
        each = self.sampler.rows_per_image
        rows = range(indices.start * each, indices.stop * each)
        return Noise(self.seed, rows, self.backbone.shape, self.stream, self.backbone.device)

    def first_state(self, noise: Noise, effects: Sequence[Effect] = ()) -> Tensor:
        prior = self._prior(effects)
        return prior.draw(self.start(noise), self.stages[0].levels[0]) if prior else self.start(noise)

    def frames(self, indices: range, x: Tensor | None = None) -> Iterator[Frame]:
        """Walk those images down every stage, from `x` or else from the plan's own start."""
        each = self.sampler.rows_per_image
        noise = self.noise(indices)
        effects = [aim.bind(self.backbone, [row // each for row in noise.indices]) for aim in self.aims]
        x = self.first_state(noise, effects) if x is None else x
        calls = _Calls()
        steps_before = 0
        if not self.stages:
            yield Frame(x, CLEAN, Step(x, CLEAN, x), network_calls=1)
        for stage in self.stages:
            denoiser = calls.counting(self._denoiser(stage, effects), stage, each * self._branches(effects))
            level = stage.levels[0]
            for step in self.sampler(denoiser, x, stage.levels, noise.after(steps_before)):
                yield Frame(
                    x[::each], level, step._replace(x=step.x[::each], x0=step.x0[::each]), calls.count
                )
                x = step.x
                level = step.level
            steps_before += len(stage.levels) - 1

    def images(self, indices: range) -> Tensor:
        """Those images, finished. For a user's run, with its progress and its manifest, see `Run`."""
        backbone = self.backbone
        size = images_at_once(backbone.activations, backbone.device, training=False)
        batches = []
        for start in range(0, len(indices), size):
            (last,) = deque(self.frames(indices[start : start + size]), maxlen=1)
            with torch.no_grad():
                batches.append(finished(backbone.codec.decode(last.step.x), backbone))
        return torch.cat(batches)

    def _denoiser(self, stage: Stage, effects: Sequence[Effect]) -> Denoiser:
        """On CUDA, a denoiser is kept from batch to batch while it stays the same, to replay its graphs."""
        keys = tuple(effect.key for effect in effects)
        replayable = self.backbone.replayable and None not in keys and self.sampler.rows_per_image == 1
        worthwhile = not stage.sketch and len(stage.levels) <= MAX_LEVELS
        if not (self.backbone.device.type == "cuda" and replayable and worthwhile):
            return self._compose(stage, effects)
        if keys not in self._graphs:
            self._graphs.clear()
            self._graphs[keys] = Graphed(self._compose(stage, effects), self.backbone.device)
        return self._graphs[keys]

    def _compose(self, stage: Stage, effects: Sequence[Effect]) -> Denoiser:
        def network(labels: Sequence[int] | None, prompt: str) -> Denoiser:
            if stage.sketch and (prior := self._prior(effects)):
                return prior.denoiser
            shifts = [effect.shifts for effect in effects if effect.shifts]
            call = Call(labels, self.precision, self.differentiable, stage.polish_below, shifts, prompt)
            denoiser = self.backbone.denoiser(call)
            if self.snapshot_guidance and (snapshot := self.backbone.snapshot):
                denoiser = Autoguidance(snapshot.denoiser(call), self.snapshot_guidance, fades=False)(
                    denoiser
                )
            return self.autoguidance(denoiser) if self.autoguidance else denoiser

        guidances = [replace(one, unit=self.backbone.codec.unit) for one in self._guidances(effects)]
        labels = _labels(effects)
        prompt, negative = _prompts(effects) or ("", "")
        is_conditioned = labels or prompt or negative
        conditional = ClassifierFree(network(labels, prompt), self.cfg_scale) if is_conditioned else None
        denoiser = guided(network(None, negative), guidances, classifier_free=conditional, clip=self.clip)
        for effect in effects:
            denoiser = effect.project(denoiser) if effect.project else denoiser
        return denoiser

    def _prior(self, effects: Sequence[Effect]) -> GaussianImages | None:
        return next((effect.prior for effect in effects if effect.prior), self.prior)

    def _branches(self, effects: Sequence[Effect]) -> int:
        """Classifier-free guidance calls the network with the label and without. A snapshot doubles each."""
        labels = 2 if (_labels(effects) or _prompts(effects)) and self.cfg_scale not in (0, 1) else 1
        return labels * (2 if self.snapshot_guidance else 1)

    def _guidances(self, effects: Sequence[Effect]) -> list[Guidance]:
        shared: list[Weighted] = []
        own: list[Guidance] = []
        for effect in effects:
            own += effect.guidances
            if isinstance(effect.guide, Guidance):
                own.append(effect.guide)
            elif effect.guide is not None:
                shared += weighted_guides(effect.guide)
        together = [replace(self.strength, guide=shared)] if shared else []
        return [
            replace(one, guide=list(map(self._on_data, weighted_guides(one.guide)))) for one in together + own
        ]

    def _on_data(self, weighted: Weighted) -> Weighted:
        """A guide of clean data sees it decoded."""
        guide, weight = weighted
        if not isinstance(guide, CleanGuide):
            return weighted
        codec = self.backbone.codec
        return replace(guide, score=lambda x0: guide.score(codec.image.in_units(codec.decode(x0)))), weight


def finished(images: Tensor, backbone: Backbone) -> Tensor:
    if not images.isfinite().all():
        raise DivergedError(
            "A sample is not finite, so it was not written. Lower `scale`, set `cap`, or check that the "
            "model's weights are sound."
        )
    return backbone.screened(images.cpu().clamp(-1, 1)) if backbone.codec.image.bounded else images.cpu()


def _labels(effects: Sequence[Effect]) -> Sequence[int] | None:
    return next((effect.labels for effect in effects if effect.labels), None)


def _prompts(effects: Sequence[Effect]) -> tuple[str, str] | None:
    return next((effect.prompts for effect in effects if effect.prompts), None)


class _Calls:
    """Counts the calls of the whole network for one image."""

    count = 0

    def counting(self, denoiser: Denoiser, stage: Stage, each: int) -> Denoiser:
        def denoise(x: Tensor, level: Level) -> Prediction:
            # Clean data, at the index −1, is only scored.
            if not stage.sketch and (level.index >= stage.polish_below).all():
                self.count += each
            return denoiser(x, level)

        return denoise
