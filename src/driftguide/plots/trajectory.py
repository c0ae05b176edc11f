"""How images come out of noise: x_t above the x_0 that the model predicts from it, step by step."""

import io
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image
from torch import Tensor

from driftguide.plots.grid import png_bytes
from driftguide.plots.sheet import sheet


class Trajectory:
    """Keeps a few steps of a few images, however long and large the run is."""

    IMAGES = 4
    STEPS = 12

    def __init__(self, steps: int, titles: Sequence[str], draw: Callable[[Tensor], Image.Image]) -> None:
        self._draw = draw
        self._kept = set(np.linspace(0, steps - 1, self.STEPS).round().astype(int).tolist())
        self._titles = titles[: self.IMAGES]
        self._columns: dict[int, tuple[str, dict[int, list[Image.Image]]]] = {}

    def add(self, number: int, timestep: int, indices: Sequence[int], x: Tensor, x0: Tensor) -> None:
        for index, noisy, predicted in zip(indices, x, x0, strict=True):
            if number in self._kept and index < self.IMAGES:
                _, pairs = self._columns.setdefault(number, (f"t = {timestep}", {}))
                pairs[index] = [self._draw(noisy), self._draw(predicted)]

    def files(self) -> dict[str, bytes]:
        headings, columns = zip(*self._columns.values(), strict=True)
        kinds = ("x_t", "predicted x0")
        rows = [
            (f"{self._titles[index]}: {kind}", [pairs[index][row] for pairs in columns])
            for index in columns[-1]
            for row, kind in enumerate(kinds)
        ]
        frames = [
            sheet([(kind, [pair[row] for pair in pairs.values()]) for row, kind in enumerate(kinds)], [title])
            for title, pairs in zip(headings, columns, strict=True)
        ]
        return {"trajectory.png": png_bytes(sheet(rows, headings)), "trajectory.gif": gif_bytes(frames, 300)}


def gif_bytes(frames: Sequence[Image.Image], milliseconds: int) -> bytes:
    """A loop that rests on its last frame."""
    buffer = io.BytesIO()
    durations = [*[milliseconds] * (len(frames) - 1), 2000]
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return buffer.getvalue()
