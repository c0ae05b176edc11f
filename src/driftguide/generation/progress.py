"""The progress of one batch, for the bar and for the option `progress`."""

from collections.abc import Callable


class BatchProgress:
    """Counts a batch's steps for the user's `progress`. A step that runs in parts counts once for each."""

    def __init__(
        self,
        steps: int,
        on_progress: Callable[[int, int], None] | None,
        advance: Callable[[float], None] = lambda share: None,
    ) -> None:
        self._steps = steps
        self._on_progress = on_progress
        self._advance = advance
        self._parts = 1
        self._steps_done = 0
        self._parts_done = 0
        self._share_shown = 0.0

    def tick(self, parts: int) -> None:
        self._parts = max(self._parts, parts)
        if self._parts > 1:
            # Guidance may call the network more than once, but only the step's end completes it.
            self._parts_done = min(self._parts_done + 1, self._parts - 1)
            self._report()

    def step(self) -> None:
        self._steps_done += 1
        self._parts_done = 0
        self._report()

    def finish(self) -> None:
        self._advance(1 - self._share_shown)

    def _report(self) -> None:
        total = self._steps * self._parts
        done = min(self._steps_done * self._parts + self._parts_done, total)
        self._advance(done / total - self._share_shown)
        self._share_shown = done / total
        if self._on_progress:
            self._on_progress(done, total)
