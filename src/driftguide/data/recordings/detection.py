"""Telling a table of recordings from other data."""

from contextlib import suppress
from glob import escape
from pathlib import Path

import pandas as pd

from driftguide.data.files.decoding import is_image
from driftguide.data.files.tables import Column
from driftguide.data.recordings.sheet_files import read_sheet
from driftguide.data.recordings.time_columns import time_column
from driftguide.data.series.columns import numbered_runs
from driftguide.support.errors import InputError

_PROBED_ROWS = 200
_ROWS_TO_FIND_IMAGES = 3


def runs_down_the_rows(path: Path, *, signals: bool) -> bool:
    """Whether a table has a column of times. With `signals`, numbered headings outweigh that."""
    with suppress(InputError):  # The reader of other data says what is wrong.
        cells = read_sheet(path, _PROBED_ROWS).cells
        columns = [
            Column(number, str(heading), list(own)) for number, (heading, own) in enumerate(cells.items(), 1)
        ]
        heading = time_column(cells)
        may_be_rows = signals and (bool(numbered_runs(columns)) or str(heading).isdecimal())
        return heading is not None and not may_be_rows and not _names_images(cells, path.parent)
    return False


def _names_images(cells: pd.DataFrame, folder: Path) -> bool:
    """Whether some column has the names of image files, or those of images near the table."""

    def is_an_image(cell: str) -> bool:
        patterns = (f"{depth}{escape(Path(cell).name)}.*" for depth in ("", "*/", "*/*/"))
        return is_image(cell) or any(is_image(path.name) for one in patterns for path in folder.glob(one))

    distinct = (
        own
        for _, own in cells.items()
        if own.is_unique and own.all() and not own.str.contains(r"\d\.\d+$").any()
    )
    return any(all(map(is_an_image, own.iloc[:_ROWS_TO_FIND_IMAGES])) for own in distinct)
