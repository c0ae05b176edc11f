"""Writing loaded parts as a model folder, never over another model."""

from pathlib import Path
from typing import Any

from driftguide.checkpoints.loading import AnyClassifier
from driftguide.checkpoints.sources import (
    AnyDenoiser,
    holds_denoiser,
    holds_model,
    read_classifier,
    read_denoiser,
)
from driftguide.checkpoints.stored import PARTS, WEIGHT_FILES, StoredClassifier
from driftguide.support.errors import InputError
from driftguide.support.files import exists, locked, staged

_PIPELINE_FILES = ("model_index.json", "unet", "scheduler")


def storable(classifier: AnyClassifier | None) -> StoredClassifier | None:
    if classifier is None or isinstance(classifier, StoredClassifier):
        return classifier
    raise InputError("A model folder holds only noise-aware classifiers. Make one with `driftguide distil`.")


def check_unused(folder: Path) -> None:
    """Weights without their description, and a run that has not published yet, are worth keeping too."""
    checkpoints = [f"{part}-training/checkpoint.safetensors" for part in PARTS]
    traces = (*WEIGHT_FILES, *_PIPELINE_FILES, *checkpoints)
    if exists(folder) and (holds_model(folder) or any(exists(folder / name) for name in traces)):
        raise InputError(f"{folder} already holds a model, which would be lost. Choose another folder.")


def check_same_model(folder: Path, denoiser: AnyDenoiser, classifier: StoredClassifier | None) -> None:
    """Defaults may be stored in a folder that holds no model, or this very one."""
    if not (exists(folder) and holds_model(folder)):
        check_unused(folder)
        return
    there = read_classifier(folder)
    other_classifier = there and (classifier is None or classifier.digest != there.digest)
    if other_classifier or read_denoiser(folder).digest != denoiser.digest:
        raise InputError(f"{folder} holds another model, which would be lost. Choose another folder.")


def save_defaults(
    folder: Path,
    denoiser: AnyDenoiser,
    classifier: StoredClassifier | None,
    sampler: str,
    settings: dict[str, Any],
    measured: dict[str, Any],
) -> None:
    """`sampler` becomes the default, with those settings. `measured` may hold qualities and a spectrum."""
    recommended = (classifier or denoiser.as_denoiser()).spec.recommended
    # A recommendation would override the qualities.
    replaced = {name for quality in measured.get("qualities", {}).values() for name in quality}
    replaced |= {"respacing"} if (replaced | settings.keys()) & {"steps", "grid", "span"} else set()
    earlier = {name: value for name, value in recommended.get(sampler, {}).items() if name not in replaced}
    changes = {"sampler": sampler, "recommended": recommended | {sampler: earlier | settings}, **measured}
    with locked(folder):
        check_same_model(folder, denoiser, classifier)
        with staged(folder) as stage:
            if classifier is None:
                denoiser.as_denoiser().described(**changes).write(stage)
                return
            if not holds_denoiser(folder):
                denoiser.place(stage)
            classifier.described(**denoiser.references(folder), **changes).write(stage)
