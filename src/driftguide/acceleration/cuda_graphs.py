"""Replaying a whole guided step as one CUDA graph, which saves launching its hundreds of kernels."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.schedule import Level
from driftguide.support.console import log
from driftguide.support.errors import first_line

# A graph is recorded for each level, which pays only if there are few and each comes round many times.
MAX_LEVELS = 64
_MAX_DIFFERENCE = 0.02


class _Recording(NamedTuple):
    graph: Any
    x: Tensor
    prediction: Prediction


class Graphed:
    """A denoiser for batches of one shape, which records a graph the second time that it sees a level.

    A level's coefficients are numbers on the host, which a graph fixes. So each level has its own.
    """

    def __init__(self, denoiser: Denoiser, device: torch.device) -> None:
        self._denoiser = denoiser
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)
        self._seen: set[int] = set()
        self._recordings: dict[int, _Recording] = {}
        self._failed = False

    def __call__(self, x: Tensor, level: Level) -> Prediction:
        timestep = int(level.index)
        if timestep in self._recordings:
            return _replay(self._recordings[timestep], x)
        prediction = self._denoiser(x, level)
        if timestep in self._seen and not self._failed:
            try:
                self._recordings[timestep] = self._record(x, level, prediction)
            except RuntimeError as error:
                self._failed = True
                log.warning(f"Going on without CUDA graphs ({first_line(error)}).")
                prediction = self._denoiser(x, level)  # The broken recording may have left bad features.
        self._seen.add(timestep)
        return prediction

    def _record(self, x: Tensor, level: Level, expected: Prediction) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        held = torch.zeros_like(x)
        # The outer context restores the stream even if the capture fails, which torch's own does not.
        with torch.cuda.stream(self._stream), torch.cuda.graph(graph, self._pool, self._stream):
            recording = _Recording(graph, held, self._denoiser(held, level))
        wanted = expected.guided_x0(level)
        if not (_replay(recording, x).guided_x0(level) - wanted).norm() <= _MAX_DIFFERENCE * wanted.norm():
            raise RuntimeError("a replay differs from the plain step")
        return recording


def _replay(recording: _Recording, x: Tensor) -> Prediction:
    recording.x.copy_(x)
    recording.graph.replay()
    # The graphs share their memory, so the next replay may write over these.
    copies = {
        name: part if part is None else part.clone() for name, part in vars(recording.prediction).items()
    }
    return replace(recording.prediction, **copies)  # type: ignore[arg-type]
