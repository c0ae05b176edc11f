"""What a restoration is given: damaged images, or any measurements with the operator that made them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from driftguide.data.reading import sides
from driftguide.generation.changes import in_colour
from driftguide.generation.damage import blurred, noise_deviation, shrunk
from driftguide.generation.noise_profile import NoiseProfile, noise_profile
from driftguide.generation.operators import UserOperator
from driftguide.generation.originals import Originals, with_channels
from driftguide.generation.request import RestoreRequest
from driftguide.guidance.measurement import Operator
from driftguide.kinds.kind import Destination, Kind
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
    destinations: Sequence[Destination | None]
    deviations: Sequence[float]
    """The deviation of each measurement's noise."""
    profiles: Mapping[int, NoiseProfile] = {}
    """The profiles of the noise that is to be removed and is not white, by the measurement's number."""
    sources: Sequence[str] = ()
    """The inputs that the measurements were read from, if they are images."""

    @abstractmethod
    def measured(self, number: int) -> Tensor: ...

    @abstractmethod
    def operator(self, numbers: Sequence[int]) -> Operator:
        """The operator for a batch whose images have those measurements."""

    @abstractmethod
    def hiding_noise(self, number: int) -> float:
        """The σ/α that hides what the measurement has lost. Restoration starts there."""

    @abstractmethod
    def describe(self) -> Manifest: ...

    def completed(self, number: int, result: Tensor) -> Tensor:
        """A result with the part of its input that the model does not see."""
        return result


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
        self.destinations = originals.destinations
        self.sources = originals.sources
        self.shapes = [
            (min(channels, self._model_channels), height * self._factor, width * self._factor)
            for channels, height, width in originals.shapes
        ]
        if any(shape[0] > self._model_channels for shape in originals.shapes):
            log.warning("The model knows only gray images, so it restores the brightness, and colours stay.")
        found = list(map(self._noise, range(len(originals))))
        self.deviations = [deviation for deviation, _ in found]
        self.profiles = {number: profile for number, (_, profile) in enumerate(found) if profile}

    def _noise(self, number: int) -> tuple[float, NoiseProfile | None]:
        """The deviation of an image's noise, and its profile if it has one."""
        request = self._request
        image = self.measured(number)
        # A small image is all detail, which cannot be told from noise.
        white = 0 if request.upscale else noise_deviation(image)
        profile = noise_profile(image, white) if request.denoise else None
        if request.noise is not None:
            deviation = max(2 * request.noise, _ROUNDING)
            return deviation, profile.with_deviation(deviation) if profile else None
        least = _BLUR_MISMATCH if request.deblur else _ROUNDING
        return profile.deviation if profile else max(white, least), profile

    def operator(self, numbers: Sequence[int]) -> Operator:
        blur = self._request.deblur
        return partial(blurred, sigma=blur) if blur else partial(shrunk, factor=self._factor)

    def measured(self, number: int) -> Tensor:
        return with_channels(self._originals.planes(number), self.shapes[number][0])

    def completed(self, number: int, result: Tensor) -> Tensor:
        if len(result) == self._originals.shapes[number][0]:
            return result
        return in_colour(result, self._originals.planes(number)).clamp(-1, 1)

    def hiding_noise(self, number: int) -> float:
        level = self.profiles[number].level if number in self.profiles else self.deviations[number]
        noise = level * math.sqrt(self._model_channels / self.shapes[number][0])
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
        self._operator = UserOperator(request.operator, rows)
        self._measured = self._operator.measured
        noise = self._operator.declared_noise if request.noise is None else request.noise
        levels = torch.as_tensor(noise, dtype=torch.float64).detach().cpu().flatten()
        levels = levels if len(levels) == len(rows) else levels.mean().expand(len(rows))
        self._noise = round(float(levels.mean()), 8)
        self.deviations = (2 * levels).clamp(min=_ROUNDING).tolist()
        self.names = [f"measured[{row}]" for row in range(len(rows))]
        self.forms = [kind] * len(rows)
        self.destinations = [None] * (len(rows) * request.each)
        guesses = [kind.format.shape[1:], *([tuple(rows.shape[2:])] if rows.ndim == 4 else [])]
        sizes = [sides(request.size)] if request.size else guesses
        # An operator with a mask for each image takes only the whole batch.
        batches = [(count, kind.format.channels, *size) for size in sizes for count in (1, len(rows))]
        self._rows_at_once, *shape = self._fitting_batch(batches)
        self.shapes = [tuple(shape)] * len(rows)

    def _fitting_batch(self, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        """The first shape of batch that the operator turns into such measurements."""
        faults = []
        for shape in shapes:
            with torch.inference_mode(False), torch.enable_grad():
                images = torch.linspace(0.1, 0.9, math.prod(shape)).view(shape).requires_grad_()
                try:
                    seen = self._operator(images)
                except (RuntimeError, ValueError, AssertionError, IndexError) as error:
                    faults.append(f"fails on {shape} ({first_line(error)})")
                    continue
                if seen.shape != self._measured[: len(images)].shape:
                    faults.append(f"turns {shape} into {tuple(seen.shape)}")
                    continue
                if not seen.requires_grad or not torch.allclose(seen, self._operator(images), atol=1e-5):
                    raise InputError(
                        "`operator` must be differentiable, and add no noise. Give that as `noise`."
                    )
            return shape
        raise InputError(
            f"The measurements have the shape {tuple(self._measured.shape)}, but `operator` {faults[0]}. "
            "Give a row for each image, and the images' `size`."
        )

    def operator(self, numbers: Sequence[int]) -> Operator:
        return self._operator if self._rows_at_once == 1 else partial(self._operator.in_rows, rows=numbers)

    def measured(self, number: int) -> Tensor:
        return self._measured[number]

    def hiding_noise(self, number: int) -> float:
        return _HIDES_EVERYTHING

    def describe(self) -> Manifest:
        damage = {"operator": True, "noise": self._noise}
        return {"damage": damage, "inputs_digest": digest({"measured": self._measured})}
