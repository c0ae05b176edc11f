"""Training a locator into a model folder."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import Tensor

from driftguide.checkpoints.card import write_card
from driftguide.checkpoints.dinov2 import read_dinov2
from driftguide.checkpoints.locator import StoredLocator
from driftguide.checkpoints.specs import LocatorSpec
from driftguide.checkpoints.stored import LOCATOR_SPEC
from driftguide.data.image_set import ImageSet
from driftguide.diffusion.noise import Stream, generator
from driftguide.kinds.registry import kind_of
from driftguide.locating.locator import as_seen, in_precision
from driftguide.networks.locator import LocatorConfig, LocatorNetwork
from driftguide.networks.patch_features import PatchFeaturesConfig
from driftguide.results import TrainedLocator
from driftguide.support.console import log
from driftguide.support.errors import InputError, out_of_memory
from driftguide.support.files import exists, staged
from driftguide.training.locator.fitting import Fitting
from driftguide.training.locator.folds import FOLDS
from driftguide.training.locator.painting import Painter
from driftguide.training.locator.sound_class import sound_class
from driftguide.training.loop.learner import seeded_training

FEATURES = "facebook/dinov2-small"
# A typical image is resized until it has as many pixels as a square with a side in this range.
_SIDES = (320, 640)
_MOST_ZOOM = 4
# The features of this many patches stay in memory, for the sound images and for the defective ones.
_MOST_PATCHES = (400_000, 250_000)
_LEAST_IMAGES = 20
_BANK = 2048


@dataclass(frozen=True, kw_only=True)
class LocatorRequest:
    """`options.py` says what each means."""

    sound: str | int | None = None
    features: str | None = None
    effort: float = 1.0
    seed: int = 0

    @property
    def is_named(self) -> bool:
        return self.sound is not None or self.features is not None


def fit_locator(data: ImageSet, request: LocatorRequest, out: Path, device: torch.device) -> TrainedLocator:
    """Train a locator into `out`, whose lock the caller holds. It replaces only a shorter trial of itself."""
    began = time.monotonic()
    kind_of(data.format).require_pictures("A locator")
    training = data.training_images()
    sound = sound_class(training, request.sound)
    if exists(out / LOCATOR_SPEC):
        earlier = _same_locator(out, training, sound, request)
        if earlier.effort >= request.effort:
            return _result(earlier, out)
    sets = _sound_and_defective(training, sound)
    name = request.features or FEATURES
    features = read_dinov2(name)
    config = _config(training, features.config)
    with seeded_training(request.seed, device), out_of_memory("a locator. Lower `effort`"):
        stored = LocatorNetwork(config).requires_grad_(False).eval()
        stored.features = features
        network = in_precision(stored, device, "auto")
        sound_images, defective_images = (
            _images(network, images, most * request.effort, request.seed)
            for images, most in zip(sets, _MOST_PATCHES, strict=True)
        )
        log.info(
            f"Learning to locate defects from {len(sound_images):,} images of the class '{sound}', which is "
            f"taken to have none, and {len(defective_images):,} others."
        )
        painter = Painter.for_images(sound_images, generator(request.seed, 0, Stream.TRAINING_CHOICES))
        calibration, auroc = Fitting(network, sound_images, defective_images, painter, request.effort).fit()
    network.features = features
    spec = LocatorSpec(
        image=training.format,
        sound=sound,
        network=config,
        calibration=calibration,
        features=name,
        data=training.fingerprint,
        effort=request.effort,
        seed=request.seed,
        counts={"sound": len(sound_images), "defective": len(defective_images)},
        held_out_auroc=auroc,
        minutes=round((time.monotonic() - began) / 60, 2),
    )
    with staged(out) as stage:
        StoredLocator(spec, network).write(stage)
    write_card(out)
    return _result(spec, out)


def _same_locator(out: Path, training: ImageSet, sound: str, request: LocatorRequest) -> LocatorSpec:
    spec = LocatorSpec.read(out / LOCATOR_SPEC)
    stored = spec.data, spec.sound, spec.features, spec.seed
    asked = training.fingerprint, sound, request.features or spec.features, request.seed
    if stored != asked:
        raise InputError(
            f"{out} holds a locator of other data or options, which would be lost. Remove {LOCATOR_SPEC} "
            "from it, or choose another `out`."
        )
    return spec


def _sound_and_defective(training: ImageSet, sound: str) -> tuple[ImageSet, ImageSet]:
    """Images with no label are left out, unless none has one."""
    names = training.class_names if (training.labels >= 0).any() else [sound] * len(training)
    is_sound = np.array([name == sound for name in names])
    if is_sound.sum() < FOLDS:
        raise InputError(
            f"A locator needs {FOLDS} sound images, and the class '{sound}' has {is_sound.sum()}."
        )
    is_defective = ~is_sound & (training.labels >= 0)
    return training.subset(np.flatnonzero(is_sound)), training.subset(np.flatnonzero(is_defective))


def _config(training: ImageSet, features: PatchFeaturesConfig) -> LocatorConfig:
    few = training.at_random(_LEAST_IMAGES, 0)
    side = math.sqrt(median(math.prod(few.picture(index).size) for index in range(len(few))))
    zoom = min(_MOST_ZOOM, float(np.clip(side, *_SIDES)) / side)
    channels = training.format.channels
    return LocatorConfig(channels=channels, features=features, zoom=zoom, folds=FOLDS, bank=_BANK)


def _images(network: LocatorNetwork, data: ImageSet, patches: float, seed: int) -> list[Tensor]:
    """Random images, as the network sees them, until they have that many patches."""
    config = network.config
    images: list[Tensor] = []
    for index in data.random_order(seed):
        images.append(as_seen(network, data.whole(index)).cpu())
        patches -= images[-1][0].numel() * (max(1, config.zoom) / config.features.patch) ** 2
        if patches < 0 and len(images) >= _LEAST_IMAGES:
            break
    return images


def _result(spec: LocatorSpec, out: Path) -> TrainedLocator:
    return {
        "out": str(out),
        "sound": spec.sound,
        "counts": spec.counts,
        "held_out_auroc": spec.held_out_auroc,
        "minutes": spec.minutes,
    }
