"""Finding a model's three presets."""

import copy
from collections.abc import Callable
from dataclasses import replace

from driftguide.evaluation.scorer import ScoreRow
from driftguide.generation.planning import baseline_of
from driftguide.generation.presets import Choices, resolve
from driftguide.generation.samples import Samples
from driftguide.sampling.defaults import Qualities, Quality
from driftguide.sampling.few_steps import few_steps
from driftguide.sampling.registry import DEFAULT_SAMPLER, as_sampler
from driftguide.sampling.settings import Settings
from driftguide.support.console import log
from driftguide.support.errors import DivergedError, InputError
from driftguide.tuning.search import confirmed, search
from driftguide.tuning.trials import Trials, idle_settings

SEARCHED = ("span", "sketch_steps", "autoguidance", "snapshot_guidance", "cap", "directions", "eta")
DECIDED = (*SEARCHED, "steps", "grid", "polish_steps", "interval", "respacing", "times")
"""The settings that the search decides."""
# Each preset's network calls, as a share of those that the model takes before it is tuned.
_CALLS: dict[Quality, float] = {"fast": 0.25, "balanced": 0.5, "best": 2.4}


class PresetSearch:
    def __init__(self, trials: Trials, score: Callable[[Samples], ScoreRow]) -> None:
        self.spectrum = baseline_of(trials.backbone).spectrum
        self._backbone = backbone = copy.copy(trials.backbone)
        backbone.spectrum = self.spectrum
        self._trials = replace(trials, backbone=backbone)
        self._score = score
        self._present = trials.settings()

    def presets(self) -> Qualities:
        """The three presets, each with every setting."""
        present = self._used(self._present.only(*DECIDED))
        usual = self._measure(present, 0)
        usual_kid = usual["kid"] if usual else 0.0
        found: dict[Quality, Settings] = {}
        for quality in _CALLS:
            start = self._start(quality)
            names: tuple[str, ...] = SEARCHED
            if quality == "best":
                # Its trials are slow, so it takes over how high the balanced preset had to start.
                start = start.changed(span=(start.span[0], max(start.span[1], found["balanced"].span[1])))
                names = ("directions",)
            best = search(start, names, self._measure, self._backbone.schedule, usual_kid)
            found[quality] = confirmed(start, best, self._measure, usual_kid)
            if quality == "balanced" and present.steps > start.steps and not present.respacing:
                # Tuning must not make the default clearly worse.
                found[quality] = confirmed(found[quality], present, self._measure, usual_kid)
            log.info(f"The quality {quality} takes {found[quality].steps} steps.")
        return {name: self._trials.settings(one).model_dump(mode="json") for name, one in found.items()}

    def _start(self, quality: Quality) -> Settings:
        """The settings from which the search for that preset starts."""
        backbone = self._backbone
        tuned = backbone.tuned_presets.get(quality)
        untuned_steps = resolve(backbone, None, Choices()).settings.steps
        calls = tuned.steps if tuned else int(untuned_steps * _CALLS[quality])
        start = Settings(**few_steps(max(2, calls), backbone.schedule, backbone.shape))
        start = start.changed(snapshot_guidance=self._present.snapshot_guidance)
        # A strength that was fitted to the data is not exceeded at the start.
        classifier = self._trials.classifier
        fitted = classifier.defaults.settings(as_sampler(DEFAULT_SAMPLER)) if classifier else Settings()
        names = fitted.named & {"cap", "directions"}
        lowered = {name: min(getattr(start, name), getattr(fitted, name)) for name in names}
        return self._used(start.changed(**lowered))

    def _used(self, trial: Settings) -> Settings:
        """The trial without the settings that do nothing for this model and these goals."""
        trials = self._trials
        idle = idle_settings(self._backbone, trials.classifier)
        if not trials.classifier:
            idle |= {"cap", "interval"}
        if trials.request.goals.classes is None:
            idle |= {"directions"}
        if trials.request.goals.targets:
            idle |= {"interval"}
        return trial.only(*(name for name in trial.named - idle if getattr(trial, name) is not None))

    def _measure(self, trial: Settings, noise: int) -> ScoreRow | None:
        try:
            return self._score(self._trials.samples(trial, noise))
        except (InputError, DivergedError) as error:  # As when a span leaves no room for a sketch.
            log.debug(f"{trial}: {error}")
            return None
