"""The errors that driftguide raises on purpose. Each message names the cause and the remedy."""


class DriftguideError(Exception):
    """The base of them all."""

    exit_code = 1


class InputError(DriftguideError, ValueError):
    """A setting, file or folder cannot be used."""

    exit_code = 2


class DivergedError(DriftguideError):
    """A loss, a gradient or a sample stopped being finite."""


class StoppedError(DriftguideError):
    """Training was asked to stop by a signal, and has saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


def first_line(error: Exception) -> str:
    """Another library's error, short enough to quote."""
    return str(error).strip().partition("\n")[0][:200]
