"""The part of `tune` that finds a model's three qualities."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from driftguide.diffusion.spectrum import Spectrum
from driftguide.evaluation.scorer import Scores
from driftguide.generation.planning import baseline_of, idle_settings, plan_sampling
from driftguide.generation.run import Run
from driftguide.generation.samples import Samples
from driftguide.model import Model
from driftguide.options import ClassNames
from driftguide.sampling.defaults import Qualities, Quality
from driftguide.sampling.few_steps import few_steps
from driftguide.sampling.registry import DEFAULT_SAMPLER, as_sampler
from driftguide.support.console import log
from driftguide.support.errors import DivergedError, InputError
from driftguide.support.world import World
from driftguide.tuning.search import Trial, confirmed, search

SEARCHED = ("span", "sketch_steps", "autoguidance", "snapshot_guidance", "cap", "directions", "eta")
DECIDED = (*SEARCHED, "steps", "grid", "polish_steps", "interval", "respacing", "times")
"""The settings on which a quality has the word."""
# As shares of the calls that the model takes before it is tuned.
_CALLS: dict[Quality, float] = {"fast": 0.25, "balanced": 0.5, "best": 2.4}


class QualitySearch:
    """`asked` holds the options that every trial shares. `score` judges `count` samples."""

    def __init__(
        self,
        model: Model,
        classes: ClassNames,
        count: int,
        asked: Mapping[str, Any],
        score: Callable[[Samples], Scores],
    ) -> None:
        self.model = model
        self.classes = classes
        self.count = count
        self.asked = asked
        self.score = score
        self.spectrum: Spectrum = baseline_of(model.backbone).spectrum
        self.backbone = copy.copy(model.backbone)
        self.backbone.spectrum = self.spectrum

    def qualities(self) -> Qualities:
        present = self._used(self.model.resolve_settings({}).model_dump(mode="json", include=set(DECIDED)))
        usual = self._measure(present, 0)
        usual_kid = usual["kid"] if usual else 0.0
        found: Qualities = {}
        for quality in _CALLS:
            start = self._start(quality)
            names: tuple[str, ...] = SEARCHED
            if quality == "best":
                # Its trials are slow, so it takes over how high the balanced quality had to start.
                start["span"][1] = max(start["span"][1], found["balanced"]["span"][1])
                names = ("directions",)
            best = search(start, names, self._measure, self.backbone.schedule, usual_kid)
            found[quality] = confirmed([start, best], self._measure, usual_kid)
            if quality == "balanced" and present["steps"] > start["steps"] and not present.get("respacing"):
                # Tuning must not make the default clearly worse.
                found[quality] = confirmed([found[quality], present], self._measure, usual_kid)
            log.info(f"The quality {quality} takes {found[quality]['steps']} steps.")
        return found

    def _start(self, quality: Quality) -> Trial:
        backbone = self.backbone
        sampler = as_sampler(DEFAULT_SAMPLER)
        usual = {**sampler.defaults, **backbone.defaults.settings(sampler)}["steps"]
        calls = self.model.backbone.qualities.get(quality, {}).get("steps", int(usual * _CALLS[quality]))
        start = few_steps(max(2, calls), backbone.schedule, backbone.shape)
        start["snapshot_guidance"] = self.model.resolve_settings({}).snapshot_guidance
        # A strength that was fitted to the data is not exceeded at the start.
        fitted = self.model.guiding.defaults.settings(sampler) if self.model.guiding else {}
        start |= {name: min(start[name], fitted[name]) for name in ("cap", "directions") if name in fitted}
        return self._used(start)

    def _used(self, trial: Trial) -> Trial:
        guiding = self.model.guiding
        idle = idle_settings(self.backbone, guiding) | (set() if guiding else {"cap", "interval"})
        return {name: value for name, value in trial.items() if name not in idle and value is not None}

    def _measure(self, trial: Trial, noise: int) -> Scores | None:
        asked = {**self.asked, **trial, "seed": (self.asked["seed"] + noise) % 2**64}
        try:
            request = plan_sampling(self.backbone, self.model.guiding, self.classes, asked)
            scores = self.score(Run(request, self.count, {}, asked).collect(World()))
        except (InputError, DivergedError) as error:  # As when a span leaves no room for a sketch.
            log.debug(f"{trial}: {error}")
            return None
        log.debug(f"{trial}: {[scores[name] for name in ('class_rate', 'kid', 'recall')]}")
        return scores
