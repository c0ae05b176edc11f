"""Signs of life from inside one long step, which let a run show progress and be cancelled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[int], None] | None] = ContextVar("listener", default=None)


def tick(parts: int = 1) -> None:
    """Report that one of a step's `parts` is done. The listener may raise, to cancel the work."""
    if listener := _listener.get():
        listener(parts)


@contextmanager
def listening(listener: Callable[[int], None]) -> Iterator[None]:
    """Send this thread's ticks to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
