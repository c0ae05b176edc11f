"""An ordinary image classifier of transformers, with its own preprocessing made differentiable."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.data.pixels import quantise
from driftguide.guidance.clean import CleanClassifier
from driftguide.support.errors import InputError, first_line
from driftguide.support.extras import import_extra
from driftguide.support.files import exists, read_json
from driftguide.support.names import distinct_names
from driftguide.support.pretrained import load_pretrained

_BILINEAR = 2
# From this side on, processors with a `crop_pct` stretch the image and do not crop it.
_UNCROPPED_SIDE = 384
# Pillow rounds to 8 bits after each axis of a resize.
_MOST_PROBE_ERROR = 0.03


def holds_hub_classifier(folder: Path) -> bool:
    return exists(folder / "config.json") and "model_type" in read_json(folder / "config.json")


def read_hub_classifier(name: str, revision: str | None = None) -> CleanClassifier:
    """`name` is a hub id or a folder."""
    network = load_pretrained(
        "AutoModelForImageClassification", name, "classifiers", "an image classifier", revision
    )
    automatic = import_extra("transformers.models.auto.image_processing_auto", "classifiers")
    try:
        processor = automatic.AutoImageProcessor.from_pretrained(
            name, revision=revision, trust_remote_code=False, backend="pil"
        )
    except Exception as error:  # Transports, parsers and processor classes have no common base.
        raise InputError(
            f"Cannot load the image processor of '{name}' ({first_line(error)}). "
            "Save its preprocessor_config.json beside the weights."
        ) from error
    classifier = _Preprocessed(network, processor)
    classifier.check_against_processor(name)
    labels = network.config.id2label
    return CleanClassifier(classifier, distinct_names([str(labels[at]) for at in range(len(labels))]), name)


class _Preprocessed(nn.Module):
    """Images in [−1, 1] -> logits."""

    def __init__(self, network: nn.Module, processor: Any) -> None:
        super().__init__()
        self.network, self.processor = network, processor
        self.channels = getattr(network.config, "num_channels", 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.network(pixel_values=self.preprocess(x)).logits

    def preprocess(self, x: Tensor) -> Tensor:
        processor = self.processor
        x = x.mean(1, keepdim=True) if self.channels == 1 else x.expand(-1, 3, -1, -1)
        x = (x + 1) * 127.5
        resized, cropped = self._sizes(x.shape[2], x.shape[3])
        mode = "bilinear" if processor.resample == _BILINEAR else "bicubic"
        # With antialiasing, torch's kernels are Pillow's.
        x = F.interpolate(x, resized, mode=mode, antialias=mode == "bicubic" or resized[0] < x.shape[2])
        top, left = ((whole - part) // 2 for whole, part in zip(resized, cropped, strict=True))
        x = x[..., top : top + cropped[0], left : left + cropped[1]]
        x = x * processor.rescale_factor if processor.do_rescale else x
        if not processor.do_normalize:
            return x
        mean, deviation = (
            x.new_tensor(v).reshape(-1, 1, 1) for v in (processor.image_mean, processor.image_std)
        )
        return (x - mean) / deviation

    def check_against_processor(self, name: str) -> None:
        """Processors have many options. One that is not copied here must be a refusal, not a weak guide."""
        ramp = torch.linspace(-0.8, 0.8, 48)
        probe = torch.stack(
            [ramp.expand(48, -1), ramp[:, None].expand(-1, 48), 0.7 * (3 * ramp.outer(ramp)).sin()]
        )[: self.channels]
        try:
            theirs = self.processor(images=quantise(probe), return_tensors="pt")["pixel_values"]
        except ValueError as error:
            raise InputError(
                f"The image processor of '{name}' does not fit its network ({first_line(error)}). "
                "Correct its preprocessor_config.json."
            ) from error
        ours = self.preprocess(probe[None])
        if ours.shape != theirs.shape or (ours - theirs).abs().mean() > _MOST_PROBE_ERROR * theirs.std():
            raise InputError(
                f"'{name}' prepares images with more than a resize, a crop and a normalisation. From Python, "
                "give it with your own preprocessing to `driftguide.CleanClassifier`."
            )

    def _sizes(self, height: int, width: int) -> tuple[tuple[int, int], tuple[int, int]]:
        processor, resized = self.processor, (height, width)
        crop = processor.crop_size if processor.do_center_crop else None
        cropped = (crop.height, crop.width) if crop else None
        if processor.do_resize and (edge := processor.size.shortest_edge):
            kept = getattr(processor, "crop_pct", None)
            if kept and edge >= _UNCROPPED_SIDE:
                return (edge, edge), (edge, edge)
            cropped, edge = ((edge, edge), int(edge / kept)) if kept else (cropped, edge)
            resized = edge * height // min(resized), edge * width // min(resized)
        elif processor.do_resize and processor.size.height:
            resized = processor.size.height, processor.size.width
        return resized, cropped or resized
