"""Ctrl-C, SIGTERM and a closed terminal, handled so that files are finished first."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from driftguide.support.errors import StoppedError

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")  # No system has them all.
_STOPPING = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


@contextmanager
def noted() -> Iterator[list[int]]:
    """Yield the list of the signals that have come. They have no other effect."""
    received: list[int] = []
    with _handled(received.append, lambda _: True):
        yield received


@contextmanager
def deferred() -> Iterator[None]:
    """Let a signal take effect only after the block."""
    with noted() as received:
        yield
    if received:
        signal.raise_signal(received[0])


def raised() -> AbstractContextManager[None]:
    """A signal that would end the process at once raises `StoppedError`, so that clean-up code runs."""

    def stop(number: int) -> None:
        raise StoppedError("Stopped.", number)

    return _handled(stop, lambda handler: handler is signal.SIG_DFL)


@contextmanager
def _handled(action: Callable[[int], None], replaces: Callable[[object], bool]) -> Iterator[None]:
    """Within the block, call `action` for each stopping signal whose handler `replaces` accepts."""
    if threading.current_thread() is not threading.main_thread():
        yield  # Only the main thread can set handlers.
        return
    with ExitStack() as stack:
        for number in _STOPPING:
            handler = signal.getsignal(number)
            under_nohup = number.name == "SIGHUP" and handler is signal.SIG_IGN
            if replaces(handler) and not under_nohup:
                earlier = signal.signal(number, lambda received, _: action(received))
                stack.callback(signal.signal, number, earlier)
        yield
