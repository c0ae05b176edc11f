"""The training loop: the budget, saving, resuming and stopping."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from driftguide.support.console import log, progress_bar
from driftguide.support.errors import DivergedError, InputError, StoppedError
from driftguide.support.records import Record
from driftguide.training.journal import Journal
from driftguide.training.learner import Learner, Precision, Progress
from driftguide.training.run_folder import RunFolder

_SECONDS_BETWEEN_REPORTS = 300


class RunOptions(Record):
    """What may differ between the sittings of one run."""

    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    micro_batch: PositiveInt | None = None
    precision: Precision = "auto"
    save_every: PositiveInt | None = None
    save_seconds: PositiveFloat = 60.0
    preview_every: NonNegativeInt | None = None
    """Steps between reports. None: every five minutes. 0: only at the end."""

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if (self.steps is None) == (self.minutes is None):
            raise ValueError("give either steps or minutes, not both")
        return self

    def share_done(self, progress: Progress) -> float:
        return progress.seconds / (60 * self.minutes) if self.minutes else progress.step / (self.steps or 1)


class Loop:
    """`publish` writes the averaged weights as a model. `report` looks at them, and changes nothing."""

    def __init__(
        self,
        learner: Learner,
        folder: RunFolder,
        options: RunOptions,
        publish: Callable[[], None],
        report: Callable[[], None],
    ) -> None:
        self.learner, self.folder, self.options = learner, folder, options
        self.publish, self.report = publish, report
        self.world = learner.world
        self.saved_step = 0
        self.journal: Journal | None = None

    def run(self) -> None:
        """Train to the end of the budget, from the checkpoint if there is one."""
        if checkpoint := self.folder.read_checkpoint():
            self.learner.restore(checkpoint)
            self.saved_step = self.learner.progress.step
            spent = self.options.share_done(self.learner.progress) >= 1
            advice = "; the budget is spent, so raise --steps or --minutes to go on" if spent else ""
            log.info(f"Resumed at step {self.saved_step:,}{advice}.")
        del checkpoint
        try:
            with ExitStack() as stack:
                self.world.on_leader(lambda: self._open_journal(stack))
                self._train(stack.enter_context(_caught_signals()))
            self.world.on_leader(self.publish)
            self.world.on_leader(self.report)
        except DivergedError as error:
            remedy = "Train into another --out with a lower --learning-rate."
            raise DivergedError(f"{error} {self._what_is_kept()} {remedy}") from error
        except InputError as error:
            raise InputError(f"{error} {self._what_is_kept()}") from error

    def _train(self, signals: list[int]) -> None:
        options, progress = self.options, self.learner.progress
        origin = time.monotonic() - progress.seconds
        saved_at = reported_at = progress.seconds
        done = options.share_done(progress)
        with progress_bar("Training", 1 - done) as advance:
            while done < 1:
                values = self.learner.step()
                # All processes go by the leader's clock, and stop if any of them was signalled.
                elapsed = (time.monotonic() - origin) * self.world.leads
                progress.seconds, signalled = self.world.sum([elapsed, len(signals)])
                if self.journal:
                    self.journal.add(progress.step, progress.seconds, values)
                before, done = done, options.share_done(progress)
                advance(done - before, f"step {progress.step:,}  loss {progress.loss:.4f}")

                overdue = progress.seconds - saved_at >= options.save_seconds
                if signalled or done >= 1 or overdue or _is_multiple(progress.step, options.save_every):
                    self.world.on_leader(self._save)
                    self.saved_step, saved_at = progress.step, progress.seconds
                if signalled:
                    message = f"Stopped. {self._what_is_kept()} The same command resumes it."
                    raise StoppedError(message, signals[0] if signals else signal.SIGTERM)
                if overdue and done < 1:
                    left = progress.seconds * (1 / done - 1) / 60
                    log.info(
                        f"Step {progress.step:,}: loss {progress.loss:.4f}, saved, {left:.1f} minutes left."
                    )
                overdue = (
                    options.preview_every is None
                    and progress.seconds - reported_at >= _SECONDS_BETWEEN_REPORTS
                )
                if done < 1 and (overdue or _is_multiple(progress.step, options.preview_every)):
                    self.world.on_leader(self.report)
                    reported_at = progress.seconds

    def _open_journal(self, stack: ExitStack) -> None:
        self.journal = Journal(self.folder.path, self.saved_step)
        stack.callback(self.journal.close)

    def _save(self) -> None:
        if not all(torch.isfinite(weight).all() for weight in self.learner.network.parameters()):
            raise DivergedError(f"The weights stopped being finite at step {self.learner.progress.step:,}.")
        if self.journal:
            self.journal.flush()
        self.folder.write_checkpoint(self.learner.state())
        self.saved_step = self.learner.progress.step
        self.publish()

    def _what_is_kept(self) -> str:
        if not self.saved_step:
            return "No checkpoint had been saved yet."
        return f"The checkpoint of step {self.saved_step:,} is safe in {self.folder.out}."


def _is_multiple(step: int, period: int | None) -> bool:
    return bool(period and step % period == 0)


@contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """Note Ctrl-C, SIGTERM and a closed terminal instead of dying, so that the loop can save first."""
    received: list[int] = []
    with ExitStack() as stack:
        for name in (
            ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
        ):
            number = getattr(signal, name, None)
            if number is None or (name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN):
                continue  # Windows has no SIGHUP, and under nohup it must stay ignored.
            stack.callback(signal.signal, number, signal.signal(number, lambda n, _: received.append(n)))
        yield received
