"""The independent judge: DINOv2 features, and class rate, KID and recall on them. No guide learns from it."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression

from driftguide import ImageSet
from driftguide.support.files import atomic_file

FEATURE_MODEL = "facebook/dinov2-small"
FITTED_IMAGES = 2000
RECALL_SAMPLES = 100
NEIGHBOURS = 3
CACHE = Path("runs/judge-cache")
_CACHED_TOGETHER = 100
_MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
_DEVIATION = torch.tensor([0.229, 0.224, 0.225])[:, None, None]


@cache
def _network() -> Any:
    from transformers import AutoModel

    return AutoModel.from_pretrained(FEATURE_MODEL).eval()


def features(images: torch.Tensor) -> np.ndarray:
    """The class tokens of NCHW images in [-1, 1], rounded to 8 bits as they are in a PNG."""
    rounded = ((images.clamp(-1, 1) + 1) * 127.5).round().to(torch.uint8)
    return np.concatenate([_cached_features(chunk) for chunk in rounded.split(_CACHED_TOGETHER)])


@torch.inference_mode()
def _cached_features(rounded: torch.Tensor) -> np.ndarray:
    key = hashlib.sha256(f"{FEATURE_MODEL}{rounded.shape}".encode() + rounded.numpy().tobytes())
    path = CACHE / f"{key.hexdigest()[:24]}.npy"
    if not path.exists():
        tokens = []
        for batch in rounded.split(4):
            resized = F.interpolate(batch / 255, size=224, mode="bicubic").clamp(0, 1)
            tokens.append(_network()(pixel_values=(resized - _MEAN) / _DEVIATION).pooler_output)
        with atomic_file(path) as file:
            np.save(file, torch.cat(tokens).numpy())
    return np.load(path).astype(np.float64)


def kid(generated: np.ndarray, real: np.ndarray) -> float:
    """The unbiased MMD² with the kernel (a·b / (d·v) + 1)³, where v is the variance of all real values."""

    def kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first @ second.T / (real.shape[1] * real.var()) + 1) ** 3

    def within(points: np.ndarray) -> float:
        values = kernel(points, points)
        return (values.sum() - values.trace()) / (len(points) * (len(points) - 1))

    return float(within(generated) + within(real) - 2 * kernel(generated, real).mean())


def recall(generated: np.ndarray, real: np.ndarray) -> float:
    """The share of real points inside some generated point's ball, which reaches its third neighbour."""
    made, wanted = torch.from_numpy(generated), torch.from_numpy(real)
    radii = torch.cdist(made, made).kthvalue(NEIGHBOURS + 1).values
    return float((torch.cdist(wanted, made) <= radii).any(1).double().mean())


class Judge:
    """Fitted on the first 2,000 images of `fitted`. KID and recall are against all of `reference`."""

    def __init__(self, fitted: ImageSet, reference: ImageSet) -> None:
        fitted = fitted.subset(range(min(FITTED_IMAGES, len(fitted))))
        self.classifier = LogisticRegression(max_iter=2000).fit(features(all_images(fitted)), names(fitted))
        self.reference = features(all_images(reference))
        self.real_accuracy = float(self.classifier.score(self.reference, names(reference)))

    def score(self, images: torch.Tensor, classes: list[Any]) -> dict[str, Any]:
        """Recall depends on the number of samples, so it is the mean over sets of 100, and needs one."""
        made = features(images)
        sets = [
            made[end - RECALL_SAMPLES : end] for end in range(RECALL_SAMPLES, len(made) + 1, RECALL_SAMPLES)
        ]
        scores: dict[str, Any] = {"images": len(made), "kid": round(kid(made, self.reference), 3)}
        scores["recall"] = round(np.mean([recall(one, self.reference) for one in sets]), 3) if sets else None
        if None not in classes:
            asked = np.array(classes)
            hits = self.classifier.predict(made) == asked
            scores["class_rate"] = round(hits.mean(), 3)
            scores["by_class"] = {
                name: round(hits[asked == name].mean(), 2) for name in dict.fromkeys(classes)
            }
        return scores


def all_images(data: ImageSet) -> torch.Tensor:
    return data.images(range(len(data)))


def names(data: ImageSet) -> list[str]:
    return [data.classes[label] for label in data.labels]
