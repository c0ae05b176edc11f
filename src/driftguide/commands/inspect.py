"""`inspect`: say what a data set or a model is."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from driftguide import options
from driftguide.checkpoints.locator import StoredLocator
from driftguide.checkpoints.sources import holds_only_a_locator, names_a_model
from driftguide.commands.inputs import is_recording
from driftguide.commands.load import AnyModel, as_loaded
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.data.reading import read_images
from driftguide.generation.presets import Choices
from driftguide.model import Model
from driftguide.options import Source
from driftguide.plots.curves import plot_accuracy, plot_loss
from driftguide.results import Facts, Json
from driftguide.support.declarations import exactly, takes_options
from driftguide.support.errors import InputError
from driftguide.support.files import user_path
from driftguide.training.loop.log import read_log
from driftguide.tuning.trials import idle_settings

if TYPE_CHECKING:
    from driftguide.recordings.model import RecordingModel


@takes_options
def inspect(path: AnyModel, **asked: Unpack[options.Inspect]) -> Facts:
    """The facts about a model or a data set. For a model, `origins` says where each default comes from."""
    is_model = names_a_model(path) if isinstance(path, str | os.PathLike) else not is_recording(path, {})
    for name in filter(asked.get, asked):
        if (name in options.Parts.__annotations__) != is_model:
            raise InputError(
                f"`{name}` does not apply, as this is {'a model' if is_model else 'data'}. Drop it."
            )
    if is_model and (facts := _describe_lone_locator(path)):
        return facts
    if is_model:
        loaded = as_loaded(path, asked, "cpu")
        return _describe_model(loaded) if isinstance(loaded, Model) else loaded.stored.facts()
    if is_recording(path, asked):
        from driftguide.data.recordings.table import read_table  # Images would wait for pandas.

        return read_table(
            cast(Any, path), exactly(options.RecordingReading, {**asked, "signals": None}, "recordings")
        ).facts()
    return _describe_data(read_images(cast(Any, path), **cast(Any, asked)))


def draw_training(model: "Model | RecordingModel", out: Source) -> dict[str, Path]:
    """Draw those of "accuracy", "denoiser-loss" and "classifier-loss" of which the model has a record."""
    folder = user_path(out)
    drawn: dict[str, Path] = {}
    classifier = model.stored_classifier if isinstance(model, Model) else None
    if classifier and (accuracies := classifier.facts().get("accuracy_by_noise")):
        drawn["accuracy"] = folder / "accuracy.png"
        plot_accuracy(drawn["accuracy"], accuracies)
    for name, part in (("denoiser-loss", model.stored), ("classifier-loss", classifier)):
        if part and part.training_folder and (entries := read_log(part.training_folder)):
            drawn[name] = folder / f"{name}.png"
            plot_loss(drawn[name], entries)
    return drawn


def _describe_data(data: ImageSet) -> Facts:
    return {
        "kind": "data",
        "count": len(data),
        **_describe_format(data.format),
        "classes": data.classes,
        "class_counts": data.class_counts,
        **({"attributes": [one.facts() for one in data.attributes]} if data.attributes else {}),
        "unlabelled": int((~data.is_labelled).sum()),
        "splits": data.splits,
    }


def _describe_lone_locator(path: AnyModel) -> Facts | None:
    if not (isinstance(path, str | os.PathLike) and holds_only_a_locator(user_path(path))):
        return None
    stored = StoredLocator.read(user_path(path))
    return {"kind": "model", "channels": stored.spec.image.channels, **stored.facts()}


def _describe_model(model: Model) -> Facts:
    facts: Facts = {"kind": "model", **_describe_format(model.image), "classes": model.classes or None}
    facts.update(model.stored.facts())
    facts.update(model.stored_locator.facts() if model.stored_locator else {})
    if model.backbone.diffuses:
        settings, _, origins = model.resolve(Choices())
        facts.update({"classifier": None, "accuracy_by_noise": []})
        facts.update(model.stored_classifier.facts() if model.stored_classifier else {})
        idle = idle_settings(model.backbone, model.guiding)
        facts["presets"] = cast(Json, model.presets)
        facts.update({"defaults": settings.model_dump(mode="json", exclude=idle), "origins": origins})
    return facts


def _describe_format(image: ImageFormat) -> Facts:
    return cast(Facts, image.model_dump(mode="json"))
