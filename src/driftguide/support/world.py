"""The processes that share one job. Without `torchrun` there is one, and every call here is trivial."""

import atexit
import gc
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from driftguide.support.errors import DriftguideError, InputError

T = TypeVar("T")


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def _leave() -> None:
    # A group that garbage still refers to keeps its threads, which can abort Python as it exits.
    gc.unfreeze()
    gc.collect()
    dist.destroy_process_group()


@dataclass(frozen=True)
class World:
    """This process's `rank` among the `size` processes of a job."""

    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "World":
        """Join the process group that `torchrun` describes in the environment, if there is one."""
        if process_count() == 1:
            return cls()
        if device.type == "mps":
            raise InputError(
                "Processes cannot share work on MPS. Run without torchrun, or give `device` cpu."
            )
        if not dist.is_available():
            raise InputError("This build of torch has no torch.distributed. Run without torchrun.")
        if not dist.is_initialized():
            if device.type == "cuda":
                torch.cuda.set_device(device)
            # Windows has no NCCL. Gloo takes CUDA tensors too.
            has_nccl = device.type == "cuda" and dist.is_nccl_available()
            dist.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
            atexit.register(_leave)
        return cls(dist.get_rank(), dist.get_world_size())

    @property
    def leads(self) -> bool:
        """Whether this is the first process. It alone writes files, so machines need no shared disk."""
        return self.rank == 0

    def share(self, items: range) -> range:
        """This process's part of `items`."""
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]

    def sum(self, values: list[float]) -> list[float]:
        if self.size == 1:
            return values
        total = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(total)
        return total.tolist()

    def gather(self, value: T) -> list[T]:
        """Every process's value, in the order of ranks."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def on_leader(self, action: Callable[[], T]) -> T:
        """Run `action` on the leader. All processes get its result or its error, so that none hangs."""
        if self.size == 1:
            return action()
        outcome: list[Any] = [None, None]
        if self.leads:
            try:
                outcome[0] = action()
            except DriftguideError as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]
