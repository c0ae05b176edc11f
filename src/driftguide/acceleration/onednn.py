"""Every call into torch's private oneDNN operators. Any release may change them, so they are tried first."""

import platform
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, partial
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.support.console import log
from driftguide.support.errors import first_line

Geometry = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...], int]
"""Padding, stride, dilation and groups."""
_NO_ACTIVATION = ("none", (), "")


def on_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()


def takes_bfloat16() -> bool:
    """Whether oneDNN runs bfloat16 here, natively or by emulation."""
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


class _PackedWeights:
    """A convolution's weights, in the layout that oneDNN wants for each input.

    That depends on the input's shape and on the threads. Given another layout, oneDNN converts it in every
    call, which can take fifty times as long as the convolution.
    """

    MAX_LAYOUTS = 2
    _wanted: ClassVar[dict[Hashable, bytes]] = {}
    """The layout for each case that has been met. Layers that are alike share their entries."""

    def __init__(self, pack: Callable[[Sequence[int]], Tensor], kind: Hashable) -> None:
        self._pack = pack
        self._kind = kind
        self._by_layout: dict[bytes | None, Tensor] = {}

    def for_input(self, x: Tensor) -> Tensor:
        case = self._kind, x.shape, x.dtype, torch.get_num_threads()
        packed = self._by_layout.get(self._wanted.get(case))
        if packed is None:
            packed = self._pack(x.shape)
            layout = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self._wanted[case] = layout
            kept = list((self._by_layout | {layout: packed}).items())
            self._by_layout = dict(kept[-self.MAX_LAYOUTS :])
        return packed


class Convolution:
    """A convolution of floats. `weight` gives a tensor of that `shape`, whenever a new layout is needed."""

    def __init__(
        self,
        weight: Callable[[], Tensor],
        shape: Sequence[int],
        geometry: Geometry,
        bias: Tensor | None = None,
    ) -> None:
        self._weights = _PackedWeights(
            lambda size: torch.ops.mkldnn._reorder_convolution_weight(weight(), *geometry, size),
            (tuple(shape), geometry),
        )
        self._arguments = (bias, *geometry, *_NO_ACTIVATION)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._convolution_pointwise.default(
            x, self._weights.for_input(x), *self._arguments
        )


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
        pack = partial(torch.ops.onednn.qconv_prepack, weight, steps, 1.0, 0, *geometry)
        self._weights = _PackedWeights(pack, weight.shape)
        zeros = torch.zeros(len(steps), dtype=torch.long)
        output = (1.0, 0, torch.float32, *_NO_ACTIVATION)
        self._arguments = (steps, zeros, None, *geometry, *output)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.ops.onednn.qconv_pointwise.default(
            x, 1.0, 0, self._weights.for_input(x), *self._arguments
        )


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
    for dtype, used in (
        (torch.float32, torch.backends.mkldnn.is_available()),
        (torch.bfloat16, takes_bfloat16()),
    ):
        if used:
            convolve = Convolution(partial(weight.to, dtype), weight.shape, geometry, bias.to(dtype))
            yield convolve(x.to(dtype)), F.conv2d(x, weight, bias, 2, 1)
            packed = pack_linear(matrix.to(dtype), len(rows))
            yield linear(rows.to(dtype), packed, bias.to(dtype)), F.linear(rows, matrix, bias)
    if on_x86():
        steps = bias / 2
        yield as_bytes(torch.arange(256) + 0.5), torch.arange(256.0)
        found = Int8Convolution(weight, steps)(as_bytes(x))
        yield found, F.conv2d(x, weight, padding=1) * steps[:, None, None]
