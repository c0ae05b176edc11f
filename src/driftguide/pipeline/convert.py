"""`convert`: write any model as a driftguide folder, or as a diffusers pipeline."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from driftguide.checkpoints.diffusers_export import write_pipeline
from driftguide.checkpoints.sources import holds_model
from driftguide.checkpoints.stored import StoredClassifier, StoredDenoiser
from driftguide.pipeline.loading import AnyModel, as_diffusion_model
from driftguide.pipeline.saving import storable_parts
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import exists
from driftguide.support.names import distinct_names

_PIPELINE_PARTS = ("model_index.json", "unet", "scheduler")
Part = TypeVar("Part", StoredDenoiser, StoredClassifier)


def convert(
    model: AnyModel,
    out: str | os.PathLike[str],
    *,
    to: str = "driftguide",
    class_names: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Save a model that needs no flags, presets or downloads again. Use `load` to give it those first.

    Args:
        to: "driftguide" or "diffusers".
        class_names: Names for the classes, in their order.
    """
    folder, to = Path(out).expanduser(), to.lower()
    if to not in ("driftguide", "diffusers"):
        raise InputError(f"Cannot convert to '{to}'. Choose driftguide or diffusers.")
    if exists(folder) and (holds_model(folder) or any(exists(folder / part) for part in _PIPELINE_PARTS)):
        raise InputError(f"{folder} already holds a model, which would be lost. Choose another --out.")
    model = as_diffusion_model(model, None)
    denoiser, classifier = storable_parts(model)
    if class_names:
        if not (denoiser.spec.classes or classifier):
            raise InputError(f"{model.names['model']} has no classes to name. Drop --class-names.")
        names = distinct_names(class_names)
        denoiser, classifier = _renamed(denoiser, names), classifier and _renamed(classifier, names)
    if to == "diffusers":
        write_pipeline(denoiser, folder, clip=model.resolve_settings({}).clip)
        if classifier:
            log.warning("A diffusers pipeline has no place for the classifier, so that is left out.")
        labels = denoiser.spec.classes and [*denoiser.spec.classes, None][: denoiser.spec.network.label_rows]
        return {"out": str(folder), "format": to, "classes": labels}
    denoiser.write(folder)
    if classifier:
        classifier.described(denoiser=None).write(folder)
    return {"out": str(folder), "format": to, "classes": (classifier or denoiser).spec.classes}


def _renamed(part: Part, names: list[str]) -> Part:
    if not part.spec.classes:
        return part
    if len(names) != len(part.spec.classes):
        raise InputError(
            f"The model has {len(part.spec.classes):,} classes. Give as many names, not {len(names):,}."
        )
    return part.described(classes=names)
