"""The denoiser of a recording's windows: a linear Gaussian model, and a network that learns what it misses.

The diffusion runs in that Gaussian's white coordinates, where a network that outputs 0 samples it exactly.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from driftguide.diffusion.conditional import ConditionalGaussian
from driftguide.diffusion.schedule import Level
from driftguide.networks.layers import NoiseEmbedding, zeroed
from driftguide.networks.regression import lag_weights, precision_of, predicted
from driftguide.support.records import Record

# The network's input has these planes of channels: the white state, its values, two more, and the hints.
_VALUES = 1
_FIRST_HINT = 4
_PLANES = 8
_RECENT_WINDOWS = 7


class WindowConfig(Record):
    channels: PositiveInt
    length: PositiveInt
    memory: PositiveInt
    """The steps before a window that the linear model reads. It is a multiple of `length`."""
    calendar_features: NonNegativeInt
    season_features: NonNegativeInt
    """How many of the first calendar features tell the season."""
    width: PositiveInt
    blocks: PositiveInt
    dropout: float = 0.0
    jitter: float = 0.0
    """The noise on the network's context in training. Without it, the network knows each day by heart."""
    exact_channels: tuple[int, ...] = ()
    """Those whose level is never jittered, as they have classes or rest at a limit."""


class Footing(IntEnum):
    """What a window's level is taken from. Each has a Gaussian of its own."""

    PAST = 0
    """The mean of the steps before it, as in a forecast."""
    PAST_AND_LEVEL = 1
    """A slow level that is given, as in a scenario."""
    LEVEL = 2
    """The same, with no steps before it."""


class Surroundings(NamedTuple):
    """All that a batch of windows depends on, apart from their own given values."""

    footing: Footing
    past: Tensor
    """The N×P×C steps before, less their base. Those before the recording began are 0."""
    base: Tensor
    """The window's N×L×C rhythm and level."""
    previous: Tensor
    """The values of the window before, or its base."""
    calendar: Tensor


class WindowGaussian(nn.Module):
    weights: Tensor
    drifts: Tensor
    """The mean of what the regression misses. It carries a trend on."""
    precisions: Tensor

    def __init__(self, config: WindowConfig) -> None:
        super().__init__()
        size = config.length * config.channels
        lags = config.memory + config.channels
        self.register_buffer("weights", torch.zeros(len(Footing), config.channels, lags, config.length))
        self.register_buffer("drifts", torch.zeros(len(Footing), config.length, config.channels))
        self.register_buffer("precisions", torch.zeros(len(Footing), size, size))

    def fit(self, around: Surroundings, windows: Tensor) -> None:
        """Fit one footing's Gaussian to windows in the order of time."""
        if around.footing != Footing.LEVEL:
            self.weights[around.footing] = lag_weights(around.past, windows - around.base)
        self.drifts[around.footing] += (windows - self._mean(around)).mean(0)
        self.precisions[around.footing] = precision_of(windows - self._mean(around))

    def given(self, values: Tensor, around: Surroundings) -> ConditionalGaussian:
        """The Gaussian of flattened windows, given those of their `values` that are not NaN."""
        precision = self.precisions[around.footing]
        return ConditionalGaussian.given(values.flatten(1), self._mean(around).flatten(1), precision)

    def _mean(self, around: Surroundings) -> Tensor:
        return (
            around.base + self.drifts[around.footing] + predicted(around.past, self.weights[around.footing])
        )


def network_inputs(gaussian: ConditionalGaussian, around: Surroundings) -> Callable[[Tensor], Tensor]:
    """The function from a noisy state to the network's input, which shows it both white and as values."""
    count, length, channels = shape = around.base.shape
    mean = gaussian.mean.view(shape)
    is_open = gaussian.is_open.view(length, channels).expand(shape)
    # The last windows show what this step is usually like, and how far it usually moves.
    moves = around.past.diff(dim=1, prepend=around.past[:, :1]).abs()
    recent, moves = (
        steps.view(count, -1, length, channels)[:, -_RECENT_WINDOWS:] for steps in (around.past, moves)
    )
    usual = around.base + recent.median(1).values
    hints = [around.previous - mean, usual - mean, mean - around.base, moves.mean(1)]
    footing = torch.eye(len(Footing), device=mean.device)[around.footing].expand(count, length, -1)
    fixed = torch.cat([is_open, *hints, around.calendar, footing], 2)

    def inputs(white: Tensor) -> Tensor:
        values = gaussian.coloured(white).view(shape)
        return torch.cat([white.view(shape), values, values - mean, fixed], 2)

    return inputs


class _Block(nn.Module):
    """An MLP-Mixer's block (Tolstikhin et al. 2021), with a convolution over neighbouring steps."""

    def __init__(self, config: WindowConfig) -> None:
        super().__init__()
        width = config.width
        self.modulation = zeroed(nn.Linear(width, 2 * width))
        self.across_time = zeroed(nn.Linear(config.length, config.length, bias=False))
        self.widen = nn.Linear(3 * width, 2 * width)
        self.narrow = zeroed(nn.Linear(width, width))
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.modulation(embedding)[:, None].chunk(2, 2)
        normed = F.layer_norm(x, x.shape[2:]) * (1 + scale) + shift
        x = x + self.across_time.weight @ normed
        padded = F.pad(normed, (0, 0, 1, 1))
        gate, value = self.widen(torch.cat([padded[:, :-2], normed, padded[:, 2:]], 2)).chunk(2, 2)
        return x + self.narrow(self.dropout(F.silu(gate) * value))


class WindowDenoiser(nn.Module):
    """(`network_inputs`, level) -> v, in the white coordinates of `gaussian`."""

    def __init__(self, config: WindowConfig) -> None:
        super().__init__()
        self.config = config
        self.gaussian = WindowGaussian(config)
        inputs = _PLANES * config.channels + config.calendar_features + len(Footing)
        self.embedding = NoiseEmbedding(config.width)
        self.stem = nn.Linear(inputs, config.width)
        self.positions = nn.Parameter(torch.zeros(config.length, config.width))
        self.blocks = nn.ModuleList(_Block(config) for _ in range(config.blocks))
        self.out = zeroed(nn.Linear(config.width, 2 * config.channels))

    def forward(self, inputs: Tensor, level: Level) -> Tensor:
        embedding = self.embedding(level, inputs)
        x = self.stem(self._jittered(inputs) if self.training else inputs) + self.positions
        for block in self.blocks:
            x = block(x, embedding)
        gain, offset = self.out(x).float().chunk(2, 2)
        return (gain * inputs[..., : self.config.channels] + offset).flatten(1)

    def _jittered(self, inputs: Tensor) -> Tensor:
        """The inputs with each channel's level and the season shifted, and with each hint scaled."""
        config = self.config
        planes, season, rest = inputs.clone().tensor_split(
            [_PLANES * config.channels, _PLANES * config.channels + config.season_features], 2
        )
        planes = planes.unflatten(2, (_PLANES, -1))
        # A scenario needs to know its level and its season. A forecast that leans on them memorises.
        jitter = config.jitter * rest[:, :1, Footing.PAST - len(Footing), None]
        shifts = jitter * torch.randn_like(planes[:, :1, _VALUES])
        shifts[..., list(config.exact_channels)] = 0
        planes[:, :, _VALUES] += shifts
        planes[:, :, _FIRST_HINT:] *= 1 + config.jitter * torch.randn_like(planes[:, :, _FIRST_HINT:])
        season += jitter * torch.randn_like(season[:, :1])
        return torch.cat([planes.flatten(2), season, rest], 2)
