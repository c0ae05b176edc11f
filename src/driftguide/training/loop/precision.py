"""The precisions in which a device can train, and how a checkpoint holds its own."""

from collections.abc import Sequence
from typing import Literal

import torch

from driftguide.acceleration.choice import candidates
from driftguide.support.tensors import Tensors

TrainingPrecision = Literal["auto", "float32", "bfloat16", "float16"]


def precisions_for(asked: TrainingPrecision, device: torch.device) -> list[str]:
    """The precisions to choose from, with the one that is usually fastest first."""
    if asked != "auto":
        return [asked]
    if "bfloat16" in candidates(device):
        return ["bfloat16", "float32"]
    return ["float16", "float32"] if device.type == "cuda" else ["float32"]


def as_state(precision: str) -> Tensors:
    return {f"precision.{precision}": torch.ones(())}


def stored_precision(checkpoint: Tensors, possible: Sequence[str]) -> str:
    """The checkpoint's precision if that is `possible`, and else the usual one."""
    return next((one for one in possible if as_state(one).keys() <= checkpoint.keys()), possible[0])
