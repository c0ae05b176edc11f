"""`inspect`: say what a data set or a model is."""

from pathlib import Path
from typing import Any, Unpack, cast

from driftguide import options
from driftguide.checkpoints.sources import names_a_model
from driftguide.commands.load import AnyModel, as_model
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.data.reading import read_images
from driftguide.generation.presets import Choices
from driftguide.model import Model
from driftguide.options import Source
from driftguide.plots.curves import plot_accuracy, plot_loss
from driftguide.results import Facts, Json
from driftguide.support.declarations import takes_options
from driftguide.support.errors import InputError
from driftguide.support.files import user_path
from driftguide.training.loop.log import read_log
from driftguide.tuning.trials import idle_settings


@takes_options
def inspect(path: AnyModel, **asked: Unpack[options.Inspect]) -> Facts:
    """The facts about a model or a data set. For a model, `origins` says where each default comes from."""
    is_model = isinstance(path, Model) or names_a_model(path)
    for name in filter(asked.get, asked):
        if (name in options.Parts.__annotations__) != is_model:
            raise InputError(
                f"`{name}` does not apply, as this is {'a model' if is_model else 'data'}. Drop it."
            )
    if isinstance(path, Model) or is_model:
        return _describe_model(as_model(path, asked, "cpu"))
    return _describe_data(read_images(path, **cast(Any, asked)))


def draw_training(model: Model, out: Source) -> dict[str, Path]:
    """Draw those of "accuracy", "denoiser-loss" and "classifier-loss" of which the model has a record."""
    folder = user_path(out)
    drawn: dict[str, Path] = {}
    if accuracies := _describe_model(model).get("accuracy_by_noise"):
        drawn["accuracy"] = folder / "accuracy.png"
        plot_accuracy(drawn["accuracy"], accuracies)
    for name, part in (("denoiser-loss", model.stored), ("classifier-loss", model.stored_classifier)):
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


def _describe_model(model: Model) -> Facts:
    facts: Facts = {"kind": "model", **_describe_format(model.image), "classes": model.classes or None}
    facts.update(model.stored.facts())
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
