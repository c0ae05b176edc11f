"""Choosing a new classifier's default strength: the highest at which samples still look like their class."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from driftguide.aims.steering import Goals
from driftguide.backbones.backbone import Backbone
from driftguide.checkpoints.stored import StoredClassifier
from driftguide.data.image_set import ImageSet
from driftguide.evaluation.typicality import RealClasses
from driftguide.generation.presets import Choices
from driftguide.generation.request import SampleRequest
from driftguide.results import Accuracy, Strength
from driftguide.sampling.defaults import Recommendations
from driftguide.sampling.registry import DEFAULT_SAMPLER, SAMPLERS
from driftguide.sampling.settings import Settings
from driftguide.support import signals
from driftguide.support.console import log
from driftguide.support.errors import DivergedError
from driftguide.support.files import exists
from driftguide.support.names import find_name
from driftguide.support.records import Versioned
from driftguide.tuning.trials import Trials

SHARE_OF_BUDGET = 0.15
"""The share of a classifier's minutes that is left for fitting its strength."""
# Scale 1 is exact for an ideal classifier, so no weaker one is tried.
_SCALES = (1, 1.5, 2.5, 4, 8, 16, 30)
_DIRECTIONS = 0.3
_SAMPLES_A_TRIAL = (8, 128)
# These two limit a trial by its work and never by the clock, so that the same weights get the same strength.
_ACTIVATIONS_A_TRIAL = {"cpu": 2**26, "mps": 2**27, "cuda": 2**30}
_TRAINING_IMAGES_A_SAMPLE = 128
_MAX_REAL_VALUES = 2**23
_REAL_IMAGES_A_CLASS = (8, 200)
_ENOUGH_HELD_OUT = 20
_SEED = 1


class _FittedStrength(Versioned):
    """The last fit, by which a later one can tell whether the user has changed its result since."""

    step: int
    recommended: Recommendations
    strength: dict[str, float | str]


def fit_strength(
    run_folder: Path, backbone: Backbone, untuned: Recommendations, real: ImageSet | str
) -> Strength:
    """Store the strength in the classifier that the run has just saved with the settings `untuned`.

    `real` holds the images to compare samples with, or the reason why there are none.
    """
    saved = StoredClassifier.read(run_folder.parent)
    assert saved.spec.training is not None
    step = saved.spec.training.step
    path = run_folder / "strength.json"
    earlier = _FittedStrength.read(path) if exists(path) else None
    request = SampleRequest(seed=_SEED)
    if saved.spec.sampler or saved.spec.recommended not in (untuned, earlier and earlier.recommended):
        settings = Trials(backbone, saved.fitted_to(backbone), request).settings()
        return _described(settings, backbone, "it was tuned or edited, and is kept")
    if earlier and (earlier.step, earlier.recommended) == (step, saved.spec.recommended):
        return cast(Strength, earlier.strength)

    trials = Trials(backbone, saved.described(recommended=untuned).fitted_to(backbone), request)
    chosen, reason = _choose(
        trials, real, saved.facts()["accuracy_by_noise"], saved.spec.training.images_seen
    )
    recommended = _for_every_sampler(untuned, chosen, trials)
    strength = _described(trials.settings(chosen), backbone, reason)
    with signals.deferred():
        saved.described(recommended=recommended).write(run_folder.parent)
        _FittedStrength(step=step, recommended=recommended, strength=cast(Any, strength)).write(path)
    return strength


def is_near_chance(accuracies: Sequence[Accuracy]) -> bool:
    """Whether the accuracy under light noise is too close to chance to tell from it."""
    if not accuracies:
        return False
    chance = accuracies[0]["chance"]
    error = math.sqrt(chance * (1 - chance) / accuracies[0]["images"])
    margin = float(np.mean([row["accuracy"] for row in accuracies[:3]])) - chance
    return margin < max(0.05 * (1 - chance), min(2 * error, (1 - chance) / 2))


def _choose(
    trials: Trials, real: ImageSet | str, accuracies: Sequence[Accuracy], images_seen: int
) -> tuple[Settings, str]:
    """The settings that depart from the usual ones, and the reason for them."""
    usual = trials.settings()
    ladder = _ladder(trials, usual)
    strongest = ladder[-1].only(*(name for name, value in ladder[-1] if value != getattr(usual, name)))
    if is_near_chance(accuracies):
        log.warning(
            "The classifier is little better than chance, so it will not steer. Check the labels, add "
            "images, or train longer."
        )
        is_sure = accuracies[0]["images"] >= _ENOUGH_HELD_OUT
        return ladder[0] if is_sure else Settings(), "the classifier is near chance"
    if isinstance(real, str):
        return strongest, real
    check = _TypicalityCheck(trials, real, _affordable_samples(trials, usual, images_seen))
    if not check.labels:
        return Settings(), "the network has none of the classifier's classes"
    if check.count < _SAMPLES_A_TRIAL[0]:
        return Settings(), "trials would cost too much beside this training"
    # Classes that are far apart take the strongest, which then costs one trial.
    if check.passes(ladder[-1]):
        return strongest, "even at full strength, samples stay among their class's real images"
    passing = 0
    failing = len(ladder) - 1
    while (rung := (passing + failing) // 2) > passing:
        if check.passes(ladder[rung]):
            passing = rung
        else:
            failing = rung
    return ladder[passing], "any stronger, and samples are more extreme than their class's real images"


def _affordable_samples(trials: Trials, usual: Settings, images_seen: int) -> int:
    backbone = trials.backbone
    passes = (2 if usual.snapshot_guidance else 1) * (2 if backbone.classes else 1)
    by_work = _ACTIVATIONS_A_TRIAL.get(backbone.device.type, 0) // (
        backbone.activations * usual.steps * passes
    )
    return min(by_work, images_seen // _TRAINING_IMAGES_A_SAMPLE, _SAMPLES_A_TRIAL[1])


def _ladder(trials: Trials, usual: Settings) -> list[Settings]:
    """Strengths from the weakest to the usual one. Directions come on top of that."""
    scales = [*(scale for scale in _SCALES if scale < usual.scale), usual.scale]
    ladder = [Settings(scale=scale) for scale in scales]
    if trials.backbone.classes:
        # A conditional network is exact with no push at all, and both pushes grow from there.
        scales = [0.25, *scales[::2][:-1], usual.scale]
        extrapolations = np.linspace(1, usual.cfg_scale, len(scales)).round(2).tolist()
        ladder = [
            Settings(scale=scale, cfg_scale=cfg) for scale, cfg in zip(scales, extrapolations, strict=True)
        ]
    if not (trials.classifier and trials.classifier.profiles):
        return ladder
    full = usual.directions or _DIRECTIONS
    with_directions = [ladder[-1].changed(directions=weight) for weight in (full / 2, full)]
    return [*(rung.changed(directions=0.0) for rung in ladder), *with_directions]


class _TypicalityCheck:
    """Tells whether `count` samples stay among the real images of their classes."""

    def __init__(self, trials: Trials, real: ImageSet, count: int) -> None:
        assert trials.classifier is not None
        backbone = trials.backbone
        names = trials.classifier.classes
        groups = real.members_by_class()
        fitting = _MAX_REAL_VALUES // (len(groups) * math.prod(real.format.shape))
        each = int(np.clip(fitting, *_REAL_IMAGES_A_CLASS))
        chosen = np.concatenate([group[:: math.ceil(len(group) / each)] for group in groups])
        self._real = RealClasses(real.images(chosen), torch.tensor(real.labels[chosen].tolist()))
        labels = [int(real.labels[group[0]]) for group in groups]
        if backbone.needs_labels:
            labels = [label for label in labels if find_name(names[label], backbone.classes) is not None]
        self.labels = labels
        self.count = count
        goals = Goals(classes=[names[label] for label in labels[:count]])
        self._trials = replace(trials, request=replace(trials.request, goals=goals, n=count))

    def passes(self, settings: Settings) -> bool:
        log.info(f"Trying the scale {settings.scale:g} on {self.count} samples.")
        try:
            samples = self._trials.samples(settings)
        except DivergedError:
            return False
        labels = torch.tensor(self.labels)[torch.arange(self.count) % len(self.labels)]
        return self._real.typicality(torch.stack(samples.planes(samples.images)), labels).passes


def _described(settings: Settings, backbone: Backbone, reason: str) -> Strength:
    strength: Strength = {"scale": settings.scale, "cap": settings.cap, "reason": reason}
    if settings.directions:
        strength["directions"] = settings.directions
    if backbone.classes:
        strength["cfg_scale"] = settings.cfg_scale
    return strength


def _for_every_sampler(untuned: Recommendations, chosen: Settings, trials: Trials) -> Recommendations:
    """Recommendations in which no sampler exceeds the chosen strength. Only the default takes directions."""
    recommended = dict(untuned)
    for sampler in SAMPLERS:
        usual = replace(trials, request=SampleRequest(choices=Choices(sampler=sampler))).settings()
        names = sorted(chosen.named - {"directions"})
        lowered = {name: min(getattr(chosen, name), getattr(usual, name)) for name in names}
        if sampler == DEFAULT_SAMPLER and "directions" in chosen.named:
            lowered["directions"] = chosen.directions
        if lowered:
            recommended[sampler] = untuned.get(sampler, {}) | lowered
    return recommended
