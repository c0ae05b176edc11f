"""Numbers as people write them, with a decimal point or comma and with marks between the thousands."""

import re
from collections.abc import Iterable, Sequence
from itertools import filterfalse

from driftguide.support.errors import InputError

_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '’\u00a0\u2009\u202f"
_NOTATIONS = {
    # India groups by twos above the first thousand, as in 1,23,456.
    mark: re.compile(
        rf"[+-]?(\d+|[1-9]\d{{0,2}}([{other}{_SPACERS}])(\d{{2,3}}\2)*\d{{3}}|(?=[{mark}]\d))"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, other in _OTHER_MARK.items()
}
_FITS_BOTH = re.compile(r"\d+|[1-9]\d{0,2}[.,]\d{3}")
_TO_PYTHON = {mark: str.maketrans(mark, ".", other + _SPACERS) for mark, other in _OTHER_MARK.items()}


def as_number(cell: str, decimal: str | None = None) -> float | None:
    """The number in a cell, or None. One such as 1,116 is read by the `decimal` mark, or else by its own."""
    readings = _readings(cell)
    own = "," if "," in cell else "."
    return readings.get(decimal or own, next(iter(readings.values()), None))


def _readings(cell: str) -> dict[str, float]:
    """The number in a cell, for each decimal mark under which it is one."""
    plain = cell.strip().replace("−", "-")
    marks = (mark for mark, notation in _NOTATIONS.items() if notation.fullmatch(plain))
    return {mark: float(plain.translate(_TO_PYTHON[mark])) for mark in marks}


def required_number(title: str, line: int, cell: str, decimal: str) -> float:
    if (number := as_number(cell, decimal)) is None:
        raise InputError(f"{title}, row {line}: '{cell[:40]}' is not a number. Correct or remove that row.")
    return number


def evident_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that is a number with only one of them, as 0.5 and 1.116,00 are."""
    for readings in map(_readings, filterfalse(_FITS_BOTH.fullmatch, cells)):
        if len(readings) == 1:
            return next(iter(readings))
    return None


def decimal_mark(
    title: str, cells: Sequence[str], separator: str = "", remedy: str = "Give `decimal` point or comma"
) -> str:
    """The one decimal mark of all the cells.

    Where there are only cells such as 1,116, the table's `separator` and the whole numbers must agree.
    """
    if mark := evident_mark(cells):
        return mark
    doubtful = next((cell for cell in cells if ("." in cell or "," in cell) and as_number(cell)), "")
    if not doubtful or (separator == "," and "." in doubtful):
        return "."
    usual = "," if separator == ";" else "."
    whole_digits = {len(cell) for cell in cells if cell.isdecimal()}
    # What writes three decimals everywhere else writes 939.000, so a bare 939 speaks for thousands.
    agrees = 3 not in whole_digits if usual in doubtful else bool(whole_digits & {1, 2, 3})
    if agrees:
        return usual
    raise InputError(
        f"In {title}, '{doubtful}' is {as_number(doubtful, '.'):g} with a decimal point, and "
        f"{as_number(doubtful, ','):g} with a decimal comma. {remedy}."
    )
