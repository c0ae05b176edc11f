"""Telling a table of recordings from other data."""

from contextlib import suppress

from driftguide.data.files.decoding import is_image
from driftguide.data.files.tables import Column
from driftguide.data.labels.classes import words
from driftguide.data.recordings.sheets import Sheet, read_sheet
from driftguide.data.recordings.stamps import time_column
from driftguide.data.series.columns import numbered_runs
from driftguide.options import Source
from driftguide.support.errors import InputError

_PROBED_ROWS = 200
_FILE_WORDS = {"image", "img", "file", "filename", "path", "photo", "picture"}


def runs_down_the_rows(path: Source, *, signals: bool) -> bool:
    """Whether a table has a column of times. With `signals`, numbered headings outweigh that."""
    with suppress(InputError):  # The reader of other data says what is wrong.
        sheet = read_sheet(path, _PROBED_ROWS)
        columns = [
            Column(number, str(heading), list(cells))
            for number, (heading, cells) in enumerate(sheet.cells.items(), 1)
        ]
        heading = time_column(sheet)
        may_be_rows = signals and (bool(numbered_runs(columns)) or str(heading).isdecimal())
        return heading is not None and not may_be_rows and not _describes_images(sheet)
    return False


def _describes_images(sheet: Sheet) -> bool:
    is_headed = any(_FILE_WORDS & set(words(str(heading))) for heading in sheet.cells)
    return is_headed or any(map(is_image, sheet.cells.iloc[0]))
