"""Attention with less arithmetic."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.acceleration import processor
from driftguide.networks.layers import Attention

# Unfused attention holds all its scores, which grow as the square of the positions.
_MAX_POSITIONS = 256


def fold_projections(attention: Attention) -> None:
    """Fold the keys' matrix into the queries', and the values' into the output's. It needs a single head.

    The keys' bias adds the same to all of a query's scores, which the softmax ignores.
    """
    query, key, value, out = attention.query, attention.key, attention.value, attention.out
    assert isinstance(out, nn.Linear)
    _set(query, key.weight.T @ query.weight, query.bias @ key.weight)
    _set(out, out.weight @ value.weight, out(value.bias))
    attention.set_submodule("key", nn.Identity())
    attention.set_submodule("value", nn.Identity())


def attention_in_16_bits(attention: Attention) -> None:
    attention.norm = nn.Sequential(attention.norm, _ToBFloat16())
    for layer in attention.children():
        if isinstance(layer, nn.Linear):
            _set(layer, layer.weight.bfloat16(), layer.bias.bfloat16())
    if processor.has_slow_products():
        attention.kernel = unfused_attention


def unfused_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Attention by plain products. In bfloat16, torch gives those to oneDNN, and fused attention to MKL."""
    if query.shape[-2] > _MAX_POSITIONS:
        return F.scaled_dot_product_attention(query, key, value)
    return _by_products(query, key, value)


def attention_by_heads(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """As `unfused_attention`, for many positions. It holds the scores of one head at a time."""
    heads = zip(query.unbind(1), key.unbind(1), value.unbind(1), strict=True)
    return torch.stack([_by_products(*head) for head in heads], 1)


def _by_products(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return (query @ key.mT).mul_(query.shape[-1] ** -0.5).softmax(-1) @ value


class _ToBFloat16(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.bfloat16()


def _set(layer: nn.Linear, weight: Tensor, bias: Tensor) -> None:
    layer.weight = nn.Parameter(weight.detach(), requires_grad=False)
    layer.bias = nn.Parameter(bias.detach(), requires_grad=False)
