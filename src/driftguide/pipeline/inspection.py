"""Saying what a data set or a model is."""

import os
from pathlib import Path
from typing import Any

from driftguide.checkpoints.sources import names_a_model
from driftguide.checkpoints.specs import DenoiserSpec
from driftguide.checkpoints.stored import Stored
from driftguide.data.image_set import ImageSet
from driftguide.data.reading import read_images
from driftguide.pipeline.autoencoder_model import AutoencoderModel
from driftguide.pipeline.loading import AnyModel, load
from driftguide.pipeline.model import Model
from driftguide.plots.curves import plot_accuracy, plot_loss
from driftguide.support.tensors import parameter_count
from driftguide.training.journal import read_journal


def inspect(path: AnyModel, **reading: Any) -> dict[str, Any]:
    """The facts about a model or a data set. `reading` is passed to `read_images`."""
    if isinstance(path, Model | AutoencoderModel):
        return _describe_model(path) if isinstance(path, Model) else _describe_autoencoder(path)
    if names_a_model(path):
        return inspect(load(path, device="cpu"))
    return _describe_data(read_images(path, **reading))


def draw_training(model: Model, out: str | os.PathLike[str]) -> dict[str, Path]:
    """Draw those of "accuracy", "denoiser-loss" and "classifier-loss" of which the model has a record."""
    folder, drawn = Path(out).expanduser(), dict[str, Path]()
    if model.stored_classifier and (accuracies := model.stored_classifier.spec.accuracy_by_noise):
        plot_accuracy(drawn.setdefault("accuracy", folder / "accuracy.png"), accuracies)
    for name, part in (("denoiser", model.stored_denoiser), ("classifier", model.stored_classifier)):
        if (
            isinstance(part, Stored)
            and part.folder
            and (log := read_journal(part.folder / f"{name}-training"))
        ):
            plot_loss(drawn.setdefault(f"{name}-loss", folder / f"{name}-loss.png"), log)
    return drawn


def _describe_data(data: ImageSet) -> dict[str, Any]:
    return {
        "kind": "data",
        "count": len(data),
        **data.format.model_dump(mode="json"),
        "classes": data.classes,
        "class_counts": data.class_counts,
        "unlabelled": int((data.labels < 0).sum()),
        "splits": data.splits,
    }


def _describe_model(model: Model) -> dict[str, Any]:
    denoiser, classifier, spec = model.stored_denoiser, model.stored_classifier, model.spec
    own, clean = {}, model.clean_classifier and {"kind": "ordinary", "name": model.clean_classifier.name}
    if isinstance(spec, DenoiserSpec):
        own = {"learned_variance": spec.network.learned_variance} | dict(spec.training or {})
    return {
        "kind": "model",
        "family": "ddpm",
        **spec.image.model_dump(mode="json"),
        "classes": model.classes or None,
        "denoiser": {
            "hub": denoiser.hub and str(denoiser.hub),
            "parameters": parameter_count(denoiser.network),
            "schedule": spec.schedule.kind,
            "timesteps": spec.schedule.timesteps,
            "prediction": spec.prediction,
            "class_conditional": bool(spec.classes),
            **own,
        },
        "classifier": clean
        if classifier is None
        else {
            "kind": classifier.spec.network.kind,
            "parameters": parameter_count(classifier.network),
            **(classifier.spec.training.model_dump() if classifier.spec.training else {}),
        },
        "accuracy_by_noise": classifier.spec.accuracy_by_noise if classifier else [],
        "defaults": model.resolve_settings({}).model_dump(mode="json"),
    }


def _describe_autoencoder(model: AutoencoderModel) -> dict[str, Any]:
    spec = model.stored.spec
    return {
        "kind": "model",
        "family": spec.network.family,
        **spec.image.model_dump(mode="json"),
        "classes": None,
        "autoencoder": {
            "parameters": parameter_count(model.network),
            "latents": spec.network.latents,
            **(spec.training.model_dump() if spec.training else {}),
        },
    }
