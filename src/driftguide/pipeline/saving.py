"""Writing a loaded model as a model folder, with new sampling defaults if it has any."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from driftguide.checkpoints.sources import holds_denoiser, holds_model, read_classifier, read_denoiser
from driftguide.pipeline.model import Model
from driftguide.sampling.settings import SamplerName
from driftguide.support.errors import InputError
from driftguide.support.files import writing_to


def check_destination(model: Model, out: str | os.PathLike[str]) -> Path:
    """A folder may be written if it holds no model, or this very one."""
    folder = Path(out).expanduser()
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    if holds_model(folder):
        there, own = read_classifier(folder), model.stored_classifier
        other_classifier = there and (own is None or own.digest != there.digest)
        if other_classifier or read_denoiser(folder).digest != model.stored_denoiser.digest:
            raise InputError(f"{folder} holds another model, which would be lost. Choose another folder.")
    return folder


def save_model(
    model: Model, out: str | os.PathLike[str], sampler: SamplerName, defaults: dict[str, Any]
) -> None:
    """`sampler` becomes the model's default one, and `defaults` its settings."""
    folder, denoiser, classifier = (
        check_destination(model, out),
        model.stored_denoiser,
        model.stored_classifier,
    )

    def tuned(part: Any, **changes: Any) -> Any:
        recommended = part.spec.recommended | {sampler: part.spec.recommended.get(sampler, {}) | defaults}
        changes |= {"recommended": recommended, "sampler": sampler}
        return replace(part, spec=part.spec.model_copy(update=changes))

    if classifier is None:
        tuned(denoiser).write(folder)
        return
    if not (denoiser.hub or holds_denoiser(folder)):
        denoiser.write(folder)
    tuned(classifier, denoiser=denoiser.hub).write(folder)
