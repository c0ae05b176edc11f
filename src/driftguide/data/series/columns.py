"""Which columns of a table are the steps of its series: the declared ones, or the only ones that fit."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import filterfalse, pairwise, starmap, takewhile

from driftguide.data.files.numbers import as_number, evident_mark
from driftguide.data.files.tables import MISSING, Column, counts_up, whole_number
from driftguide.data.labels.classes import LABEL_WORDS, words
from driftguide.data.labels.columns import is_label_heading
from driftguide.data.read_options import ReadOptions
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing

Channels = list[list[Column]]
"""For each channel, its columns in the order of time."""

AS_WINDOWS = "For a recording, whose time runs down the rows, train with its `time_column` or a `window`."
_CALENDAR = re.compile(
    r"(?<![a-z])(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?)(?![a-z])"
)
_LAST_NUMBER = re.compile(r"[-+_. ]*\d([-_.,:/ ]*(\d|q\d|[ap]m\b))*(?!.*\d)")
_DATE = re.compile(r"\d+([-/.])\d+\1\d+.*|\d{4}([-/]\d\d?| ?q\d)|\d\d?:\d\d.*")
_TIME_WORDS = {
    *("t", "time", "timestamp", "date", "datetime", "step", "timestep", "lag", "frame", "cycle", "epoch"),
    *(
        "ms",
        "sec",
        "second",
        "seconds",
        "minute",
        "h",
        "hh",
        "hr",
        "hour",
        "d",
        "day",
        "week",
        "month",
        "year",
    ),
}
_CHANNEL_WORDS = {"sensor", "channel", "ch", "axis", "lead", "electrode"}
_MAX_CLASSES = 100
_MAX_LEADING = 3


def is_archive_file(name: str) -> bool:
    """Whether a file is named like those of the UCR archive, and so holds signals without being told."""
    return name.lower().endswith((".ts", ".arff", "_train.tsv", "_test.tsv"))


def find_steps(title: str, columns: Sequence[Column], options: ReadOptions) -> Channels:
    if options.series_columns:
        return _declared_steps(title, columns, options.series_columns)
    asked = set(map(fold, options.columns))
    free = [column for column in columns if (fold(column.heading) or str(column.number)) not in asked]
    if any(column.heading for column in columns):
        return _steps_by_heading(title, free)
    filled = [at for at, column in enumerate(free) if not is_padding(column)]
    free = free[filled[0] : filled[-1] + 1] if filled else []
    if is_archive_file(title) or not free:
        return [free if any(map(str.isdecimal, asked)) else free[1:]]
    return _steps_by_position(title, free)


def is_padding(column: Column) -> bool:
    return not (column.heading or any(column.cells))


def _declared_steps(title: str, columns: Sequence[Column], ranges: Sequence[str]) -> Channels:
    """A channel for each range FIRST:LAST, whose ends are headings or else numbers from 1."""
    places = {str(column.number): column.number for column in columns}
    headed = {fold(column.heading): column.number for column in columns if column.heading}
    channels = []
    for text in map(fold, ranges):
        # A heading such as 00:30 has a colon of its own.
        cuts = [(text[: colon.start()], text[colon.end() :]) for colon in re.finditer(":", text)]
        ends = [(by[a], by[b]) for by in (headed, places) for a, b in cuts if a in by and b in by]
        if not ends or ends[0][0] >= ends[0][1]:
            raise InputError(
                f"{title} has no columns '{text}'. Give `series_columns` the first and the last by their "
                f"headings or numbers, as in {span(columns)}."
            )
        channels.append(list(columns[ends[0][0] - 1 : ends[0][1]]))
    if len(set(map(len, channels))) > 1:
        raise InputError("Each range of `series_columns` is a channel, so give them all the same length.")
    return channels


def numbered_runs(columns: Sequence[Column]) -> Channels:
    """The runs of columns that are numbered alike, such as x1, x2 … and y1, y2 …"""
    runs: dict[str, list[Column]] = defaultdict(list)
    for column in columns:
        name = _run_name(column.heading)
        # The plain t of t-2, t-1, t has no number.
        if (name != fold(column.heading) or name in runs) and not _is_text(column):
            runs[name].append(column)
    return [_in_order(run) for name, run in runs.items() if len(run) > 1 and name not in _CHANNEL_WORDS]


def _steps_by_heading(title: str, columns: Sequence[Column]) -> Channels:
    """Each numbered run as a channel."""
    columns = [column for column in columns if column.heading and not names_labels(column.heading)]
    channels = numbered_runs(columns)
    if not channels:
        raise _may_be_a_recording(title, columns, "its headings do not number steps, as t1, t2 … would")
    if len(set(map(len, channels))) > 1:
        raise InputError(
            f"{title} has numbered runs of unequal lengths: {listing(list(map(span, channels)), 5)}. Give "
            f"`series_columns` {span([*channels[0], *channels[-1]])} to join them, or only one of them."
        )
    if not _names_a_time(channels[0][0].heading):
        _refuse_time_down_the_rows(title, columns, channels[0])
    return channels


def _steps_by_position(title: str, columns: Sequence[Column]) -> Channels:
    """The columns of a table without a header, less those at its ends that hold names, classes or ids."""
    middle = columns[len(columns) // 2]

    def stands_apart(column: Column, inner: Column) -> bool:
        return _is_text(column) or _is_unlike(column, middle, inner)

    pairs = pairwise(columns[: _MAX_LEADING + 1])
    leading = len(list(takewhile(bool, starmap(stands_apart, pairs))))
    trailing = len(columns) > 1 and stands_apart(columns[-1], columns[-2])
    steps = list(columns[leading : len(columns) - trailing])
    if steps:
        _refuse_time_down_the_rows(title, columns[:leading], steps)
    return [steps]


def span(columns: Sequence[Column]) -> str:
    """The columns as a value of `series_columns`."""
    first, last = columns[0], columns[-1]
    return (
        f"{first.heading}:{last.heading}"
        if first.heading and last.heading
        else f"{first.number}:{last.number}"
    )


def names_labels(heading: str) -> bool:
    return fold(heading) in LABEL_WORDS or is_label_heading(heading)


def holds_classes(column: Column) -> bool:
    distinct = set(column.cells) - {""}
    few = 1 < len(distinct) <= min(_MAX_CLASSES, len(column.cells) / 2)
    return few and (all(map(_is_whole, distinct)) or _is_text(column))


def _run_name(heading: str) -> str:
    """A heading without its last number, date or time of day."""
    return _LAST_NUMBER.sub("", _CALENDAR.sub("0", fold(heading)), count=1)


def _in_order(run: list[Column]) -> list[Column]:
    """The columns as they stand, unless their headings were sorted as text: t1, t10, t2."""
    headings = [column.heading for column in run]
    if headings == sorted(headings) and all(re.fullmatch(r"\D*\d+", heading) for heading in headings):
        return sorted(run, key=lambda column: len(column.heading))
    return run


def _names_a_time(heading: str) -> bool:
    return not _TIME_WORDS.isdisjoint(words(heading)) or _is_date(heading)


def _is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(fold(text)) or _CALENDAR.search(fold(text))) and as_number(text) is None


def _refuse_time_down_the_rows(title: str, columns: Sequence[Column], steps: Sequence[Column]) -> None:
    taken = {step.number for step in steps}
    if clocks := [column for column in columns if column.number not in taken and _is_clock(column)]:
        raise _may_be_a_recording(title, steps, f"time runs down its column {clocks[0]}")


def _is_clock(column: Column) -> bool:
    """Whether a column's times move on from row to row, as in a recording or a long table of several."""
    pairs = list(pairwise(column.cells))
    if _is_date(column.cells[0]):
        later = sum(before != after for before, after in pairs)
    elif _names_a_time(column.heading):
        later = sum((as_number(before) or 0) < (as_number(after) or 0) for before, after in pairs)
    else:
        return False
    # In a long table that is sorted by time, the rows of one time follow each other.
    return later > 0 and later >= 0.75 * sum(before != after for before, after in pairs)


def _may_be_a_recording(title: str, columns: Sequence[Column], cause: str) -> InputError:
    numeric = list(takewhile(lambda column: not _is_clock(column), reversed(columns)))[::-1]
    numeric = list(filterfalse(_is_text, numeric))
    example = span(numeric) if len(numeric) > 1 else "FIRST:LAST"
    return InputError(
        f"{title} looks like a recording: {cause}. {AS_WINDOWS} If each row is a series of its own, give "
        f"its steps, as in `series_columns` {example}."
    )


def _is_text(column: Column) -> bool:
    filled = [cell for cell in column.cells if cell.lower() not in MISSING]
    return bool(filled) and all(as_number(cell) is None for cell in filled)


def _is_whole(cell: str) -> bool:
    return whole_number(cell).lstrip("-").isdecimal()


def _numbers(column: Column, decimal: str | None) -> list[float]:
    return [number for cell in column.cells if (number := as_number(cell, decimal)) is not None]


def _is_unlike(column: Column, step: Column, neighbour: Column) -> bool:
    """Whether a column holds classes or ids, and so whole numbers that cannot be values like a `step`'s."""
    decimal = evident_mark(step.cells)
    numbers, values = _numbers(column, decimal), _numbers(step, decimal)
    if not (numbers and values and all(map(float.is_integer, numbers))):
        return False
    # In a table of counts, whole numbers at one end are no sign of a label.
    if holds_classes(column) and not holds_classes(step):
        return True
    chance = max(0.1, sum(map(float.is_integer, values)) / len(values)) ** len(numbers)
    is_index = len(numbers) > 2 and counts_up([number - numbers[0] for number in numbers])
    highest = max(map(abs, values + _numbers(neighbour, decimal)))
    is_far = len(numbers) > 1 and min(numbers) > max(999, 10 * highest)
    return is_index or is_far or (chance < 0.001 and len(set(numbers)) > 1)
