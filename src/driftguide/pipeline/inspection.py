"""Saying what a data set or a model is."""

from typing import Any

from driftguide.checkpoints.sources import Source, names_a_model
from driftguide.data.image_set import ImageSet
from driftguide.data.reading import read_images
from driftguide.pipeline.autoencoder_model import AutoencoderModel
from driftguide.pipeline.loading import load
from driftguide.pipeline.model import Model
from driftguide.pipeline.saving import storable_parts
from driftguide.support.tensors import parameter_count


def inspect(path: Source, **reading: Any) -> dict[str, Any]:
    """The facts about a model or a data set. `reading` is passed to `read_images`."""
    if names_a_model(path):
        model = load(path, device="cpu")
        return _describe_model(model) if isinstance(model, Model) else _describe_autoencoder(model)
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
    denoiser, classifier = storable_parts(model)
    spec = denoiser.spec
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
            "learned_variance": spec.network.learned_variance,
            "class_conditional": bool(spec.classes),
            **(spec.training.model_dump() if spec.training else {}),
        },
        "classifier": classifier
        and {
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
