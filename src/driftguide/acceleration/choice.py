"""Choosing the fastest form of a network that this machine runs well and that passes its own check."""

import hashlib
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import torch

from driftguide.acceleration import onednn, processor
from driftguide.acceleration.calibration import Calibration
from driftguide.acceleration.layer_forms import Precision
from driftguide.acceleration.tuned_unet import TunedUNet, quantisable_layers
from driftguide.diffusion.prediction import PredictionType
from driftguide.diffusion.schedule import Schedule
from driftguide.networks.unet import UNet
from driftguide.support.cache import cached
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.tensors import Tensors, digest
from driftguide.support.version import __version__

MAX_ERROR = 0.025
# A narrower network spends most of its time outside the multiplications, so rounding gains nothing.
LOSSY_WIDTH = 96
# Raise it when a fast form computes in another way.
_CACHE_VERSION = 4


def candidates(device: torch.device) -> list[Precision]:
    """The lossy forms that are faster on this hardware, fastest first."""
    if device.type == "cuda":
        return ["bfloat16"] if torch.cuda.get_device_capability(device) >= (8, 0) else []
    if device.type != "cpu":
        return []
    int8: list[Precision] = ["int8"] if _runs_int8(device) else []
    if processor.has_amx():
        # AMX multiplies so fast that quantising the inputs costs more than 8 bits save.
        return ["bfloat16", *int8]
    return [*int8, "bfloat16"] if torch.cpu.get_capabilities().get("avx512_bf16") else int8


def allows_bfloat16(precision: str, device: torch.device) -> bool:
    """Whether a classifier may run in bfloat16: beside a lossy denoiser, on hardware where it is fast."""
    return precision != "float32" and "bfloat16" in candidates(device)


def autocast_like(precision: str, device: torch.device) -> AbstractContextManager[object]:
    return (
        torch.autocast(device.type, torch.bfloat16) if allows_bfloat16(precision, device) else nullcontext()
    )


def _runs_int8(device: torch.device) -> bool:
    return device.type == "cpu" and processor.has_onednn()


@dataclass
class Tuner:
    """Chooses and keeps the fast form of a U-Net. It is valid only until the weights change."""

    unet: UNet
    shape: tuple[int, int, int]
    schedule: Schedule
    target: PredictionType
    _asked: str | None = None
    _chosen: TunedUNet | None = None

    def tuned(self, asked: str) -> TunedUNet:
        """The network in the precision `asked`, or the fastest for "auto". A high error means float32."""
        if self._chosen is None or asked != self._asked:
            self._chosen = None  # It may hold a gigabyte.
            self._chosen = self._choose(asked)
            self._asked = asked
        return self._chosen

    def _choose(self, asked: str) -> TunedUNet:
        device = next(self.unet.parameters()).device
        for precision in self._to_try(asked, device):
            if tuned := self._checked(precision, device, warn=asked != "auto"):
                return tuned
        return TunedUNet(self.unet, self.shape, "float32")

    def _to_try(self, asked: str, device: torch.device) -> list[Precision]:
        if device.type == "cpu" and onednn.has_changed():
            return []
        if asked == "auto":
            return candidates(device) if max(self.unet.config.widths) >= LOSSY_WIDTH else []
        if asked == "int8" and not _runs_int8(device):
            raise InputError("int8 runs only on x86 processors. Choose another `precision`.")
        return [cast(Precision, asked)] if asked in ("bfloat16", "int8") else []

    def _checked(self, precision: Precision, device: torch.device, *, warn: bool) -> TunedUNet | None:
        """The network in that precision, if its error is small enough."""
        if precision == "int8" and not quantisable_layers(self.unet):
            if warn:
                log.warning(f"No layer of this model is wide enough for {precision}. Using float32.")
            return None
        tuned = TunedUNet(self.unet, self.shape, precision, self._calibration.peaks)
        hardware = (
            torch.cuda.get_device_name(device) if device.type == "cuda" else torch.cpu.get_capabilities()
        )
        key = self._key(precision, hardware, torch.__version__)
        measure = partial(self._calibration.error_of, tuned, self.schedule, self.target)
        error = cached("errors", key, lambda: {"error": torch.tensor(measure())})["error"]
        if error <= MAX_ERROR:
            return tuned
        if warn:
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
        model = self._digest, self.unet.config, self.shape, self.target
        described = __version__, _CACHE_VERSION, *model, *more
        return hashlib.sha256(repr(described).encode()).hexdigest()[:32]
