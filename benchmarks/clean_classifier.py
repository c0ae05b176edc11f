"""An ordinary CIFAR-10 classifier: transformers' ResNet, trained on clean images and saved as on the hub."""

import json
from pathlib import Path

import torch
import torch.nn.functional as F
from transformers import ResNetConfig, ResNetForImageClassification

from driftguide import ImageSet
from driftguide.acceleration.processor import has_fast_bfloat16
from driftguide.training.loop.optimiser import Muon

SIDE = 64
BATCH_SIZE = 128
LEARNING_RATE = 6e-3
MEAN, DEVIATION = 0.5, 0.25


def train_clean_classifier(data: ImageSet, out: Path, steps: int = 2000) -> None:
    """Flips and shifts are the only augmentation, so the network never sees noise or blur."""
    torch.manual_seed(0)
    config = ResNetConfig(
        embedding_size=32,
        hidden_sizes=[48, 96, 192],
        depths=[1, 1, 1],
        layer_type="basic",
        id2label=dict(enumerate(data.classes)),
    )
    network = ResNetForImageClassification(config).to(memory_format=torch.channels_last).train()
    hidden = [weight for weight in network.resnet.encoder.parameters() if weight.ndim == 4]
    rest = [weight for weight in network.parameters() if not any(weight is other for other in hidden)]
    optimisers = [Muon(hidden, weight_decay=0.1), torch.optim.AdamW(rest, weight_decay=0)]
    images, labels = data.images(range(len(data))), torch.tensor(data.labels.tolist())
    for step in range(steps):
        chosen = torch.randint(len(images), (BATCH_SIZE,))
        pixels = F.interpolate(_augmented(images[chosen]) / 2 + 0.5, SIDE, mode="bilinear")
        pixels = ((pixels - MEAN) / DEVIATION).contiguous(memory_format=torch.channels_last)
        network.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=has_fast_bfloat16()):
            loss = F.cross_entropy(network(pixels).logits, labels[chosen], label_smoothing=0.1)
        loss.backward()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 30, 1 - step / steps)
            optimiser.step()
    network.to(memory_format=torch.contiguous_format).save_pretrained(out)
    preprocessing = {"image_processor_type": "ViTImageProcessor", "size": {"height": SIDE, "width": SIDE}}
    preprocessing |= {"resample": 2, "image_mean": [MEAN] * 3, "image_std": [DEVIATION] * 3}
    (out / "preprocessor_config.json").write_text(json.dumps(preprocessing))


def _augmented(images: torch.Tensor) -> torch.Tensor:
    side, (top, left) = images.shape[-1], torch.randint(7, (2,)).tolist()
    shifted = F.pad(images, (3, 3, 3, 3), mode="reflect")[..., top : top + side, left : left + side]
    return torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, shifted.flip(3), shifted)
