"""What a model usually makes, against which examples stand out. It is sampled once, and kept in the cache."""

from collections.abc import Callable
from functools import cached_property

from torch import Tensor

from driftguide.aims.directions import mean_activations, states_of
from driftguide.backbones.backbone import Backbone
from driftguide.diffusion.spectrum import Spectrum
from driftguide.support.cache import cached
from driftguide.support.console import log
from driftguide.support.devices import images_at_once
from driftguide.support.digests import network_digest
from driftguide.support.tensors import Tensors, digest

_SAMPLES = 64
# Raise it when what is cached is computed in another way.
_CACHE_VERSION = 5


class Baseline:
    """The mean activations and the spectrum of a model's samples. `sample(count)` makes unguided ones."""

    def __init__(self, backbone: Backbone, sample: Callable[[int], Tensor]) -> None:
        self.backbone = backbone
        self._sample = sample

    @cached_property
    def key(self) -> str:
        """The cache's name for the weights and their schedule."""
        betas = digest({"betas": self.backbone.schedule.betas})
        return f"{_CACHE_VERSION}-{network_digest(self.backbone.network)}-{betas}"

    @cached_property
    def activations(self) -> Tensors:
        return self.backbone.mean_maps or self._measured

    @cached_property
    def spectrum(self) -> Spectrum:
        return self.backbone.spectrum or Spectrum.fit(self._measured["samples"])

    @cached_property
    def _measured(self) -> Tensors:
        return cached("baselines", self.key, self._measure)

    def _measure(self) -> Tensors:
        """The `samples`, and their mean activations. A large model makes fewer."""
        log.info("Sampling the model's usual images. This is done once.")
        backbone = self.backbone
        count = min(_SAMPLES, 2 * images_at_once(backbone.activations, backbone.device, training=False))
        samples = states_of(backbone, self._sample(count))
        return {"samples": samples} | mean_activations(backbone, samples)
