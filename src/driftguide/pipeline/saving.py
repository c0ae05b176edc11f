"""Writing a loaded model as a model folder, with new sampling defaults if it has any."""

import os
from pathlib import Path
from typing import Any

from driftguide.checkpoints.sources import holds_denoiser, holds_model, read_classifier, read_denoiser
from driftguide.checkpoints.stored import StoredClassifier, StoredDenoiser
from driftguide.pipeline.model import Model
from driftguide.sampling.settings import SamplerName
from driftguide.support.errors import InputError
from driftguide.support.files import writing_to


def storable_parts(model: Model) -> tuple[StoredDenoiser, StoredClassifier | None]:
    if not isinstance(model.stored_denoiser, StoredDenoiser):
        raise InputError("A wrapped network is code, and a model folder holds none. Save it with torch.")
    if model.clean_classifier:
        raise InputError(
            "A model folder holds only noise-aware classifiers. Make one with `driftguide distil`."
        )
    return model.stored_denoiser, model.stored_classifier


def check_destination(model: Model, out: str | os.PathLike[str]) -> Path:
    """A folder may be written if it holds no model, or this very one."""
    folder, (denoiser, own) = Path(out).expanduser(), storable_parts(model)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    if holds_model(folder):
        there = read_classifier(folder)
        other_classifier = there and (own is None or own.digest != there.digest)
        if other_classifier or read_denoiser(folder).digest != denoiser.digest:
            raise InputError(f"{folder} holds another model, which would be lost. Choose another folder.")
    return folder


def save_model(
    model: Model, out: str | os.PathLike[str], sampler: SamplerName, defaults: dict[str, Any]
) -> None:
    """`sampler` becomes the model's default one, and `defaults` its settings."""
    folder, (denoiser, classifier) = check_destination(model, out), storable_parts(model)

    recommended = (classifier or denoiser).spec.recommended
    settings = recommended.get(sampler, {}) | defaults | ({"respacing": None} if "steps" in defaults else {})
    changes = {"sampler": sampler, "recommended": recommended | {sampler: settings}}
    if classifier is None:
        denoiser.described(**changes).write(folder)
        return
    if not (denoiser.hub or holds_denoiser(folder)):
        denoiser.write(folder)
    classifier.described(denoiser=denoiser.hub, **changes).write(folder)
