"""Choosing the form of a network that is fastest on this machine, among those that pass their check."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import cast

import torch

from driftguide.acceleration import onednn, processor
from driftguide.acceleration.calibration import Calibration
from driftguide.acceleration.layer_forms import Precision
from driftguide.acceleration.stand_in import stand_in
from driftguide.acceleration.timing import fastest_first
from driftguide.acceleration.tuned_unet import TunedUNet, quantisable_layers
from driftguide.diffusion.prediction import PredictionType
from driftguide.diffusion.schedule import Schedule
from driftguide.networks.unet import UNet
from driftguide.support.cache import cached, key_of
from driftguide.support.console import log
from driftguide.support.digests import network_digest
from driftguide.support.errors import InputError
from driftguide.support.tensors import Tensors, digest, read_tensors
from driftguide.support.version import __version__

MAX_ERROR = 0.025
# A narrower network spends most of its time outside the multiplications, so rounding gains nothing.
LOSSY_WIDTH = 96
# Past a batch of this many values in its first feature map, a CPU's time for each image hardly changes.
_TIMED_ACTIVATIONS = 2**19
# Raise the number when a fast form computes in another way.
_VERSION = __version__, 5
_BUNDLED_CALIBRATIONS = Path(__file__).parents[1] / "builtin" / "calibrations"


def candidates(device: torch.device) -> list[Precision]:
    """The lossy forms that this hardware has instructions for, with the one that is usually fastest first."""
    if device.type == "cuda":
        return ["bfloat16"] if torch.cuda.get_device_capability(device) >= (8, 0) else []
    if device.type == "mps":
        return ["bfloat16"] if torch.backends.mps.is_macos_or_newer(14, 0) else []
    if device.type != "cpu":
        return []
    int8: list[Precision] = ["int8"] if processor.runs_x86_kernels() else []
    if not processor.has_fast_bfloat16():
        return int8
    # AMX multiplies so fast that quantising the inputs costs more than 8 bits save.
    return ["bfloat16", *int8] if processor.has_amx() else [*int8, "bfloat16"]


def allows_bfloat16(precision: str, device: torch.device) -> bool:
    """Whether a classifier may run in bfloat16: beside a lossy denoiser, on hardware where it is fast."""
    return precision != "float32" and "bfloat16" in candidates(device)


def autocast_like(precision: str, device: torch.device) -> AbstractContextManager[object]:
    return (
        torch.autocast(device.type, torch.bfloat16) if allows_bfloat16(precision, device) else nullcontext()
    )


@dataclass
class Tuner:
    """Chooses and keeps the fast form of a U-Net. It is valid only until the weights change."""

    unet: UNet
    shape: tuple[int, int, int]
    schedule: Schedule
    target: PredictionType
    _chosen: dict[tuple[str, int], Precision] = field(default_factory=dict)
    _latest: TunedUNet | None = None

    def tuned(self, asked: str, rows: int | None = None) -> TunedUNet:
        """The network in the precision `asked`. A high error means float32.

        "auto" is the fastest for a batch of that many `rows`, or else for a full one.
        """
        choice = asked, self._timed_rows(rows)
        if choice not in self._chosen:
            passing = (one for one in self._to_try(*choice) if self._passes(one, warn=asked != "auto"))
            self._chosen[choice] = next(passing, "float32")
        return self._built(self._chosen[choice])

    @property
    def _device(self) -> torch.device:
        return next(self.unet.parameters()).device

    def _built(self, precision: Precision) -> TunedUNet:
        if self._latest is None or self._latest.precision != precision:
            self._latest = None  # It may hold a gigabyte.
            peaks = self._calibration.peaks if precision == "int8" else None
            self._latest = TunedUNet(self.unet, self.shape, precision, peaks)
        return self._latest

    def _timed_rows(self, rows: int | None) -> int:
        """The batch to time for one of `rows`: a power of two, so that few are ever timed."""
        enough = _TIMED_ACTIVATIONS * (1 if self._device.type == "cpu" else 16)
        most = max(1, enough // self.unet.config.activations(*self.shape[1:]))
        return 2 ** (min(rows or most, most).bit_length() - 1)

    def _to_try(self, asked: str, rows: int) -> list[Precision]:
        device = self._device
        if device.type == "cpu" and onednn.has_changed():
            return []
        if asked == "int8" and not (device.type == "cpu" and processor.runs_x86_kernels()):
            raise InputError("int8 runs only on x86 processors. Choose another `precision`.")
        if asked != "auto":
            return [cast(Precision, asked)]
        if max(self.unet.config.widths) < LOSSY_WIDTH:
            return []
        lossy = [one for one in candidates(device) if one != "int8" or quantisable_layers(self.unet)]
        subject = _VERSION, self.unet.config, self.shape, rows
        return fastest_first(
            subject, [*lossy, "float32"], partial(stand_in, self.unet, self.shape, rows), device
        )

    def _passes(self, precision: Precision, *, warn: bool) -> bool:
        """Whether the network's error in that precision is small enough."""
        if precision == "float32":
            return True
        if precision == "int8" and not quantisable_layers(self.unet):
            log.warning(f"No layer of this model is wide enough for {precision}. Using float32.")
            return False

        def measure() -> Tensors:
            error = self._calibration.error_of(self._built(precision), self.schedule, self.target)
            return {"error": torch.tensor(error)}

        key = key_of(_VERSION, self._model, precision, processor.description(self._device))
        error = float(cached("errors", key, measure)["error"])
        passes = error <= MAX_ERROR
        if warn and not passes:
            log.warning(
                f"In {precision} this model's error is {error:.1%}, above {MAX_ERROR:.1%}. Using float32."
            )
        return passes

    @cached_property
    def _calibration(self) -> Calibration:
        def measure() -> Tensors:
            log.info("Calibrating the model. This is done once.")
            return Calibration.measure(self.unet, self.shape, self.schedule, self.target).tensors()

        if self.bundled_calibration.is_file():
            return Calibration.from_tensors(read_tensors(self.bundled_calibration))
        return Calibration.from_tensors(cached("calibrations", key_of(_VERSION, self._model), measure))

    @property
    def bundled_calibration(self) -> Path:
        """Where this very model's calibration is, if it comes with driftguide. It holds on any machine."""
        return _BUNDLED_CALIBRATIONS / f"{self._model}.safetensors"

    @cached_property
    def _model(self) -> str:
        """A name for all that a calibration depends on."""
        digests = network_digest(self.unet), digest({"betas": self.schedule.betas.float()})
        return key_of(digests, self.unet.config, self.shape, self.target)
