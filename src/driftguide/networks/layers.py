"""The layers that the networks share."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.diffusion.schedule import Level, onto

AttentionKernel = Callable[[Tensor, Tensor, Tensor], Tensor]


def sinusoids(timesteps: Tensor, width: int, *, cosines_first: bool, shift: float) -> Tensor:
    """The transformer's position code, with frequencies 10000^(−i / (width/2 − shift))."""
    half = width // 2
    exponents = -math.log(10000) * torch.arange(half, dtype=torch.float32, device=timesteps.device)
    angles = timesteps.float()[:, None] * torch.exp(exponents / (half - shift))
    encoding = [angles.cos(), angles.sin()] if cosines_first else [angles.sin(), angles.cos()]
    return F.pad(torch.cat(encoding, dim=1), (0, width % 2))


def zeroed(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    """Start a layer at zero, so that the block which it ends starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def padded_to_multiple(x: Tensor, height: int, width: int) -> Tensor:
    """Add zeros at the bottom and on the right, until the sides are multiples of `height` and `width`."""
    return F.pad(x, (0, -x.shape[3] % width, 0, -x.shape[2] % height))


def convolution(inputs: int, outputs: int, *, flat: bool) -> nn.Conv2d:
    """A 3×3 convolution, or a 1×3 one if it is `flat`, as for series."""
    return nn.Conv2d(inputs, outputs, (1 if flat else 3, 3), padding=(0 if flat else 1, 1))


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    heads: int,
    kernel: AttentionKernel = F.scaled_dot_product_attention,
) -> Tensor:
    """Multi-head attention on (batch, positions, channels) tokens, with each head's channels together."""
    query, key, value = (tokens.unflatten(2, (heads, -1)).transpose(1, 2) for tokens in (query, key, value))
    return kernel(query, key, value).transpose(1, 2).flatten(2)


class GroupNorm(nn.GroupNorm):
    """A group norm that computes in float32 where bfloat16 is slower.

    On a CPU, torch's channels-last kernels are slow in 16 bits, except in a forward pass on a large map.
    """

    LARGE_MAP = 1024

    def forward(self, input: Tensor) -> Tensor:
        slow = input.requires_grad or input[0, 0].numel() < self.LARGE_MAP
        if input.dtype == torch.bfloat16 and input.is_cpu and slow:
            return super().forward(input.float()).bfloat16()
        return super().forward(input)


class NoiseEmbedding(nn.Module):
    """Embeds the signal-to-noise ratio, not the timestep, so that it means the same under any schedule."""

    WAVES = 8

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Linear(2 * self.WAVES, width)
        self.second = nn.Linear(width, width)

    def forward(self, level: Level, like: Tensor) -> Tensor:
        log_snr = onto(level.log_snr.clamp(-10, 10).float(), like.device).reshape(-1, 1)
        angles = log_snr * torch.arange(1, self.WAVES + 1, device=like.device) * (math.pi / 24)
        encoding = torch.cat([angles.cos(), angles.sin()], dim=1).to(like.dtype)
        return F.silu(self.second(F.silu(self.first(encoding))))


class ResidualBlock(nn.Module):
    """Two 3×3 convolutions, each after a norm and SiLU, with the embedding brought in between them."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        embedding: int,
        *,
        groups: int,
        eps: float = 1e-5,
        scale_shift: bool = True,
        dropout: float = 0.0,
        resample: nn.Module | None = None,
        flat: bool = False,
    ) -> None:
        super().__init__()
        self.scale_shift = scale_shift
        self.resample = resample or nn.Identity()
        self.norm1 = GroupNorm(groups, inputs, eps)
        self.conv1 = convolution(inputs, outputs, flat=flat)
        self.condition = nn.Linear(embedding, outputs * (2 if scale_shift else 1))
        self.norm2 = GroupNorm(groups, outputs, eps)
        self.dropout = nn.Dropout(dropout)
        self.conv2 = zeroed(convolution(outputs, outputs, flat=flat))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        h = self.conv1(self.resample(F.silu(self.norm1(x))))
        condition = self.condition(embedding)[:, :, None, None]
        if self.scale_shift:
            scale, shift = condition.chunk(2, dim=1)
            h = self.norm2(h) * (1 + scale) + shift
        else:
            h = self.norm2(h + condition)
        return self.shortcut(self.resample(x)) + self.conv2(self.dropout(F.silu(h)))


class Attention(nn.Module):
    """Residual self-attention between all positions of a feature map."""

    def __init__(self, width: int, heads: int, norm: nn.Module) -> None:
        super().__init__()
        self.heads = heads
        self.kernel: AttentionKernel = F.scaled_dot_product_attention
        self.norm = norm
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = zeroed(nn.Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.norm(x).flatten(2).transpose(1, 2)
        mixed = attend(self.query(tokens), self.key(tokens), self.value(tokens), self.heads, self.kernel)
        return x + self.out(mixed).transpose(1, 2).unflatten(2, x.shape[2:])


class Downsample(nn.Conv2d):
    """A 3×3 convolution of stride 2. Without `padding`, zeros go on the right and the bottom only."""

    def __init__(self, width: int, padding: int) -> None:
        super().__init__(width, width, 3, stride=2, padding=padding)

    def forward(self, input: Tensor, embedding: Tensor | None = None) -> Tensor:
        return super().forward(F.pad(input, (0, 1, 0, 1)) if self.padding == (0, 0) else input)


class Upsample(nn.Conv2d):
    """Doubling by repetition, then a 3×3 convolution.

    The pair equals one transposed 4×4 convolution whose taps are sums of neighbouring 3×3 taps, which
    takes 4/9 of the arithmetic.
    """

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=1)

    def summed_taps(self) -> Tensor:
        """The 4×4 kernel of the equivalent transposed convolution."""
        padded = F.pad(self.weight, (1, 1, 1, 1))
        rows = padded[:, :, 1:] + padded[:, :, :-1]
        return rows[..., 1:] + rows[..., :-1]

    def forward(self, input: Tensor, embedding: Tensor | None = None) -> Tensor:
        taps = self.summed_taps()
        return F.conv_transpose2d(input, taps.flip(2, 3).transpose(0, 1), self.bias, stride=2, padding=1)


def local_mean(x: Tensor, cell: int) -> Tensor:
    """A smooth mean of N×C×H×W values, over about three cells of that side."""
    cells = F.avg_pool2d(F.pad(F.avg_pool2d(x, cell, ceil_mode=True), [1] * 4, mode="replicate"), 3, 1)
    return F.interpolate(cells, scale_factor=cell, mode="bilinear")[..., : x.shape[2], : x.shape[3]]
