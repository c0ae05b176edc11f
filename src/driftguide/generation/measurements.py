"""What a restoration is given: damaged images, or any measurements with the operator that made them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from driftguide.data.pixels import ImageFormat
from driftguide.data.reading import sides
from driftguide.generation.damage import blurred, noise_deviation, shrunk
from driftguide.generation.originals import Originals, with_channels
from driftguide.guidance.measurement import Operator
from driftguide.results import Manifest
from driftguide.support.console import log
from driftguide.support.errors import InputError, first_line
from driftguide.support.tensors import digest

_KINDS = ("upscale", "deblur", "denoise", "operator")
# In the state's units. Rounding to 8 bits leaves the first, and no real blur is more exactly Gaussian.
_ROUNDING = 0.0025
_BLUR_MISMATCH = 0.005
# σ/α at which noise hides what is lost, for each pixel of the factor or of the blur.
_HIDES_SHRINKING = 0.35
_HIDES_BLUR = 0.6
_HIDES_EVERYTHING = 10.0


class Measurements(ABC):
    names: Sequence[str]
    sizes: Sequence[tuple[int, ...]]
    """The height and width of each one's results."""
    deviations: Sequence[float]
    """Of each one's noise."""
    operator: Operator
    peak: int
    are_images = False
    only_noisy = False

    @abstractmethod
    def measured(self, number: int) -> Tensor: ...

    @abstractmethod
    def channels(self, number: int) -> int:
        """Of its results."""

    @abstractmethod
    def hiding_noise(self, number: int) -> float:
        """The σ/α at which to start."""

    @abstractmethod
    def describe(self) -> Manifest: ...


def read_measurements(given: Any, model: ImageFormat, asked: Mapping[str, Any]) -> Measurements:
    kinds = [name for name in _KINDS if asked.get(name) not in (None, False)]
    if len(kinds) != 1:
        raise InputError(
            "Say what to undo, with exactly one of `upscale`, `deblur` and `denoise`. `noise` gives the "
            "level "
            "of noise that comes with any of them."
        )
    return _Operated(given, model, asked) if kinds == ["operator"] else _Damaged(given, model, asked)


class _Damaged(Measurements):
    are_images = True

    def __init__(self, given: Any, model: ImageFormat, asked: Mapping[str, Any]) -> None:
        self._originals = originals = Originals(given, model, asked.get("size"))
        self._model = model
        self._asked = {name: asked[name] for name in (*_KINDS, "noise") if name in asked}
        self._factor: int = asked.get("upscale", 1)
        self._blur: float = asked.get("deblur", 0)
        self.names = originals.names
        self.peak = originals.peak
        self.sizes = [(height * self._factor, width * self._factor) for _, height, width in originals.shapes]
        self.only_noisy = bool(asked.get("denoise"))
        self.operator = (
            partial(blurred, sigma=self._blur) if self._blur else partial(shrunk, factor=self._factor)
        )
        if any(channels > model.channels for channels, *_ in originals.shapes):
            log.warning("The model knows only gray images, so the results are gray.")
        self.deviations = list(map(self._deviation, range(len(originals))))

    def _deviation(self, number: int) -> float:
        if "noise" in self._asked:
            return max(2 * self._asked["noise"], _ROUNDING)
        # A small image is all detail, which cannot be told from noise.
        found = 0 if self._factor > 1 else noise_deviation(self.measured(number))
        return max(found, _BLUR_MISMATCH if self._blur else _ROUNDING)

    def measured(self, number: int) -> Tensor:
        return with_channels(self._originals.image(number), self.channels(number))

    def channels(self, number: int) -> int:
        return min(self._originals.shapes[number][0], self._model.channels)

    def hiding_noise(self, number: int) -> float:
        noise = self.deviations[number] * math.sqrt(self._model.channels / self.channels(number))
        if self.only_noisy:
            return noise
        return max(_HIDES_BLUR * self._blur, _HIDES_SHRINKING * self._factor) * (1 + 10 * noise)

    def describe(self) -> Manifest:
        originals = self._originals
        return {"damage": self._asked, "images": originals.sources, "inputs_digest": originals.digest}


class _Operated(Measurements):
    def __init__(self, given: Any, model: ImageFormat, asked: Mapping[str, Any]) -> None:
        if not (isinstance(given, Tensor) and given.ndim and given.numel() and given.isfinite().all()):
            raise InputError(
                "With an `operator`, give the measurements as one finite tensor, a row for each image."
            )
        # deepinv's physics add noise when they are called. `A` is their operator alone.
        function = getattr(asked["operator"], "A", asked["operator"])
        if not callable(function):
            raise InputError("`operator` must be a function from a batch of images to their measurements.")
        self.operator = lambda images: _real(function(images))
        self._measured = _real(given.detach()).cpu()
        self._channels = model.channels
        self._noise = asked.get("noise", 0)
        self.names = [f"measured[{row}]" for row in range(len(given))]
        self.peak = model.peak
        self.deviations = [max(2 * self._noise, _ROUNDING)] * len(given)
        stated = [sides(asked["size"])] if "size" in asked else []
        guesses = [model.shape[1:], *([tuple(given.shape[2:])] if given.ndim == 4 else [])]
        self.sizes = [self._fitting(stated or guesses, given.device)] * len(given)

    def _fitting(self, sizes: Sequence[tuple[int, ...]], device: torch.device) -> tuple[int, ...]:
        """The first size of image that the operator turns into such a measurement."""
        faults = []
        for size in sizes:
            with torch.inference_mode(False), torch.enable_grad():
                image = torch.linspace(0.1, 0.9, self._channels * math.prod(size), device=device)
                image = image.view(1, self._channels, *size).requires_grad_()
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
            return size
        raise InputError(
            f"The measurements have the shape {tuple(self._measured.shape)}, but `operator` {faults[0]}. "
            "Give a "
            "row for each image, and the images' `size`."
        )

    def measured(self, number: int) -> Tensor:
        return self._measured[number]

    def channels(self, number: int) -> int:
        return self._channels

    def hiding_noise(self, number: int) -> float:
        return _HIDES_EVERYTHING

    def describe(self) -> Manifest:
        damage = {"operator": True, "noise": self._noise}
        return {"damage": damage, "inputs_digest": digest({"measured": self._measured})}


def _real(values: Any) -> Tensor:
    if not isinstance(values, Tensor):
        raise InputError(f"`operator` must return a tensor, not {type(values).__name__}.")
    return (torch.view_as_real(values) if values.is_complex() else values).float()
