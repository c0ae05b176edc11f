"""What the training loop needs to know about a thing to learn."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from torch import Tensor, nn

from driftguide.support.tensors import Tensors

Batch = TypeVar("Batch")


class Task(ABC, Generic[Batch]):
    activations: int
    """The size of one example's first feature map, from which the micro-batch is chosen."""
    held_out_count = 0
    """How many examples `held_out_losses` looks at on each side."""

    @abstractmethod
    def batch(self, positions: range) -> Batch:
        """The examples at those places in the run, on the CPU."""

    @abstractmethod
    def losses(self, network: nn.Module, batch: Batch) -> Tensor:
        """One loss for each example."""

    def fastest(self, network: nn.Module) -> nn.Module:
        """What runs in bfloat16 in the place of `network`, on the same weights."""
        return network

    def held_out_losses(self, network: nn.Module) -> dict[str, float]:
        """`held_out_loss`, and `seen_loss` on as many training images with the same noise."""
        return {}

    def prepare(self, step: int) -> None:
        """Called in every process before the batches of a step, counted from 0, are asked for."""

    def state(self) -> Tensors:
        """What a checkpoint must hold for this task."""
        return {}

    def restore(self, tensors: Tensors) -> None:
        """The inverse of `state`."""
