"""Choosing a new classifier's default strength: the highest at which samples still look like their class."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from driftguide.aims.classifiers import GuidingClassifier
from driftguide.backbones.backbone import Backbone
from driftguide.checkpoints.stored import StoredClassifier
from driftguide.data.image_set import ImageSet
from driftguide.evaluation.typicality import RealClasses
from driftguide.generation.plan import finished
from driftguide.generation.planning import plan_sampling
from driftguide.generation.run import Run
from driftguide.generation.settings import Settings, resolve
from driftguide.results import Accuracy, Strength
from driftguide.sampling.defaults import Recommendations
from driftguide.sampling.registry import DEFAULT_SAMPLER, SAMPLERS
from driftguide.support import signals
from driftguide.support.console import log, progress_bar
from driftguide.support.errors import DivergedError
from driftguide.support.files import exists
from driftguide.support.names import find_name
from driftguide.support.records import Versioned

SHARE_OF_BUDGET = 0.15
_MIN_SECONDS = 2.0
# Scale 1 is exact for an ideal classifier, so no weaker one is tried.
_SCALES = (1, 1.5, 2.5, 4, 8, 16, 30)
_DIRECTIONS = 0.3
_MAX_TRIALS = 4
_BATCH = 8
_MAX_SAMPLES = 128
_MAX_REAL_VALUES = 2**23
_MAX_REAL_A_CLASS = 200
_ENOUGH_HELD_OUT = 20
_SEED = 1


class _Fitted(Versioned):
    """What was last written, by which a later fit can tell whether the user has changed it since."""

    step: int
    recommended: Recommendations
    strength: dict[str, float | str]


def fit_strength(
    run_folder: Path, backbone: Backbone, preset: Recommendations, real: ImageSet | str
) -> Strength:
    """Store the strength in the classifier that the run has just saved. `preset` is what it started with.

    `real` holds the images to compare samples with, or the reason why there are none.
    """
    saved = StoredClassifier.read(run_folder.parent)
    assert saved.spec.training is not None
    path = run_folder / "strength.json"
    earlier = _Fitted.read(path) if exists(path) else None
    if saved.spec.sampler or saved.spec.recommended not in (preset, earlier and earlier.recommended):
        return _strength(
            backbone, _settings(backbone, saved.fitted_to(backbone)), "it was tuned or edited, and is kept"
        )
    if earlier and earlier.step == saved.spec.training.step and earlier.recommended == saved.spec.recommended:
        return cast(Strength, earlier.strength)

    classifier = saved.described(recommended=preset).fitted_to(backbone)
    seconds = 60 * saved.spec.training.minutes * SHARE_OF_BUDGET / (1 - SHARE_OF_BUDGET)
    accuracies = saved.facts()["accuracy_by_noise"]
    chosen, reason = _choose(backbone, classifier, real, accuracies, max(seconds, _MIN_SECONDS))
    recommended = _with_strength(preset, chosen, backbone, classifier)
    strength = _strength(backbone, _settings(backbone, classifier, chosen), reason)
    with signals.deferred():
        saved.described(recommended=recommended).write(run_folder.parent)
        _Fitted(step=saved.spec.training.step, recommended=recommended, strength=cast(Any, strength)).write(
            path
        )
    return strength


def is_near_chance(accuracies: list[Accuracy]) -> bool:
    """Whether the accuracy under light noise is too close to chance to tell from it."""
    if not accuracies:
        return False
    chance = accuracies[0]["chance"]
    error = math.sqrt(chance * (1 - chance) / accuracies[0]["images"])
    margin = float(np.mean([row["accuracy"] for row in accuracies[:3]])) - chance
    return margin < max(0.05 * (1 - chance), min(2 * error, (1 - chance) / 2))


def _choose(
    backbone: Backbone,
    classifier: GuidingClassifier,
    real: ImageSet | str,
    accuracies: list[Accuracy],
    seconds: float,
) -> tuple[dict[str, float], str]:
    """The settings that depart from the usual ones, and why."""
    usual = _settings(backbone, classifier)
    ladder = _ladder(backbone, usual)
    if classifier.profiles:
        ladder = _with_directions(ladder, usual)
    if is_near_chance(accuracies):
        log.warning(
            "The classifier is little better than chance, so it will not steer. Check the labels, add "
            "images, or train longer."
        )
        sure = accuracies[0]["images"] >= _ENOUGH_HELD_OUT
        return ladder[0] if sure else {}, "the classifier is near chance"

    if isinstance(real, str):
        return _departures(ladder[-1], usual), real
    trials = _Trials(backbone, classifier, real, seconds)
    if not trials.labels:
        return {}, "the network has none of the classifier's classes"
    passing = 0
    failing = len(ladder)
    with suppress(TimeoutError), progress_bar("Fitting the strength", _MAX_TRIALS) as advance:
        rung = len(ladder) - 1  # Classes that are far apart take the strongest, which then costs one trial.
        while passing < rung < failing:
            if trials.pass_with(ladder[rung]):
                passing = rung
            else:
                failing = rung
            advance(1)
            rung = (passing + failing) // 2
    if passing == len(ladder) - 1:
        return _departures(
            ladder[-1], usual
        ), "even at full strength, samples stay among their class's real images"
    if failing == len(ladder):
        return {}, "the budget left no time to fit it"
    if passing + 1 < failing:
        return ladder[rung], "a stronger one was too extreme, and the budget left no time to try this"
    return ladder[passing], "any stronger, and samples are more extreme than their class's real images"


def _ladder(backbone: Backbone, usual: Settings) -> list[dict[str, float]]:
    """From the weakest settings to the usual ones."""
    scales = [*(scale for scale in _SCALES if scale < usual.scale), usual.scale]
    if not backbone.classes:
        return [{"scale": scale} for scale in scales]
    # A conditional network is exact with no push at all, and both pushes grow from there.
    scales = [0.25, *scales[::2][:-1], usual.scale]
    extrapolations = np.linspace(1, usual.cfg_scale, len(scales)).round(2).tolist()
    return [{"scale": scale, "cfg_scale": cfg} for scale, cfg in zip(scales, extrapolations, strict=True)]


def _with_directions(ladder: list[dict[str, float]], usual: Settings) -> list[dict[str, float]]:
    """Directions come on top of the classifier's full strength."""
    full = usual.directions or _DIRECTIONS
    plain = [rung | {"directions": 0.0} for rung in ladder]
    return [*plain, *(ladder[-1] | {"directions": weight} for weight in (full / 2, full))]


def _departures(chosen: dict[str, float], usual: Settings) -> dict[str, float]:
    return {name: value for name, value in chosen.items() if value != getattr(usual, name)}


class _Trials:
    """Each trial makes the same images. The first decides how many fit in its share of the time."""

    def __init__(self, backbone: Backbone, classifier: GuidingClassifier, real: ImageSet, seconds: float):
        self.backbone = backbone
        self.classifier = classifier
        self.deadline = time.monotonic() + seconds
        self.seconds_each = seconds / _MAX_TRIALS
        self.count: int | None = None
        groups = real.members_by_class()
        fitting = _MAX_REAL_VALUES // (len(groups) * math.prod(real.format.shape))
        each = min(_MAX_REAL_A_CLASS, max(_BATCH, fitting))
        chosen = np.concatenate([group[:: math.ceil(len(group) / each)] for group in groups])
        self.real = RealClasses(real.images(chosen), torch.tensor(real.labels[chosen].tolist()))
        # A network that needs labels can be asked only for the classes that it has.
        self.labels = [
            label
            for label in (int(real.labels[group[0]]) for group in groups)
            if not backbone.needs_labels or find_name(classifier.classes[label], backbone.classes) is not None
        ]

    def pass_with(self, settings: Mapping[str, float]) -> bool:
        classes = [self.classifier.classes[label] for label in self.labels]
        request = plan_sampling(self.backbone, self.classifier, classes, {"seed": _SEED, **settings})
        run = Run(request, max(_MAX_SAMPLES, len(classes)), {}, {})
        began = time.monotonic()
        batches = []
        made = 0
        while made < (self.count or _MAX_SAMPLES):
            # Batches grow, so that a slow model shows its pace early and a quick one is used well.
            indices = range(made, min(made + min(max(made, _BATCH), run.batch_size), _MAX_SAMPLES))
            try:
                batches.append(finished(run.generate(indices, self._check_time), self.backbone))
            except DivergedError:
                return False
            made = indices.stop
            if self.count is None and made >= _BATCH and time.monotonic() - began > self.seconds_each / 2:
                self.count = made
        self.count = made
        labels = torch.tensor(self.labels)[torch.arange(made) % len(self.labels)]
        return self.real.typicality(torch.cat(batches), labels).passes

    def _check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise TimeoutError


def _settings(
    backbone: Backbone, classifier: GuidingClassifier, asked: Mapping[str, Any] | None = None
) -> Settings:
    return resolve(backbone, [classifier.defaults], asked or {}).settings


def _strength(backbone: Backbone, settings: Settings, reason: str) -> Strength:
    strength: Strength = {"scale": settings.scale, "cap": settings.cap, "reason": reason}
    if settings.directions:
        strength["directions"] = settings.directions
    return {**strength, "cfg_scale": settings.cfg_scale} if backbone.classes else strength


def _with_strength(
    preset: Recommendations, chosen: Mapping[str, float], backbone: Backbone, classifier: GuidingClassifier
) -> Recommendations:
    """No sampler takes more than the chosen values, and only the default one takes directions."""
    recommended = dict(preset)
    for sampler in SAMPLERS if chosen else ():
        usual = _settings(backbone, classifier, {"sampler": sampler})
        lowered = {name: min(value, getattr(usual, name)) for name, value in chosen.items()}
        if "directions" in chosen:
            lowered.pop("directions")
            lowered |= {"directions": chosen["directions"]} if sampler == DEFAULT_SAMPLER else {}
        if lowered:
            recommended[sampler] = preset.get(sampler, {}) | lowered
    return recommended
