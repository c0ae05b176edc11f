"""`convert`: write any model as a driftguide folder, or as a diffusers pipeline."""

from typing import TypeVar, Unpack

from driftguide import options
from driftguide.checkpoints.card import write_card
from driftguide.checkpoints.diffusers_export import write_pipeline
from driftguide.checkpoints.saving import check_unused, storable
from driftguide.checkpoints.stored import StoredClassifier, StoredDenoiser
from driftguide.commands.load import AnyModel, as_model
from driftguide.results import Converted
from driftguide.support.console import log
from driftguide.support.declarations import takes_options
from driftguide.support.errors import InputError
from driftguide.support.files import locked, staged, user_path
from driftguide.support.names import distinct_names

Network = TypeVar("Network", StoredDenoiser, StoredClassifier)


@takes_options
def convert(model: AnyModel, out: options.ModelFolder, **asked: Unpack[options.Convert]) -> Converted:
    """Save a model that needs no flags, presets or downloads again. It is written whole or not at all."""
    with locked(user_path(out)) as folder:
        check_unused(folder)
        model = as_model(model, asked, "cpu")
        denoiser = model.stored.as_denoiser()
        classifier = storable(model.stored_classifier)
        if class_names := asked.get("class_names"):
            if not model.classes:
                raise InputError(f"{model.backbone.name} has no classes to name. Drop `class_names`.")
            denoiser = _renamed(denoiser, distinct_names(class_names))
            classifier = classifier and _renamed(classifier, distinct_names(class_names))
        with staged(folder) as stage:
            if asked["to"] == "diffusers":
                model.kind.require_pictures("A diffusers pipeline")
                if denoiser.codec:
                    raise InputError(
                        "A diffusers pipeline of pixels has no place for this model's decoder. Drop `to`."
                    )
                if model.schedule.is_continuous:
                    raise InputError("Only a DDPM can be written as a diffusers pipeline. Drop `to`.")
                write_pipeline(denoiser, stage, clip=model.resolve_settings().clip)
                if classifier:
                    log.warning("A diffusers pipeline has no place for the classifier, so that is left out.")
                labels = [*(denoiser.spec.classes or []), None][: denoiser.spec.network.label_rows]
                return {"out": str(folder), "format": "diffusers", "classes": labels or None}
            denoiser.write(stage)
            if classifier:
                classifier.described(denoiser=None).write(stage)
            if locator := model.stored_locator:
                renamed = dict(zip(model.classes, distinct_names(class_names or []), strict=False))
                locator.described(sound=renamed.get(locator.spec.sound, locator.spec.sound)).write(stage)
        write_card(folder)
    return {"out": str(folder), "format": "driftguide", "classes": (classifier or denoiser).spec.classes}


def _renamed(part: Network, names: list[str]) -> Network:
    if not part.spec.classes:
        return part
    if len(names) != len(part.spec.classes):
        raise InputError(
            f"The model has {len(part.spec.classes):,} classes. Give as many names, not {len(names):,}."
        )
    return part.described(classes=names)
