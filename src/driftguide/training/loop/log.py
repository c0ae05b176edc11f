"""The record of a run's losses: a JSONL file, and TensorBoard curves if that is installed."""

import json
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

from driftguide.support.files import write_bytes, writing_to

_STEPS_A_LINE = 10


def read_log(folder: Path) -> list[dict[str, float]]:
    """The entries of the log in a run's folder."""
    entries = []
    with suppress(FileNotFoundError), (folder / "log.jsonl").open("rb") as file:
        for line in file:
            with suppress(ValueError):  # A kill can tear the last line.
                entries.append(json.loads(line))
    return entries


class TrainingLog:
    """Writes the log. Each line holds the means over the steps since the line before."""

    def __init__(self, folder: Path, resumed_at: int) -> None:
        self._path = folder / "log.jsonl"
        self._pending: list[dict[str, float]] = []
        self._latest: dict[str, float] = {}
        # Steps after the checkpoint will be taken again.
        kept = (json.dumps(entry) + "\n" for entry in read_log(folder) if entry["step"] <= resumed_at)
        write_bytes(self._path, "".join(kept).encode())
        self._board = None
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            with writing_to(folder):
                self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=resumed_at + 1)

    def add(self, step: int, seconds: float, values: dict[str, float], measured: dict[str, float]) -> None:
        """Add a step. Its `values` are averaged, while `measured` losses are written at once."""
        self._pending.append(values)
        self._latest = {"step": step, "seconds": round(seconds, 2)}
        if measured or step < _STEPS_A_LINE or step % _STEPS_A_LINE == 0:
            self.flush(measured)

    def flush(self, measured: dict[str, float] | None = None) -> None:
        if not self._pending:
            return
        means = {name: fmean(values[name] for values in self._pending) for name in self._pending[0]}
        means |= measured or {}
        self._pending.clear()
        with writing_to(self._path):
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(self._latest | means) + "\n")
            if self._board:
                for name, value in means.items():
                    self._board.add_scalar(name, value, self._latest["step"])

    def close(self) -> None:
        if self._board:
            with suppress(OSError):
                self._board.close()
