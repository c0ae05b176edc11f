"""Calibrating a lossy network, and checking it, on a short run of the exact network's sampling."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from driftguide.acceleration.tuned_unet import TunedUNet, quantisable_layers
from driftguide.diffusion.noise import Noise, Stream
from driftguide.diffusion.prediction import PredictionType, noise_from, split_output, x0_from
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.schedule import CLEAN, Schedule
from driftguide.networks.unet import UNet
from driftguide.support.devices import without_tf32
from driftguide.support.tensors import Tensors, prefixed, under

_SHARES_OF_THE_SCHEDULE = (0.8, 0.5, 0.25, 0.1, 0.02)


@dataclass(frozen=True)
class Calibration:
    """Two images' ways from noise to data.

    The first gives the `peaks`: the largest size of each input channel of each layer that can run in int8.
    The second gives inputs and exact outputs, which the peaks have not seen, to check against.
    """

    peaks: Tensors
    inputs: Tensor
    timesteps: Tensor
    outputs: Tensor

    @classmethod
    @torch.no_grad()
    def measure(
        cls, unet: UNet, shape: tuple[int, int, int], schedule: Schedule, target: PredictionType
    ) -> "Calibration":
        peaks: Tensors = {}

        def note_peaks(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
            found = inputs[0][0].flatten(1).abs().amax(1).cpu()
            peaks[name] = found.maximum(peaks.get(name, found))

        device = next(unet.parameters()).device
        noise = Noise(0, range(2), shape, Stream.CALIBRATION)
        levels = [schedule.level(int(share * len(schedule))) for share in _SHARES_OF_THE_SCHEDULE]
        x = noise.start().to(device)
        kept = []
        with without_tf32(device), ExitStack() as hooks:
            for name, layer in quantisable_layers(unet).items():
                hooks.enter_context(layer.register_forward_pre_hook(partial(note_peaks, name)))
            for number, (level, lower) in enumerate(pairwise([*levels, CLEAN])):
                timesteps = level.index.to(device).expand(2)
                output = unet(x, timesteps, _labels(unet, timesteps))
                kept.append((x[1].cpu(), level.index, output[1].cpu()))
                x0 = x0_from(split_output(output, x)[0], target, x, level).clamp(-1, 1)
                x = diffuse(x0, lower, noise(number).to(x))
        return cls(peaks, *map(torch.stack, zip(*kept, strict=True)))

    def error_of(self, tuned: TunedUNet, schedule: Schedule, target: PredictionType) -> float:
        """The RMS error of the predicted noise as a share of its RMS, at the level where it is worst.

        It is the noise whatever the network predicts, so that one limit means the same for every model.
        """
        device = next(tuned.parameters()).device
        errors = []
        steps = zip(self.inputs.split(1), self.timesteps.split(1), self.outputs.split(1), strict=True)
        for x, timesteps, exact in steps:
            level = schedule.level(timesteps)
            output = tuned(x.to(device), timesteps.to(device), _labels(tuned.unet, timesteps.to(device)))
            found, wanted = (
                noise_from(x0_from(split_output(one, x)[0], target, x, level), x, level)
                for one in (output.cpu(), exact)
            )
            errors.append((found - wanted).norm() / wanted.norm().clamp(min=1e-12))
        return float(torch.stack(errors).max())

    def tensors(self) -> Tensors:
        return prefixed("peaks", self.peaks) | {name: t for name, t in vars(self).items() if name != "peaks"}

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "Calibration":
        return cls(under("peaks", tensors), tensors["inputs"], tensors["timesteps"], tensors["outputs"])


def _labels(unet: UNet, timesteps: Tensor) -> Tensor | None:
    return None if unet.config.null_label else torch.zeros_like(timesteps)
