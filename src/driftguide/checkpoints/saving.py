"""Writing loaded parts as a model folder, never over another model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from driftguide.checkpoints.card import write_card
from driftguide.checkpoints.loading import AnyClassifier
from driftguide.checkpoints.sources import (
    AnyDenoiser,
    holds_denoiser,
    holds_model,
    read_classifier,
    read_denoiser,
)
from driftguide.checkpoints.stored import DECODER_SPEC, LATENTS_SPEC, PARTS, StoredClassifier
from driftguide.diffusion.spectrum import Spectrum
from driftguide.sampling.defaults import Qualities, Recommendations
from driftguide.sampling.settings import GRID, TIMESTEP_LISTS
from driftguide.support.errors import InputError
from driftguide.support.files import exists, locked, staged

_PIPELINE_FILES = ("model_index.json", "unet", "scheduler")


def storable(classifier: AnyClassifier | None) -> StoredClassifier | None:
    if classifier is None or isinstance(classifier, StoredClassifier):
        return classifier
    raise InputError("A model folder holds only noise-aware classifiers. Make one with `driftguide distil`.")


def check_unused(folder: Path, parts: Sequence[str] = PARTS) -> None:
    """Refuse a folder that holds one of those parts, its weights alone, or its run's checkpoint."""
    endings = (".json", ".safetensors", "-training/checkpoint.safetensors")
    traces = (
        *_PIPELINE_FILES,
        DECODER_SPEC,
        LATENTS_SPEC,
        *(part + ending for part in parts for ending in endings),
    )
    if exists(folder) and (holds_denoiser(folder) or any(exists(folder / name) for name in traces)):
        raise InputError(f"{folder} already holds a model, which would be lost. Choose another folder.")


def check_same_model(folder: Path, denoiser: AnyDenoiser, classifier: StoredClassifier | None) -> None:
    """Refuse a folder that holds any other model than this one."""
    if not (exists(folder) and holds_model(folder)):
        check_unused(folder)
        return
    there = read_classifier(folder)
    other_classifier = there and (classifier is None or classifier.digest != there.digest)
    if other_classifier or read_denoiser(folder).digest != denoiser.digest:
        raise InputError(f"{folder} holds another model, which would be lost. Choose another folder.")


@dataclass(frozen=True)
class FoundDefaults:
    """The result of tuning: a default sampler with its settings, and perhaps presets."""

    sampler: str
    settings: dict[str, Any]
    presets: Qualities = field(default_factory=dict)
    spectrum: Spectrum | None = None
    searched: Sequence[str] = ()
    """The settings in which the presets differ. A recommendation for one of them would override all three."""

    def changes(self, recommended: Recommendations) -> dict[str, Any]:
        """The fields to change in a description that has those recommendations."""
        replaced = {*self.searched, *(TIMESTEP_LISTS if self.settings.keys() & set(GRID) else ())}
        earlier = recommended.get(self.sampler, {})
        own = {name: value for name, value in earlier.items() if name not in replaced} | self.settings
        changes = {"sampler": self.sampler, "recommended": recommended | {self.sampler: own}}
        return changes | {"qualities": self.presets, "spectrum": self.spectrum} if self.presets else changes


def save_defaults(
    folder: Path, denoiser: AnyDenoiser, classifier: StoredClassifier | None, found: FoundDefaults
) -> None:
    """Store the defaults with the classifier, or with the denoiser if there is none."""
    changes = found.changes((classifier or denoiser.as_denoiser()).spec.recommended)
    with locked(folder):
        check_same_model(folder, denoiser, classifier)
        with staged(folder) as stage:
            if classifier is None:
                denoiser.as_denoiser().described(**changes).write(stage)
            else:
                if not holds_denoiser(folder):
                    denoiser.place(stage)
                classifier.described(**denoiser.references(folder), **changes).write(stage)
        write_card(folder)
