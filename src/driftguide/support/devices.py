"""Choosing the device to compute on, and how much to give it at once."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from driftguide.support.errors import InputError
from driftguide.support.memory import reuse_freed_memory
from driftguide.support.world import process_count

HOST = torch.device("cpu")
_BYTES_AN_ACTIVATION = 4 * 128


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The device asked for, or else CUDA, Apple's MPS or the CPU, whichever is there."""
    counts = _device_counts()
    if name in (None, "auto"):
        # Processes cannot train together on MPS.
        name = next(kind for kind in counts if kind != "mps" or process_count() == 1)
    kind, _, number = str(name).lower().partition(":")
    if kind == "cuda" and not number:
        number = os.environ.get("LOCAL_RANK", "0")
    index = number or "0"
    if not (index.isdecimal() and int(index) < counts.get(kind, 0)):
        found = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        asked = f"{kind}:{number}" if number else kind
        raise InputError(f"Device '{asked}' is not available. This machine has: {found}. Change `device`.")
    if kind == "cpu":
        reuse_freed_memory()
    return torch.device(kind, int(index)) if kind == "cuda" else torch.device(kind)


def _device_counts() -> dict[str, int]:
    """How many devices there are of each kind that is present, fastest kind first."""
    # The count alone includes cards whose driver is too old for this torch.
    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    counts = {"cuda": cards, "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    return {kind: count for kind, count in counts.items() if count}


def images_at_once(activations: int, device: torch.device, *, training: bool, tiny: bool = False) -> int:
    """How many images to put through a network together, given the size of one's first feature map.

    Many more go together if they are `tiny`, as each call then costs more than its arithmetic.
    """
    room = 2**24 if device.type == "cuda" else 2**21 * (1 if training else 2)
    if device.type == "cuda" and not training:
        # A guided step holds some tens of such maps at its peak, more with a gradient through the U-Net.
        room = torch.cuda.mem_get_info(device)[0] // _BYTES_AN_ACTIVATION
    most = (64 if device.type == "cpu" else 256) * (8 if tiny else 1)
    return max(1, min(room // max(1, activations), most))


@contextmanager
def moved(network: torch.nn.Module, there: torch.device, back: torch.device) -> Iterator[None]:
    """Keep a network on the device `there` during the block, and then move it `back`, whatever happens."""
    with torch.inference_mode(False):
        try:
            network.to(there)
            yield
        finally:
            network.to(back)


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """Run cuDNN's convolutions in true float32. By default, they keep only 10 bits of each input."""
    if device.type != "cuda":
        yield
        return
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = convolutions.fp32_precision
    convolutions.fp32_precision = "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before
