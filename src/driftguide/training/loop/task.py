"""A task supplies the training loop with batches and their losses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from torch import Tensor, nn

from driftguide.support.tensors import Tensors

Batch = TypeVar("Batch")


class Task(ABC, Generic[Batch]):
    activations: int
    """The size of one example's first feature map, from which the micro-batch is chosen."""
    held_out_count = 0
    """How many held-out examples, and how many training examples, the `probes` measure."""
    probes: Mapping[str, Callable[[nn.Module], Tensor]] = {}
    """Each image's `held_out_loss`, and the `seen_loss` of as many training images with the same noise."""
    keeps_best = False
    """Whether the model is the weights with the lowest held-out loss, and not the last."""

    @abstractmethod
    def batch(self, positions: range) -> Batch:
        """The examples at those positions of the run, on the CPU."""

    @abstractmethod
    def losses(self, network: nn.Module, batch: Batch) -> Tensor:
        """One loss for each example."""

    def fastest(self, network: nn.Module) -> nn.Module:
        """A faster form of `network` for bfloat16, which shares its weights."""
        return network

    def prepare(self, step: int) -> None:
        """Called in every process before the batches of a step, counted from 0, are asked for."""

    def state(self) -> Tensors:
        """The tensors that a checkpoint must hold for this task."""
        return {}

    def restore(self, tensors: Tensors) -> None:
        """Take up a `state` from a checkpoint."""
