"""Every call into torch's private oneDNN operators. Any release may change them, so they are tried first."""

import platform
from collections.abc import Iterator, Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.support.console import log
from driftguide.support.errors import first_line

Geometry = tuple[Sequence[int], Sequence[int], Sequence[int], int]
"""Padding, stride, dilation and groups."""
_NO_ACTIVATION = ("none", (), "")


def on_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()


def takes_bfloat16() -> bool:
    """Whether oneDNN runs bfloat16 here, natively or by emulation."""
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def pack_convolution(weight: Tensor, geometry: Geometry, usual_input: Sequence[int]) -> Tensor:
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, usual_input)


def convolve(x: Tensor, packed: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    return torch.ops.mkldnn._convolution_pointwise.default(x, packed, bias, *geometry, *_NO_ACTIVATION)


def pack_linear(weight: Tensor, usual_rows: int) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, usual_rows)


def linear(x: Tensor, packed: Tensor, bias: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, packed, bias, *_NO_ACTIVATION)


def as_bytes(values: Tensor) -> Tensor:
    """Cast floats of 0 to 255 to uint8. torch vectorises only the cast to int8, which wraps around."""
    return values.to(torch.int8).view(torch.uint8)


class Int8Convolution:
    """A convolution from bytes to float32, whose weights are `quantised` times each output's `steps`."""

    def __init__(self, quantised: Tensor, steps: Tensor) -> None:
        self.padding = quantised.shape[2] // 2
        geometry = ([1, 1], [self.padding] * 2, [1, 1], 1)
        weight = quantised.to(torch.int8).contiguous()
        packed = torch.ops.onednn.qconv_prepack(weight, steps, 1.0, 0, *geometry, None)
        zeros = torch.zeros(len(steps), dtype=torch.long)
        output = (1.0, 0, torch.float32, *_NO_ACTIVATION)
        self._arguments = (1.0, 0, packed, steps, zeros, None, *geometry, *output)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.ops.onednn.qconv_pointwise.default(x, *self._arguments)


@cache
def has_changed() -> bool:
    """Whether an operator that this machine would use is gone, or fails, or computes something else."""
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for found, expected in _trials():
                if not torch.equal(found.float(), expected):
                    raise ArithmeticError("an operator gives another result")
    except Exception as error:  # A changed private operator may raise anything.
        log.warning(
            f"The fast CPU kernels do not work with torch {torch.__version__} ({first_line(error)}). "
            "Using float32. A newer driftguide may have them."
        )
        return True
    return False


def _trials() -> Iterator[tuple[Tensor, Tensor]]:
    """Each operator's result beside torch's public one, on small whole numbers that no format rounds."""
    rng = torch.Generator().manual_seed(0)
    x = torch.randint(4, (1, 4, 5, 5), generator=rng).float().contiguous(memory_format=torch.channels_last)
    weight = torch.randint(-2, 3, (4, 4, 3, 3), generator=rng).float()
    bias = torch.arange(1.0, 5)
    rows = x[0, :, 0].T.contiguous()
    matrix = weight[..., 0, 0].contiguous()
    geometry = ((1, 1), (2, 2), (1, 1), 1)
    for dtype, used in ((torch.float32, on_x86()), (torch.bfloat16, takes_bfloat16())):
        if used:
            packed = pack_convolution(weight.to(dtype), geometry, x.shape)
            yield convolve(x.to(dtype), packed, bias.to(dtype), geometry), F.conv2d(x, weight, bias, 2, 1)
            packed = pack_linear(matrix.to(dtype), len(rows))
            yield linear(rows.to(dtype), packed, bias.to(dtype)), F.linear(rows, matrix, bias)
    if on_x86():
        steps = bias / 2
        yield as_bytes(torch.arange(256) + 0.5), torch.arange(256.0)
        found = Int8Convolution(weight, steps)(as_bytes(x))
        yield found, F.conv2d(x, weight, padding=1) * steps[:, None, None]
