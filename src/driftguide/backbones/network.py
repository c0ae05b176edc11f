"""The backbones of DDPMs on pixels: any network of (x_t, timesteps, labels), and our own U-Net."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from driftguide.acceleration.choice import Tuner
from driftguide.acceleration.tuned_unet import TunedUNet
from driftguide.backbones.backbone import Backbone, BoundParts, BoundRequest, Call
from driftguide.backbones.codec import Codec, IdentityCodec
from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.likelihood import Bound
from driftguide.diffusion.prediction import (
    Denoiser,
    Prediction,
    PredictionType,
    check_target,
    network_denoiser,
)
from driftguide.diffusion.schedule import Level, Schedule, ScheduleSpec, broadcast, onto
from driftguide.diffusion.spectrum import Spectrum
from driftguide.guidance.compose import guided
from driftguide.networks.unet import DeepFeatures, UNet
from driftguide.plots.series import Bands
from driftguide.sampling.defaults import Defaults, Qualities, Recommendations
from driftguide.support.digests import network_digest, to_channels_last
from driftguide.support.errors import InputError
from driftguide.support.records import Versioned
from driftguide.support.tensors import Tensors

# A foreign network's width is unknown. This is a usual one.
_ASSUMED_WIDTH = 128
_tuning = threading.Lock()


class ProcessSpec(Versioned):
    """What sampling needs to know of any denoiser."""

    image: ImageFormat
    schedule: ScheduleSpec
    prediction: PredictionType
    classes: list[str] | None = None
    """The labels of a class-conditional network."""
    crops: bool = False
    """Whether it learned from crops at the images' own resolution."""
    sampler: str | None = None
    """The default sampler, if it is not the usual one."""
    recommended: Recommendations = Field(default_factory=dict)
    qualities: Qualities = Field(default_factory=dict)
    spectrum: Spectrum | None = None
    bands: Bands | None = None

    @model_validator(mode="after")
    def _fits_the_spectrum(self) -> Self:
        if self.spectrum:
            self.spectrum.check_fits(self.image.shape)
        return self

    def facts(self) -> dict[str, Any]:
        return {
            "schedule": self.schedule.kind,
            "timesteps": self.schedule.timesteps,
            "prediction": self.prediction,
            "class_conditional": bool(self.classes),
            "crop": self.image.height if self.crops else None,
        }


class NetworkBackbone(Backbone):
    """A backbone that runs its network as it is."""

    def __init__(self, network: nn.Module, spec: ProcessSpec, device: torch.device, name: str) -> None:
        with torch.inference_mode(False):
            self.network = network.to(device)
        self.spec = spec
        self.device = device
        self.name = name
        self.shape = spec.image.shape
        self.codec: Codec = IdentityCodec(spec.image)
        self.activations = _ASSUMED_WIDTH * spec.image.height * spec.image.width
        self.classes = spec.classes or []
        self.crops = spec.crops
        self.bands = spec.bands
        self.spectrum = spec.spectrum
        self.defaults = [Defaults.read("the denoiser's file", spec.recommended, spec.qualities, spec.sampler)]
        self._schedule = spec.schedule.build()
        check_target(spec.prediction, self._schedule, "prediction")

    @property
    def schedule(self) -> Schedule:
        return self._schedule

    def denoiser(self, call: Call) -> Denoiser:
        if call.polish_below:
            raise InputError("Polish steps need our U-Net. Drop `polish_steps`.")
        return network_denoiser(
            self.network, self.spec.prediction, self._on_device(call.labels), self.schedule
        )

    def precision(self, asked: str, rows: int | None = None) -> str:
        if asked not in ("auto", "float32"):
            raise InputError(f"{self.name} cannot run in {asked}. It runs as it is. Drop `precision`.")
        return "float32"

    def bound(
        self, x0: Tensor, indices: range, labels: Sequence[int] | None, request: BoundRequest
    ) -> BoundParts:
        denoiser = guided(self.denoiser(Call(labels)), clip=request.clip)
        bound = Bound(denoiser, self.schedule, request.levels, request.variance)
        by_timestep = torch.zeros(len(self.schedule), dtype=torch.float64)
        weighted = []
        for term in bound.terms(x0, indices, request.terms, request.seed):
            weighted.append(term.bits * term.weights)
            by_timestep.index_add_(0, term.timesteps, weighted[-1])
        decoder, *steps = weighted
        return BoundParts(bound.prior(x0).cpu().double(), torch.stack(steps).sum(0), decoder, by_timestep)

    def _on_device(self, labels: Sequence[int] | None) -> Tensor | None:
        with torch.inference_mode(False):
            return None if labels is None else torch.tensor(labels, device=self.device)


class _Seen(Exception):
    """Raised to end a pass through the network early."""


class UNetBackbone(NetworkBackbone):
    """A backbone that runs a faster copy of our own U-Net."""

    network: UNet
    replayable = True
    takes_shifts = True
    _tuner: tuple[str, Tuner] | None = None

    def __init__(self, network: UNet, spec: ProcessSpec, device: torch.device, name: str) -> None:
        to_channels_last(network)
        super().__init__(network, spec, device, name)
        self.activations = network.config.activations(spec.image.height, spec.image.width)
        self.needs_labels = bool(spec.classes) and not network.config.null_label

    def denoiser(self, call: Call) -> Denoiser:
        if call.polish_below and call.differentiable:
            raise InputError("Polish steps have no gradient through the denoiser. Drop `polish_steps`.")
        # Only the network itself has second derivatives, and gradients in its weights.
        as_it_is = call.differentiable and call.precision is None
        network = self.network if as_it_is else self.tuned(call.precision or "float32")
        cache = DeepFeatures() if call.polish_below else None

        fine = self.network.config.fine_stages
        labels = self._on_device(call.labels)

        def shifted(level: Level, stage: str, output: Tensor) -> Tensor:
            if not call.shifts or stage not in call.shifts:
                return output
            shift = call.shifts[stage]
            # At the full resolution a shift would be left as grain, so it fades with the noise.
            faded = shift * broadcast(level.sigma.square(), shift) if stage in fine else shift
            return output + faded.to(output.dtype)

        def denoise(x: Tensor, level: Level) -> Prediction:
            if cache:
                cache.reuse = bool(level.index < call.polish_below)
            tapped = partial(network, cache=cache, tap=partial(shifted, level))
            return network_denoiser(tapped, self.spec.prediction, labels)(x, level)

        return denoise

    def hidden_maps(self, x: Tensor, level: Level) -> Tensors:
        stages = self.network.config.coarse_stages
        maps: Tensors = {}

        def keep(stage: str, output: Tensor) -> Tensor:
            if stage in stages:
                maps[stage] = output
            if stage == stages[-1]:
                raise _Seen  # The stages after it cost the most.
            return output

        timesteps = onto(level.index, x.device).expand(len(x))
        no_class = torch.full_like(timesteps, len(self.classes)) if self.classes else None
        with suppress(_Seen):
            self.tuned()(x, timesteps, no_class, tap=keep)
        return maps

    def precision(self, asked: str, rows: int | None = None) -> str:
        return self.tuned(asked, rows).precision

    def tuned(self, precision: str = "auto", rows: int | None = None) -> TunedUNet:
        """The faster copy of the network. It is made anew whenever the real weights change."""
        digest = network_digest(self.network)
        with _tuning:
            if self._tuner is None or self._tuner[0] != digest:
                tuner = Tuner(self.network, self.spec.image.shape, self.schedule, self.spec.prediction)
                self._tuner = digest, tuner
            return self._tuner[1].tuned(precision, rows)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tuner": None}  # oneDNN's packed weights cannot be copied.
