"""The results of a model of recordings, and their files."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
from PIL import Image

from driftguide import options
from driftguide.data.recordings.sheets import Sheet
from driftguide.plots.grid import png_bytes
from driftguide.recordings.frames import Rows
from driftguide.results import Manifest
from driftguide.support.files import (
    claim_numbered,
    exists,
    json_bytes,
    locked,
    report_folder,
    staged,
    user_path,
    write_bytes,
)

_OWN_FILES = ("manifest.json", "samples.csv", "forecast.csv", "quantiles.csv", "plot.png")


def check_free(out: options.Source | None, *others: str) -> None:
    """Refuse a folder that holds results, or any of the `others`, before the work is done."""
    if out is not None and exists(user_path(out)):
        report_folder(out, [*_OWN_FILES, *others])


@dataclass
class Recordings:
    manifest: Manifest
    plot: Callable[[], Image.Image]
    """Draws the result, with its dates and the names of its columns."""

    def files(self) -> dict[str, bytes]:
        """The content of each file that `save` writes, but the manifest."""
        return {"plot.png": png_bytes(self.plot())}

    def save(self, out: options.Source | None = None) -> Manifest:
        """Write all files or none, into `out` or the next free folder under samples/."""
        files = self.files()
        folder = report_folder(out, []) or claim_numbered(Path("samples"))
        with locked(folder):
            check_free(folder, *files)
            with staged(folder) as stage:
                for name, content in (files | {"manifest.json": json_bytes(self.manifest)}).items():
                    write_bytes(stage / name, content)
        return {**self.manifest, "out": str(folder), "files": list(files)}


@dataclass
class Scenarios(Recordings):
    """Synthetic recordings."""

    _samples: Rows

    @cached_property
    def samples(self) -> pd.DataFrame:
        """The data's columns, and the number of the `sample`."""
        return self._samples.frame()

    def files(self) -> dict[str, bytes]:
        return {"samples.csv": self._samples.csv()} | super().files()


@dataclass
class Forecast(Scenarios):
    """A recording's possible futures."""

    _quantiles: Rows

    @cached_property
    def forecast(self) -> pd.DataFrame:
        """The date, and each column's median, with its band as NAME_low and NAME_high."""
        return self._quantiles.frame()

    def files(self) -> dict[str, bytes]:
        return {"forecast.csv": self._quantiles.csv()} | super().files()


@dataclass
class Filled(Recordings):
    """A table whose gaps are filled."""

    _sheet: Sheet
    _quantiles: Rows

    @cached_property
    def table(self) -> pd.DataFrame:
        """The table, with the median in each gap. A data frame keeps its index and its types."""
        return self._sheet.as_frame()

    @cached_property
    def quantiles(self) -> pd.DataFrame:
        """For each step, each column's median, with its band as NAME_low and NAME_high."""
        return self._quantiles.frame()

    def files(self) -> dict[str, bytes]:
        return {
            self.manifest["file"]: self._sheet.content(),
            "quantiles.csv": self._quantiles.csv(),
        } | super().files()


def result_name(sheet: Sheet) -> str:
    return f"filled-{sheet.name}" if sheet.name.lower() in _OWN_FILES else sheet.name
