"""The feature networks. Each sees 8-bit pixels, so a score is the same before and after saving."""

import re
from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.evaluation.batches import tracked_batches
from driftguide.support.cache import cached
from driftguide.support.errors import InputError, as_input_error
from driftguide.support.extras import import_extra
from driftguide.support.files import exists
from driftguide.support.pretrained import load_pretrained
from driftguide.support.tensors import Tensors, digest

_CACHED_TOGETHER = 100
_DECODED_VALUES = 2**24


class FeatureNetwork(ABC):
    name: str
    network: Any
    paper_metric: str | None = None
    """What papers call the Fréchet distance in these features, if they report it."""

    def __init__(self, device: torch.device, batch_size: int | None) -> None:
        self.device = device
        self.batch_size = batch_size or (4 if device.type == "cpu" else 64)
        self.network.to(device)

    @abstractmethod
    def embed(self, pixels: Tensor) -> Tensor:
        """The features N×D of the uint8 pixels N×3×H×W."""

    def kernel_variance(self, real: Tensor) -> float:
        """The variance by which KID's kernel divides, so that it does not depend on the features' units."""
        return float(real.var(correction=0))

    def extra_scores(self, made: Tensor) -> dict[str, float]:
        return {}

    def judge(self) -> Any:
        """A new scikit-learn classifier that suits these features."""
        return import_extra("sklearn.linear_model", "eval").LogisticRegression(max_iter=2000)

    def __call__(self, images: ImageSet, *, keep: bool = False) -> Tensor:
        """The images' features. With `keep`, they are cached under the weights and pixels that gave them."""
        parts = []
        for _, batch in tracked_batches("Extracting features", images, _CACHED_TOGETHER, _DECODED_VALUES):
            pixels = ((batch + 1) * 127.5).round().to(torch.uint8)
            key = f"{self._digest}-{'x'.join(map(str, pixels.shape))}-{digest({'pixels': pixels})}"
            compute = partial(self._extract, pixels)
            parts.append((cached("features", key, compute) if keep else compute())["features"])
        return torch.cat(parts)

    @cached_property
    def _digest(self) -> str:
        return digest(self.network.state_dict())

    @torch.no_grad()
    def _extract(self, pixels: Tensor) -> Tensors:
        batches = pixels.expand(-1, 3, -1, -1).split(self.batch_size)
        return {"features": torch.cat([self.embed(batch.to(self.device)).cpu() for batch in batches])}


class Dinov2(FeatureNetwork):
    """DINOv2's class token, on a bicubic resize to 224 with no crop (Stein et al. 2023)."""

    def __init__(self, name: str, device: torch.device, batch_size: int | None = None) -> None:
        self.name = name
        self.network = load_pretrained("AutoModel", name, "eval", "a DINOv2 model")
        if not self.network.config.model_type.startswith("dinov2"):
            raise InputError(f"'{name}' is a {self.network.config.model_type} model. Give a DINOv2 model.")
        self.paper_metric = "FD-DINOv2" if name == "facebook/dinov2-large" else None
        super().__init__(device, batch_size)

    def embed(self, pixels: Tensor) -> Tensor:
        shrinks = max(pixels.shape[2:]) > 224
        resized = F.interpolate(pixels / 255, size=224, mode="bicubic", antialias=shrinks).clamp(0, 1)
        mean, deviation = resized.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        return self.network(pixel_values=(resized - mean) / deviation).pooler_output


class Inception(FeatureNetwork):
    """TensorFlow's Inception of 2015 with its own resize, as torch-fidelity wraps them."""

    name = "inception"
    paper_metric = "FID"
    SPLITS = 10

    def __init__(self, device: torch.device, batch_size: int | None = None) -> None:
        extractor = import_extra("torch_fidelity", "inception").FeatureExtractorInceptionV3
        with as_input_error("Cannot download the Inception weights", "Check the connection.", OSError):
            self.network = extractor("inception-v3-compat", ["2048"])
        super().__init__(device, batch_size)

    def embed(self, pixels: Tensor) -> Tensor:
        return self.network(pixels)[0]

    def kernel_variance(self, real: Tensor) -> float:
        return 1.0  # Papers do not rescale these features.

    def extra_scores(self, made: Tensor) -> dict[str, float]:
        # The original score leaves out the last layer's bias. Splits of a sorted set would each hold one
        # class, so they take every tenth sample.
        splits = min(self.SPLITS, len(made) // 2)
        weight = self.network.fc.weight.detach().cpu()
        scores = torch.tensor([inception_score(made[at::splits] @ weight.T) for at in range(splits)])
        spread = float(scores.std(correction=0))
        return {"inception_score": float(scores.mean()), "inception_score_deviation": spread}


def inception_score(logits: Tensor) -> float:
    """The Inception score, exp E KL(p(y | x) ‖ p(y)) (Salimans et al. 2016)."""
    shares = logits.double().softmax(1)
    return float((torch.special.entr(shares.mean(0)).sum() - torch.special.entr(shares).sum(1).mean()).exp())


def feature_network(
    name: str | FeatureNetwork, device: torch.device, batch_size: int | None = None
) -> FeatureNetwork:
    """Load "inception", a size such as "dinov2-large", or a DINOv2 model's hub id or folder."""
    if isinstance(name, FeatureNetwork):
        return name
    if name.lower() == "inception":
        return Inception(device, batch_size)
    if re.fullmatch(r"dinov2-[\w-]+", name, re.IGNORECASE) and not exists(name):
        name = f"facebook/{name.lower()}"
    elif "/" not in name and not exists(name):
        raise InputError(
            f"Unknown features '{name}'. Choose inception, or dinov2-small, -base, -large or -giant."
        )
    return Dinov2(name, device, batch_size)
