"""A model of recordings, ready to sample, to fill gaps and to forecast."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, Unpack

import numpy as np
import torch

from driftguide import options
from driftguide.checkpoints.recordings import StoredRecordings
from driftguide.data.recordings.layout import Recording
from driftguide.data.recordings.profile import Scaling
from driftguide.data.recordings.sheet_files import Tabular
from driftguide.data.recordings.sheets import MAX_CELLS
from driftguide.data.recordings.table import Table, read_table
from driftguide.recordings.backtest import Backtest
from driftguide.recordings.drawing import Drawer
from driftguide.recordings.filling import filled, steps_to_fill
from driftguide.recordings.forecasts import forecast
from driftguide.recordings.from_dates import start_time
from driftguide.recordings.origins import with_futures
from driftguide.recordings.results import Filled, Forecast, Recordings, Scenarios, check_free
from driftguide.recordings.scenarios import scenarios
from driftguide.recordings.targets import Targets
from driftguide.results import Manifest
from driftguide.sampling.grids import make_grid
from driftguide.support.console import log, progress_bar
from driftguide.support.declarations import only, takes_options
from driftguide.support.errors import InputError, out_of_memory
from driftguide.support.version import __version__

_STEPS = {"fast": 4, "balanced": 8, "best": 16}
_SPAN = (40, 985)
_WINDOWS_BY_DEFAULT = 16
_FUTURES_BY_DEFAULT = 100
_FILLINGS_BY_DEFAULT = 40

# In deviations. A trend may take a sensor far, but other units take it further.
_FAR = 20
_UNUSUAL = 3.5

R = TypeVar("R", bound=Recordings)


class RecordingModel:
    """`load` gives one for a folder that was trained on a recording. A `table` is a path or a data frame."""

    def __init__(self, stored: StoredRecordings, device: torch.device, names: Manifest) -> None:
        self.stored = stored
        self.device = device
        self.names = names
        """What the user called the model."""
        self.spec = stored.spec
        self.layout = stored.spec.profile.layout
        self.window = stored.spec.network.length
        with torch.inference_mode(False):
            self.network = stored.network.to(device)

    def __repr__(self) -> str:
        return f"<driftguide model {self.names['model']}: {self.layout}>"

    @takes_options
    def sample(
        self, classes: options.Classes = None, n: options.Count = None, **asked: Unpack[options.Scenarios]
    ) -> Scenarios:
        """Generate recordings of any length. With no `from_date`, each begins at a random time."""
        targets = Targets.of(self.layout, asked.get("targets"), classes)
        from_date = asked.get("from_date")
        start = None if from_date is None else start_time(from_date, self.layout)
        length = asked.get("length") or self.window
        wants_windows = asked.keys().isdisjoint({"length", "from_date"})
        count = n or targets.turn_count * (_WINDOWS_BY_DEFAULT if wants_windows else 1)
        self._check_size(count * length, "Lower `n` or `length`")
        targets.check_order(count)
        manifest: Manifest = {
            "n": count,
            "length": length,
            "from_date": None if start is None else str(from_date),
            "target_turns": targets.described(),
        }
        return self._run(asked, count * length, lambda drawer: scenarios(drawer, start, targets, manifest))

    @takes_options
    def edit(self, table: Tabular, **asked: Unpack[options.Filling]) -> Filled:
        """Fill every empty cell and every missing row of a table, and leave the rest as it is."""
        read = self._read(table, asked)
        count = asked.get("n") or _FILLINGS_BY_DEFAULT
        self._check_size(count * self.window, "Lower `n`")
        manifest: Manifest = {"table": read.sheet.title, "n": count}
        steps = count * steps_to_fill(read, self.window)
        return self._run(asked, steps, lambda drawer: filled(drawer, read, manifest))

    @takes_options
    def forecast(
        self, table: Tabular, horizon: options.Horizon = None, **asked: Unpack[options.Forecasting]
    ) -> Forecast:
        """Continue each recording of a table. Last rows that give only some columns are a known future."""
        targets = Targets.of(self.layout, asked.get("targets"))
        if targets.ids:
            raise InputError(
                f"A forecast continues every recording of the table. Drop the target {min(targets.ids)}."
            )
        read = self._read(table, asked)
        horizon = horizon or self.window
        from_date = asked.get("from_date")
        start = None if from_date is None else start_time(from_date, read.layout)
        count = asked.get("n") or _FUTURES_BY_DEFAULT
        self._check_size(
            count * horizon * len(read.recordings), "Lower `n` or `horizon`, or give fewer recordings"
        )
        targets.check_order(count)
        futures = with_futures(read, horizon, start)
        backtest = Backtest(self.spec, read, horizon) if asked.get("backtest") else None
        forecasts = len(read.recordings) + (len(backtest.trials) if backtest else 0)
        manifest: Manifest = {
            "table": read.sheet.title,
            "n": count,
            "horizon": horizon,
            "target_turns": targets.described(),
        }

        def job(drawer: Drawer) -> Forecast:
            result = forecast(drawer, read, futures, targets, manifest)
            result.manifest.update(backtest.scores(drawer, count) if backtest else {})
            return result

        return self._run(asked, forecasts * count * (horizon + self.window // 2), job)

    def saved(self, out: options.Results, make: Callable[[], Recordings]) -> Manifest:
        """Make a result and write it. A folder that is taken is refused before the work."""
        check_free(out)
        return make().save(out)

    def _read(self, source: Tabular, asked: options.Filling) -> Table:
        table = read_table(source, only(options.RecordingReading, asked), self.layout)
        log.info(f"Found {table}")
        for recording in table.recordings:
            _check_units(table, recording, self.spec.profile.scale(recording))
        return table

    def _check_size(self, rows: int, remedy: str) -> None:
        if rows * len(self.layout.headings) > MAX_CELLS:
            raise InputError(f"The samples would be past the limit of {MAX_CELLS:,} cells. {remedy}.")

    def _run(self, asked: options.Drawing, total: int, job: Callable[[Drawer], R]) -> R:
        """Carry out a job that draws `total` steps, and complete its manifest."""
        steps = asked.get("steps") or _STEPS[asked.get("quality") or "balanced"]
        levels = make_grid(self.spec.schedule.build(), steps, "uniform", _SPAN)
        began = time.perf_counter()
        with _progress(total, asked.get("progress")) as advance, out_of_memory("these samples. Lower `n`"):
            result = job(
                Drawer(
                    self.spec.profile, self.network, levels, asked["seed"], asked.get("batch_size"), advance
                )
            )
        result.manifest = {
            "model": self.names["model"],
            "denoiser_digest": self.stored.digest,
            "noun": "recordings",
            "window": self.window,
            **result.manifest,
            "seed": asked["seed"],
            "settings": {"steps": steps},
            "device": str(self.device),
            "versions": {"driftguide": __version__, "torch": str(torch.__version__)},
            "seconds": round(time.perf_counter() - began, 3),
        }
        return result


@contextmanager
def _progress(total: int, listener: Callable[[int, int], None] | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the steps just done. The `listener` hears of hundredths."""
    done = 0

    def advance(amount: int) -> None:
        nonlocal done
        done += amount
        move_bar(amount)
        if listener:
            listener(min(100, 100 * done // total), 100)

    with progress_bar("Sampling", total) as move_bar:
        yield advance


def _check_units(table: Table, recording: Recording, scale: Scaling) -> None:
    """Refuse a sensor in other units than the model's. Its results would be wrong, and look plausible."""
    layout = table.layout
    distances = abs(scale.standardised(layout.encoded(recording.values)))
    for column, own, values in zip(layout.columns, layout.channels, recording.values.T, strict=True):
        is_given = ~np.isnan(values)
        distance = np.median(distances[is_given, own]) if is_given.any() else 0
        if column.is_flat or distance < _UNUSUAL:
            continue
        fault = (
            f"In {table.sheet.title}, {column.name} is about {np.median(values[is_given]):.4g}, but the "
            f"model knows about {scale.means[own.start]:.4g}."
        )
        if distance > _FAR:
            raise InputError(f"{fault} Give values in the units of its training data.")
        log.warning(f"{fault} If its units are others, the results are wrong.")
