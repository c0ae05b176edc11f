"""Copies of networks for inference, whose activations and sums write over maps that are no longer needed."""

import copy
from typing import TypeVar

import torch.nn.functional as F
from torch import Tensor, nn

from driftguide.networks.layers import ResidualBlock

N = TypeVar("N", bound=nn.Module)


def sharing_weights(network: N) -> N:
    """A copy of the network with the same weight tensors, whose layers can be swapped."""
    # A deep copy would take ten times as long.
    twin = copy.copy(network)
    vars(twin).update({name: one.copy() for name, one in vars(twin).items() if isinstance(one, dict | set)})
    for name, child in network.named_children():
        twin.add_module(name, sharing_weights(child))
    return twin


def write_in_place(network: nn.Module) -> None:
    for name, part in list(network.named_modules()):
        if isinstance(part, ResidualBlock):
            network.set_submodule(name, InPlaceBlock(part))


class InPlaceBlock(nn.Module):
    """A residual block without its dropout, which works in place."""

    def __init__(self, block: ResidualBlock) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        block = self.block
        h = block.conv1(block.resample(F.silu(block.norm1(x), inplace=True)))
        condition = block.condition(embedding)[:, :, None, None]
        if block.scale_shift:
            scale, shift = condition.chunk(2, dim=1)
            h = block.norm2(h).mul_(1 + scale).add_(shift)
        else:
            h = block.norm2(h.add_(condition))
        return block.conv2(F.silu(h, inplace=True)).add_(block.shortcut(block.resample(x)))
