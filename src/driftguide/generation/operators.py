"""A user's operator, as a function of images in [−1, 1] on any device."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from driftguide.support.errors import InputError


class UserOperator:
    """A function, or an object's method `A`. It runs on its own device, or else on the measurements'."""

    def __init__(self, source: Any, measured: Tensor) -> None:
        # deepinv's physics add noise when they are called. `A` is their operator alone.
        self._function = getattr(source, "A", source)
        if not callable(self._function):
            raise InputError("`operator` must be a function from a batch of images to their measurements.")
        self._is_physics = hasattr(source, "A_dagger") or hasattr(source, "A_adjoint")
        held = chain(source.buffers(), source.parameters()) if isinstance(source, nn.Module) else ()
        # A lone number may stay on the CPU beside tensors of any device.
        self._device = next((tensor for tensor in held if tensor.ndim), measured).device
        self.measured = self._converted(measured.detach()).cpu()
        self.declared_noise = getattr(getattr(source, "noise_model", None), "sigma", 0)
        """The deviation in a physics' Gaussian noise model: one number, or one for each image."""

    def __call__(self, images: Tensor) -> Tensor:
        given = (images + 1) / 2 if self._is_physics else images
        return self._converted(self._function(given.to(self._device))).to(images.device)

    def in_rows(self, images: Tensor, rows: Sequence[int]) -> Tensor:
        """The measurements of images that each take that row of a whole batch, as a mask for each needs."""
        # Several results of one input share its row, so they take turns.
        turns = [rows[:place].count(row) for place, row in enumerate(rows)]
        batches = images.new_zeros(max(turns) + 1, len(self.measured), *images.shape[1:])
        batches[turns, rows] = images
        return torch.stack(list(map(self, batches)))[turns, rows]

    def _converted(self, values: Any) -> Tensor:
        """Measurements as real floats, in units where the range from black to white is 2."""
        if not isinstance(values, Tensor):
            raise InputError(f"`operator` must return a tensor, not {type(values).__name__}.")
        real = (torch.view_as_real(values) if values.is_complex() else values).float()
        return 2 * real if self._is_physics else real
