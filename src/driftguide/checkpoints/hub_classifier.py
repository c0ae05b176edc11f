"""An ordinary image classifier of transformers or timm, together with its own preprocessing."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from driftguide.checkpoints.preprocessing import preprocessing_of
from driftguide.data.pixels import to_pil
from driftguide.guidance.clean import CleanClassifier
from driftguide.support.errors import InputError, as_input_error
from driftguide.support.extras import import_extra
from driftguide.support.files import exists, read_json
from driftguide.support.hub_errors import from_hub
from driftguide.support.names import distinct_names
from driftguide.support.pretrained import load_pretrained

_TIMM_FIELD = "pretrained_cfg"
# Pillow rounds to 8 bits after each axis of a resize.
_MAX_PROBE_ERROR = 0.03


def holds_hub_classifier(folder: Path) -> bool:
    return not {"model_type", _TIMM_FIELD}.isdisjoint(_config(folder))


def read_hub_classifier(
    name: str, revision: str | None = None, folder: Path | None = None
) -> CleanClassifier:
    """Load the classifier in the folder `name`, or under that hub id, whose config.json is in `folder`."""
    config = _config(folder or Path(name))
    overrides = {}
    if _TIMM_FIELD in config:
        import_extra("timm", "timm")
        # timm saves the number of classes here too, and transformers would then pass it twice.
        arguments = config.get("model_args") or {}
        overrides["model_args"] = {key: value for key, value in arguments.items() if key != "num_classes"}
    network = load_pretrained(
        "AutoModelForImageClassification", name, "classifiers", "an image classifier", revision, **overrides
    )
    labels = network.config.id2label
    problem = network.config.problem_type
    # transformers calls whatever has one output a regression.
    if not labels or (problem == "regression" and len(labels) > 1):
        raise InputError(f"'{name}' gives no probabilities of classes. Give `classifier` a model that does.")
    classifier = _Preprocessed(network, _read_processor(name, revision), name)
    classifier.check_against_processor()
    classes = distinct_names([str(labels[at]) for at in range(len(labels))])
    return CleanClassifier(classifier, classes, name, multi_label=problem == "multi_label_classification")


def _config(folder: Path) -> dict[str, Any]:
    return read_json(folder / "config.json") if exists(folder / "config.json") else {}


def _read_processor(name: str, revision: str | None) -> Any:
    automatic = import_extra("transformers.models.auto.image_processing_auto", "classifiers")
    remedy = "Save its preprocessor_config.json beside the weights, and install what it needs."
    with from_hub(name, f"Cannot load the image processor of '{name}'", remedy):
        return automatic.AutoImageProcessor.from_pretrained(
            name, revision=revision, trust_remote_code=False, backend="pil"
        )


class _Preprocessed(nn.Module):
    """A network behind its preprocessing: from images in [−1, 1] to logits."""

    def __init__(self, network: nn.Module, processor: Any, name: str) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.processor = processor
        self.name = name
        self.preprocessing = preprocessing_of(processor, network.config)

    def forward(self, x: Tensor) -> Tensor:
        return self.network(**self._inputs(x)).logits

    def preprocess(self, x: Tensor) -> Tensor:
        return self._inputs(x)["pixel_values"]

    def check_against_processor(self) -> None:
        """Refuse a processor whose result on a probe image differs from ours. It would make a weak guide."""
        ramp = torch.linspace(-0.8, 0.8, 48)
        planes = [ramp.expand(48, -1), ramp[:, None].expand(-1, 48), 0.7 * (3 * ramp.outer(ramp)).sin()]
        probe = torch.stack(planes[: self.preprocessing.channels])
        misfit = f"The image processor of '{self.name}' does not fit its network"
        remedy = "Correct its preprocessor_config.json."
        with as_input_error(misfit, remedy, ValueError, TypeError, RuntimeError):
            theirs = self.processor(images=to_pil(probe), return_tensors="pt")
            self.network(**theirs)
        ours = self.preprocess(probe[None])
        wanted = theirs["pixel_values"]
        if ours.shape != wanted.shape or (ours - wanted).abs().mean() > _MAX_PROBE_ERROR * wanted.std():
            raise self._unsupported()

    def _inputs(self, x: Tensor) -> dict[str, Tensor]:
        try:
            return self.preprocessing(x)
        except (AttributeError, LookupError, TypeError, NotImplementedError) as error:
            raise self._unsupported() from error

    def _unsupported(self) -> InputError:
        return InputError(
            f"'{self.name}' prepares images with more than a resize, a crop and a normalisation. "
            "From Python, give it with your own preprocessing to `driftguide.CleanClassifier`."
        )
