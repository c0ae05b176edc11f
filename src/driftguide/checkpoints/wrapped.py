"""A network of the user's own, described so that it can stand in for a stored denoiser."""

from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from driftguide.backbones.codec import Reshaped
from driftguide.backbones.network import NetworkBackbone, ProcessSpec
from driftguide.checkpoints.diffusers_schedulers import process_of
from driftguide.data.pixels import ImageFormat
from driftguide.data.units import Units
from driftguide.diffusion.prediction import PredictionType
from driftguide.diffusion.schedule import Schedule
from driftguide.results import Facts, Manifest
from driftguide.support.digests import network_digest
from driftguide.support.errors import InputError
from driftguide.support.tensors import parameter_count


@dataclass(frozen=True)
class WrappedDenoiser:
    spec: ProcessSpec
    network: nn.Module
    training_folder: None = None

    @classmethod
    def of(
        cls,
        module: nn.Module,
        schedule: Any,
        prediction: PredictionType | None,
        shape: tuple[int, ...] | None,
    ) -> "WrappedDenoiser":
        if isinstance(schedule, Schedule):
            values: dict[str, Any] = {"schedule": schedule.spec()}
        elif hasattr(schedule, "config"):
            values = process_of(schedule)
        else:
            raise InputError("The schedule must be a driftguide.Schedule or a diffusers scheduler.")
        config = getattr(module, "config", None)
        if shape is None and (size := getattr(config, "sample_size", None)):
            shape = (config.in_channels, *((size, size) if isinstance(size, int) else size))  # type: ignore[union-attr]
        values |= {"prediction": prediction} if prediction else {}
        if not shape or "prediction" not in values:
            raise InputError(
                "A network does not tell what it predicts or for which images, and a wrong guess would run "
                "without an error. Give prediction='epsilon', 'x0', 'v', 'velocity' or 'edm', and the "
                "shape of one sample, "
                "such as (3, 32, 32)."
            )
        if len(shape) == 3 and shape[0] in (1, 3):
            values["image"] = dict(zip(("channels", "height", "width"), shape, strict=True))
        else:
            values["image"] = ImageFormat.of_units(Units.unscaled(tuple(shape)))
            values.pop("recommended", None)
        return cls(ProcessSpec.parse(values, "The wrapped model"), _Adapter(module).eval())

    def as_denoiser(self) -> NoReturn:
        raise InputError("A wrapped network is code, and a model folder holds none. Save it with torch.")

    def backbone(self, device: torch.device, name: str) -> NetworkBackbone:
        backbone = NetworkBackbone(self.network, self.spec, device, name)
        if units := self.spec.image.units:
            backbone.shape = units.axes.shape
            backbone.codec = Reshaped(self.spec.image, units.axes)
        return backbone

    def identity(self) -> Manifest:
        return {"hub": None, "denoiser_digest": network_digest(self.network)}

    def facts(self) -> Facts:
        own = {"hub": None, "parameters": parameter_count(self.network)}
        return {"family": "ddpm", "denoiser": self.spec.facts() | own}


class _Adapter(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor, timesteps: Tensor, labels: None = None) -> Tensor:
        dtype = next((w.dtype for w in self.module.parameters() if w.is_floating_point()), torch.float32)
        output = self.module(x.to(dtype), timesteps)
        output = output if isinstance(output, Tensor) else output[0]
        if output.shape not in (x.shape, (len(x), 2 * x.shape[1], *x.shape[2:])):
            raise InputError(
                f"The network turned {tuple(x.shape)} into {tuple(output.shape)}. It must keep the shape, or "
                "double the channels for a learned variance."
            )
        return output
