"""The errors that driftguide raises on purpose. Each message names the cause and the remedy."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

# On a CPU and on MPS, torch raises a plain RuntimeError. Mapping a file fails with the system's own words.
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|out of memory|can(no|')t allocate|not enough memory|bad_alloc|paging file is too small",
    re.IGNORECASE,
)


class DriftguideError(Exception):
    """The base class of driftguide's errors."""

    exit_code = 1


class InputError(DriftguideError, ValueError):
    """A setting, file or folder cannot be used."""

    exit_code = 2


class DivergedError(DriftguideError):
    """A loss, a gradient or a sample stopped being finite."""


class StoppedError(DriftguideError):
    """A signal asked the work to stop. What was finished is saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


def first_line(error: Exception) -> str:
    """The first line of another library's error, short enough to quote."""
    return str(error).strip().partition("\n")[0][:200]


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and then each that it was raised from. Libraries wrap the error that names the cause."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def is_out_of_memory(error: BaseException) -> bool:
    return any(_OUT_OF_MEMORY.search(f"{type(cause).__name__} {cause}") for cause in causes(error))


@contextmanager
def as_input_error(failure: str, remedy: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn another library's `errors` into the message "`failure` (its own reason). `remedy`"."""
    try:
        yield
    except errors as error:
        if isinstance(error, DriftguideError) or is_out_of_memory(error):
            raise
        raise InputError(f"{failure} ({first_line(error)}). {remedy}") from error


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Refuse a `value` of the option `name` that is not among its `choices`."""
    if value not in choices:
        raise InputError(f"`{name}` cannot be {value!r}. Choose from: {', '.join(map(str, choices))}.")


@contextmanager
def out_of_memory(what_and_remedy: str) -> Iterator[None]:
    """Turn running out of memory into an InputError."""
    try:
        yield
    except Exception as error:
        if isinstance(error, DriftguideError) or not is_out_of_memory(error):
            raise
        raise InputError(f"There is not enough memory for {what_and_remedy}.") from error
