"""Randomness as a pure function of (seed, index, stream, counter).

An image therefore does not depend on its batch or its process, and a resumed run needs only its position.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from driftguide.support.errors import InputError


class Stream(IntEnum):
    """Independent uses of one seed. Changing a number changes every seeded result."""

    SAMPLING = 0
    TRAINING_NOISE = 1
    TRAINING_CHOICES = 2
    DATA_ORDER = 3
    HELD_OUT = 4
    TORCH = 5
    REPLAY = 6
    SUBSET = 7
    BOUND_NOISE = 8
    BOUND_TIMESTEPS = 9
    CALIBRATION = 10
    EDITING = 11
    """Editing has its own, as adding the very noise that made an image would overdo its contrast."""
    EXAMPLES = 12
    CROPS = 13


def generator(seed: int, index: int, stream: Stream, counter: int = 0) -> np.random.Generator:
    """A Philox generator, which takes all 128 bits of the key. torch's keeps 32, and would repeat itself."""
    if not 0 <= seed < 2**64:
        raise InputError(f"The seed must be a whole number from 0 to 2**64 - 1, not {seed}.")
    key = np.array([seed, index], dtype=np.uint64)
    return np.random.Generator(np.random.Philox(key=key, counter=[0, 0, counter, int(stream)]))


@dataclass(frozen=True)
class Noise:
    """Standard normal noise of one `shape` for each of the samples numbered `indices`."""

    seed: int
    indices: Sequence[int]
    shape: Sequence[int]
    stream: Stream = Stream.SAMPLING
    device: torch.device | None = None
    first_step: int = 0

    def start(self) -> Tensor:
        """The first draw, which is x_T when sampling."""
        return self._draw(0)

    def __call__(self, step: int) -> Tensor:
        """The draw for a sampler's step, counted from 0."""
        return self._draw(self.first_step + step + 1)

    def after(self, steps: int) -> "Noise":
        """The noise for a sampler that takes over once that many steps are done."""
        return replace(self, first_step=self.first_step + steps)

    def _draw(self, counter: int) -> Tensor:
        draws = np.empty((len(self.indices), *self.shape), dtype=np.float32)
        # Making a generator takes longer than drawing a small sample, so one is given each key in turn.
        rng = generator(self.seed, 0, self.stream, counter)
        state = rng.bit_generator.state
        for row, index in enumerate(self.indices):
            state["state"]["key"][1] = index
            rng.bit_generator.state = state
            draws[row] = rng.standard_normal(tuple(self.shape), dtype=np.float32)
        if self.device is not None and self.device.type == "cuda":
            # From pinned memory the copy is queued, so the next draw is made while the GPU works.
            return torch.from_numpy(draws).pin_memory().to(self.device, non_blocking=True)
        return torch.from_numpy(draws).to(self.device)
