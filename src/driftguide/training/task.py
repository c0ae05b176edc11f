"""What the training loop needs to know about a thing to learn."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from torch import Tensor, nn

from driftguide.support.tensors import Tensors

Batch = TypeVar("Batch")


class Task(ABC, Generic[Batch]):
    activations: int
    """The size of one example's first feature map, from which the micro-batch is chosen."""

    @abstractmethod
    def batch(self, positions: range) -> Batch:
        """The examples at those places in the run, on the CPU."""

    @abstractmethod
    def losses(self, network: nn.Module, batch: Batch) -> Tensor:
        """One loss for each example."""

    def prepare(self, step: int) -> None:
        """Called in every process before the batches of a step, counted from 0, are asked for."""

    def state(self) -> Tensors:
        """What a checkpoint must hold for this task."""
        return {}

    def restore(self, tensors: Tensors) -> None:
        """The inverse of `state`."""
