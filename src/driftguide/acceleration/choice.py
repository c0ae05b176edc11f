"""Choosing the fastest form of a network that this machine runs well and that passes its own check."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import get_args

import torch

from driftguide.acceleration import int8, onednn, processor
from driftguide.acceleration.calibration import Calibration
from driftguide.acceleration.tuned_unet import Precision, TunedUNet, wide_layers
from driftguide.diffusion.prediction import Target
from driftguide.diffusion.schedule import Schedule
from driftguide.networks.unet import UNet
from driftguide.support.cache import cached
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.tensors import Tensors, digest
from driftguide.support.version import __version__

MAX_ERROR = 0.025


def candidates(device: torch.device) -> list[Precision]:
    """The lossy forms that are faster on this hardware, fastest first."""
    if device.type == "cuda":
        return ["bfloat16"] if torch.cuda.get_device_capability(device) >= (8, 0) else []
    if device.type != "cpu":
        return []
    found = torch.cpu.get_capabilities()
    whole: list[Precision] = ["int8"] if _runs_int8(device) and not int8.saturates() else []
    if found.get("amx_bf16"):
        # AMX multiplies so fast that quantising the inputs costs more than 8 bits save.
        return ["bfloat16", *whole]
    return [*whole, "bfloat16"] if found.get("avx512_bf16") else whole


def _runs_int8(device: torch.device) -> bool:
    return device.type == "cpu" and processor.has_onednn()


@dataclass
class Tuner:
    """It holds for the weights as they are now."""

    unet: UNet
    shape: tuple[int, int, int]
    schedule: Schedule
    target: Target
    _chosen: dict[str, TunedUNet] = field(default_factory=dict)

    def tuned(self, asked: str) -> TunedUNet:
        """`asked` is a precision, or "auto". One whose error is too high gives way, at last to float32."""
        if asked not in self._chosen:
            self._chosen = {asked: self._choose(asked)}  # One at a time: each may hold a gigabyte.
        return self._chosen[asked]

    def _choose(self, asked: str) -> TunedUNet:
        device = next(self.unet.parameters()).device
        for precision in self._to_try(asked, device):
            if tuned := self._checked(precision, device, asked=asked != "auto"):
                return tuned
        return TunedUNet(self.unet, self.shape, "float32")

    def _to_try(self, asked: str, device: torch.device) -> list[Precision]:
        if device.type == "cpu" and onednn.has_changed():
            return []
        if asked == "auto":
            return candidates(device) if wide_layers(self.unet) else []
        if asked == "int8" and not _runs_int8(device):
            raise InputError("int8 runs only on x86 processors. Choose another `precision`.")
        return [precision for precision in get_args(Precision)[1:] if precision == asked]

    def _checked(self, precision: Precision, device: torch.device, *, asked: bool) -> TunedUNet | None:
        tuned = TunedUNet(self.unet, self.shape, precision, self._calibration.peaks)
        if tuned.precision != precision:
            if asked:
                log.warning(f"No layer of this model is wide enough for {precision}. Using float32.")
            return None
        hardware = (
            torch.cuda.get_device_name(device) if device.type == "cuda" else torch.cpu.get_capabilities()
        )
        key = self._key(precision, hardware, torch.__version__)
        error = cached("errors", key, lambda: {"error": torch.tensor(self._calibration.error_of(tuned))})[
            "error"
        ]
        if error <= MAX_ERROR:
            return tuned
        if asked:
            log.warning(
                f"In {precision} this model's error is {error:.1%}, above {MAX_ERROR:.1%}. Using float32."
            )
        return None

    @cached_property
    def _calibration(self) -> Calibration:
        def measure() -> Tensors:
            log.info("Tuning the model to this machine. This is done once.")
            return Calibration.measure(self.unet, self.shape, self.schedule, self.target).tensors()

        return Calibration.from_tensors(cached("calibrations", self._key(), measure))

    @cached_property
    def _digest(self) -> str:
        return digest(self.unet.state_dict() | {"betas": self.schedule.betas})

    def _key(self, *more: object) -> str:
        described = (__version__, self._digest, self.unet.config, self.shape, self.target, *more)
        return hashlib.sha256(repr(described).encode()).hexdigest()[:32]
