"""Gradients through fast layers. A frozen linear layer's backward pass is one more layer of its kind."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn


class WithGradient(nn.Module):
    """Runs `fast` in the place of `layer`. Its backward pass runs `speed_up` of the transposed layer."""

    def __init__(
        self, layer: nn.Module, fast: nn.Module, speed_up: Callable[[nn.Module], nn.Module], in_16_bits: bool
    ) -> None:
        super().__init__()
        self.layer = layer
        self.fast = fast
        self._speed_up = speed_up
        self._in_16_bits = in_16_bits

    def forward(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        if not (x.requires_grad and torch.is_grad_enabled()):
            return self.fast(x)
        if type(self.layer) in (nn.Conv2d, nn.Linear):
            return _Linear.apply(x, self)
        # The few layers that resample have no transposed form here.
        with torch.autocast("cpu", torch.bfloat16, enabled=self._in_16_bits):
            return self.layer(x).to(x.dtype)

    @cached_property
    def transposed(self) -> Callable[[Tensor], Tensor]:
        """The backward pass, which is made when the first gradient is asked for."""
        return self._speed_up(_transposed(self.layer)).forward


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: WithGradient) -> Tensor:
        context.layer = layer
        # A view could not be written over by the layers that follow.
        return layer.fast(x).detach()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gradient,) = gradients
        layout = torch.channels_last if gradient.ndim == 4 else torch.contiguous_format
        return context.layer.transposed(gradient.contiguous(memory_format=layout)), None


def _transposed(layer: nn.Module) -> nn.Module:
    """The adjoint of a layer of stride 1: its kernel flipped, and its inputs and outputs exchanged."""
    assert isinstance(layer, nn.Conv2d | nn.Linear)
    weight = layer.weight.detach().transpose(0, 1)
    outputs, inputs = weight.shape[:2]
    transposed: nn.Conv2d | nn.Linear = nn.Linear(inputs, outputs, device="meta")
    if isinstance(layer, nn.Conv2d):
        transposed = nn.Conv2d(inputs, outputs, weight.shape[2], padding=weight.shape[2] // 2, device="meta")
        weight = weight.flip(2, 3)
    transposed.weight = nn.Parameter(weight.contiguous(), requires_grad=False)
    transposed.bias = nn.Parameter(weight.new_zeros(outputs), requires_grad=False)
    return transposed
