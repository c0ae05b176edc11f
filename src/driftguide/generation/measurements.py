"""What a restoration is given: damaged images, or any measurements with the operator that made them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from driftguide.data.reading import sides
from driftguide.generation.damage import blurred, noise_deviation, shrunk
from driftguide.generation.originals import Originals, with_channels
from driftguide.generation.request import RestoreRequest
from driftguide.guidance.measurement import Operator
from driftguide.kinds.kind import Kind
from driftguide.results import Manifest
from driftguide.support.console import log
from driftguide.support.declarations import given
from driftguide.support.errors import InputError, first_line
from driftguide.support.tensors import digest

# The least deviations of noise: rounding to 8 bits leaves the first, and no real blur is exactly Gaussian.
_ROUNDING = 0.0025
_BLUR_MISMATCH = 0.005
# σ/α at which noise hides what is lost, for each pixel of the factor or of the blur.
_HIDES_SHRINKING = 0.35
_HIDES_BLUR = 0.6
_HIDES_EVERYTHING = 10.0


class Measurements(ABC):
    names: Sequence[str]
    shapes: Sequence[tuple[int, ...]]
    """The shape of each measurement's results."""
    forms: Sequence[Kind]
    deviations: Sequence[float]
    """The deviation of each measurement's noise."""
    operator: Operator
    sources: Sequence[str] = ()
    """The inputs that the measurements were read from, if they are images."""

    @abstractmethod
    def measured(self, number: int) -> Tensor: ...

    @abstractmethod
    def hiding_noise(self, number: int) -> float:
        """The σ/α that hides what the measurement has lost. Restoration starts there."""

    @abstractmethod
    def describe(self) -> Manifest: ...


def read_measurements(request: RestoreRequest, kind: Kind) -> Measurements:
    has_operator = request.operator is not None
    if sum(map(bool, [request.upscale, request.deblur, request.denoise, has_operator])) != 1:
        raise InputError(
            "Say what to undo, with exactly one of `upscale`, `deblur` and `denoise`. `noise` gives the "
            "level of noise that comes with any of them."
        )
    return _OperatorMeasurements(request, kind) if has_operator else _DamagedImages(request, kind)


class _DamagedImages(Measurements):
    def __init__(self, request: RestoreRequest, kind: Kind) -> None:
        self._request = request
        self._originals = originals = Originals(request, kind)
        self._model_channels = kind.format.channels
        self._factor = request.upscale or 1
        self.names = originals.names
        self.forms = originals.forms
        self.sources = originals.sources
        self.shapes = [
            (min(channels, self._model_channels), height * self._factor, width * self._factor)
            for channels, height, width in originals.shapes
        ]
        blur = request.deblur
        self.operator = partial(blurred, sigma=blur) if blur else partial(shrunk, factor=self._factor)
        if any(shape[0] > self._model_channels for shape in originals.shapes):
            log.warning("The model knows only gray images, so the results are gray.")
        self.deviations = list(map(self._deviation, range(len(originals))))

    def _deviation(self, number: int) -> float:
        request = self._request
        if request.noise is not None:
            return max(2 * request.noise, _ROUNDING)
        # A small image is all detail, which cannot be told from noise.
        found = 0 if request.upscale else noise_deviation(self.measured(number))
        return max(found, _BLUR_MISMATCH if request.deblur else _ROUNDING)

    def measured(self, number: int) -> Tensor:
        return with_channels(self._originals.planes(number), self.shapes[number][0])

    def hiding_noise(self, number: int) -> float:
        noise = self.deviations[number] * math.sqrt(self._model_channels / self.shapes[number][0])
        if self._request.denoise:
            return noise
        blur = self._request.deblur or 0
        return max(_HIDES_BLUR * blur, _HIDES_SHRINKING * self._factor) * (1 + 10 * noise)

    def describe(self) -> Manifest:
        request = self._request
        damage = {"upscale": request.upscale, "deblur": request.deblur, "denoise": request.denoise or None}
        return {"damage": given(damage | {"noise": request.noise}), "inputs_digest": self._originals.digest}


class _OperatorMeasurements(Measurements):
    def __init__(self, request: RestoreRequest, kind: Kind) -> None:
        rows = request.images
        if not (isinstance(rows, Tensor) and rows.ndim and rows.numel() and rows.isfinite().all()):
            raise InputError(
                "With an `operator`, give the measurements as one finite tensor, a row for each image."
            )
        # deepinv's physics add noise when they are called. `A` is their operator alone.
        function = getattr(request.operator, "A", request.operator)
        if not callable(function):
            raise InputError("`operator` must be a function from a batch of images to their measurements.")
        self.operator = lambda images: _as_real(function(images))
        self._measured = _as_real(rows.detach()).cpu()
        self._noise = request.noise or 0
        self.names = [f"measured[{row}]" for row in range(len(rows))]
        self.forms = [kind] * len(rows)
        self.deviations = [max(2 * self._noise, _ROUNDING)] * len(rows)
        guesses = [kind.format.shape[1:], *([tuple(rows.shape[2:])] if rows.ndim == 4 else [])]
        sizes = [sides(request.size)] if request.size else guesses
        shapes = [(kind.format.channels, *size) for size in sizes]
        self.shapes = [self._fitting_shape(shapes, rows.device)] * len(rows)

    def _fitting_shape(self, shapes: Sequence[tuple[int, ...]], device: torch.device) -> tuple[int, ...]:
        """The first shape of image that the operator turns into such a measurement."""
        faults = []
        for shape in shapes:
            with torch.inference_mode(False), torch.enable_grad():
                image = torch.linspace(0.1, 0.9, math.prod(shape), device=device)
                image = image.view(1, *shape).requires_grad_()
                try:
                    seen = self.operator(image)
                except (RuntimeError, ValueError) as error:
                    faults.append(f"fails on {tuple(image.shape)} ({first_line(error)})")
                    continue
                if seen.shape != self._measured[:1].shape:
                    faults.append(f"turns {tuple(image.shape)} into {tuple(seen.shape)}")
                    continue
                if not seen.requires_grad or not torch.allclose(seen, self.operator(image), atol=1e-5):
                    raise InputError(
                        "`operator` must be differentiable, and add no noise. Give that as `noise`."
                    )
            return shape
        raise InputError(
            f"The measurements have the shape {tuple(self._measured.shape)}, but `operator` {faults[0]}. "
            "Give a row for each image, and the images' `size`."
        )

    def measured(self, number: int) -> Tensor:
        return self._measured[number]

    def hiding_noise(self, number: int) -> float:
        return _HIDES_EVERYTHING

    def describe(self) -> Manifest:
        damage = {"operator": True, "noise": self._noise}
        return {"damage": damage, "inputs_digest": digest({"measured": self._measured})}


def _as_real(values: Any) -> Tensor:
    """An operator's output as real floats. A complex one gets a last axis of two."""
    if not isinstance(values, Tensor):
        raise InputError(f"`operator` must return a tensor, not {type(values).__name__}.")
    return (torch.view_as_real(values) if values.is_complex() else values).float()
