"""Saying what a data set or a model is."""

from typing import Any

from torch import nn

from driftguide.checkpoints.sources import Source, names_a_model
from driftguide.data.image_set import ImageSet
from driftguide.data.reading import read_images
from driftguide.pipeline.model import Model, load


def inspect(path: Source, **reading: Any) -> dict[str, Any]:
    """The facts about a model or a data set. `reading` is passed to `read_images`."""
    if names_a_model(path):
        return _describe_model(load(path, device="cpu"))
    return _describe_data(read_images(path, **reading))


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
    denoiser, classifier = model.stored_denoiser, model.stored_classifier
    spec = denoiser.spec
    return {
        "kind": "model",
        **spec.image.model_dump(mode="json"),
        "classes": model.classes or None,
        "denoiser": {
            "hub": denoiser.hub and str(denoiser.hub),
            "parameters": _parameters(denoiser.network),
            "schedule": spec.schedule.kind,
            "timesteps": spec.schedule.timesteps,
            "prediction": spec.prediction,
            "learned_variance": spec.network.learned_variance,
            "class_conditional": bool(spec.classes),
            **(spec.training.model_dump() if spec.training else {}),
        },
        "classifier": classifier
        and {
            "kind": classifier.spec.network.kind,
            "parameters": _parameters(classifier.network),
            **(classifier.spec.training.model_dump() if classifier.spec.training else {}),
        },
        "accuracy_by_noise": classifier.spec.accuracy_by_noise if classifier else [],
        "defaults": model.resolve_settings({}).model_dump(mode="json"),
    }


def _parameters(network: nn.Module) -> int:
    return sum(weight.numel() for weight in network.parameters())
