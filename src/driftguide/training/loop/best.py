"""The weights of a run that did best on held-out data."""

import copy
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from driftguide.support.tensors import Tensors, prefixed, under


@dataclass(frozen=True)
class Measured:
    """A network's weights at one step, with the loss of each held-out image."""

    network: nn.Module
    step: int
    losses: Tensor

    @classmethod
    def restored(cls, tensors: Tensors, like: nn.Module) -> Self:
        network = copy.deepcopy(like)
        network.load_state_dict(under("network", tensors))
        return cls(network, int(tensors["step"]), tensors["losses"].clone())

    def state(self) -> Tensors:
        numbers = {"step": torch.tensor(self.step), "losses": self.losses}
        return prefixed("network", self.network.state_dict()) | numbers

    def clearly_beats(self, other: Self) -> bool:
        """Whether its loss is lower by more than the standard error. One mislabelled image cannot do that."""
        gains = other.losses - self.losses
        return len(gains) > 1 and bool(gains.mean() > gains.std() / len(gains) ** 0.5)
