"""Progress bars and notices. Both go to stderr, so that stdout holds results alone."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

log = logging.getLogger("driftguide")


def is_main_process() -> bool:
    """Whether this process shows progress and results. Under `torchrun`, only the first does."""
    return os.environ.get("WORLD_SIZE", "1") == "1" or os.environ.get("RANK", "0") == "0"


@contextmanager
def muted() -> Iterator[None]:
    """Hold back notices and progress bars, in a step whose caller speaks for it."""
    was_disabled = log.disabled
    log.disabled = True
    try:
        yield
    finally:
        log.disabled = was_disabled


class Advance(Protocol):
    def __call__(self, amount: float, detail: str = "") -> None: ...


@contextmanager
def progress_bar(title: str, total: float) -> Iterator[Advance]:
    """Yield `advance(amount, detail)`. The bar is drawn in a terminal or a notebook, never in a log file."""
    # Imported here, as `--help` would wait for it.
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    with Progress(
        TextColumn(title, markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left  {task.description}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=log.disabled or not (is_main_process() and (console.is_terminal or console.is_jupyter)),
    ) as progress:
        task = progress.add_task("", total=total)
        yield lambda amount, detail="": progress.update(task, advance=amount, description=detail)
