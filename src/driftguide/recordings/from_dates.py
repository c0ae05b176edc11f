"""The date at which a user asks a result to begin."""

from datetime import date

import pandas as pd

from driftguide.data.files.numbers import as_number
from driftguide.data.recordings import dates
from driftguide.data.recordings.layout import Layout
from driftguide.support.errors import InputError


def start_time(given: str | float | date, layout: Layout) -> float:
    """The time that `from_date` means. A date in numbers alone is read in the data's own order."""
    text = str(given).strip()
    if not layout.clock.is_dated:
        if (number := as_number(text)) is None:
            raise InputError(
                f"This model's data has no dates, so `from_date` is a step's number, not '{text}'."
            )
        return number
    readings = {one.order: one for one in dates.read_dates(pd.Series([text]))} if text else {}
    reading = readings.get(layout.date_order) or next(iter(readings.values()), None)
    if reading is None or (len(readings) > 1 and layout.date_order not in readings):
        raise InputError(
            f"`from_date` cannot be '{text}'. Give the year first, as in 2024-07-01 or '2024-07-01 06:00'."
        )
    shift = (
        0 if reading.offsets is None or layout.utc_offset is None else layout.utc_offset - reading.offsets[0]
    )
    return float(reading.times[0] + shift)
