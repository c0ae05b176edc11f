"""The training loop: saving, measuring, resuming and stopping."""

import math
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch

from driftguide.plots.curves import plot_loss
from driftguide.support import signals
from driftguide.support.console import log, progress_bar
from driftguide.support.errors import DivergedError, InputError, StoppedError
from driftguide.training.loop.budget import Forecast, Timer, TrainingBudget
from driftguide.training.loop.learner import Learner
from driftguide.training.loop.log import TrainingLog, read_log
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.loop.standing import Entries, measurements

_SECONDS_BETWEEN_REPORTS = 300
_SEEN_FOR_EACH_MEASURED = 20


@dataclass
class Loop:
    learner: Learner
    folder: RunFolder
    budget: TrainingBudget
    publish: Callable[[Learner], None]
    """Writes the averaged weights as a model."""
    report: Callable[[Learner], None]
    """Draws or measures the averaged weights."""
    is_finished: Callable[[Entries], bool]
    """Whether the log's measurements show that the rest of the budget is of no use."""
    stopped_early: bool = False
    _saved_step: int = 0
    _training_log: TrainingLog | None = None
    """Only the leading process has one."""
    _measured: dict[str, float] = field(default_factory=dict)
    _has_new_losses: bool = True
    """Whether the log has held-out losses that were not yet judged."""

    def run(self) -> None:
        """Train to the end of the budget, from the checkpoint if there is one."""
        self._resume()
        world = self.folder.world
        try:
            with ExitStack() as stack:
                world.on_leader(lambda: self._open_log(stack))
                self._train(stack.enter_context(signals.noted()))
            world.on_leader(lambda: self.publish(self.learner))
            world.on_leader(self._report)
        except DivergedError as error:
            remedy = "Train into another `out` with a lower `learning_rate`."
            raise DivergedError(f"{error} {self._what_is_kept()} {remedy}") from error
        except InputError as error:
            raise InputError(f"{error} {self._what_is_kept()}") from error

    @property
    def _share_done(self) -> float:
        return 1 if self.stopped_early else self.budget.share_done(self.learner.progress)

    def _resume(self) -> None:
        if checkpoint := self.folder.read_checkpoint():
            self.learner.restore(checkpoint)
            self._saved_step = self.learner.progress.step
            advice = "; the budget is spent, so raise `steps` or `minutes` to go on"
            log.info(f"Resumed at step {self._saved_step:,}{advice if self._share_done >= 1 else ''}.")

    def _train(self, received_signals: list[int]) -> None:
        budget = self.budget
        world = self.folder.world
        progress = self.learner.progress
        origin = time.monotonic() - progress.seconds
        forecast = Forecast(budget, self.learner.recipe.batch_size)
        saves = Timer(budget.save_seconds, budget.save_every, progress.seconds)
        report_seconds = _SECONDS_BETWEEN_REPORTS if budget.preview_every is None else math.inf
        reports = Timer(report_seconds, budget.preview_every, progress.seconds)
        self._stop_if_finished()
        with progress_bar("Training", 1 - self._share_done) as advance:
            while (done_before := self._share_done) < 1:
                values = self.learner.step()
                # All processes go by the leader's clock, and stop if any of them was signalled.
                elapsed = time.monotonic() - origin if world.leads else 0.0
                progress.seconds, signalled = world.sum([elapsed, len(received_signals)])
                self._record(values)
                if self._share_done < 1:
                    self._stop_if_finished()
                advance(self._share_done - done_before, f"step {progress.step:,}  {self._losses()}")
                if signalled:
                    self._save()
                    message = f"Stopped. {self._what_is_kept()} The same command resumes it."
                    raise StoppedError(message, received_signals[0] if received_signals else signal.SIGTERM)
                if self._share_done >= 1:
                    self._save()
                    return
                if world.leads:
                    forecast.add(progress)
                if saves.is_due(progress):
                    self._save()
                    if saves.time_is_up(progress):
                        left = progress.seconds * (1 / self._share_done - 1) / 60
                        log.info(f"Step {progress.step:,}: {self._losses()}, saved, {left:.1f} minutes left.")
                    saves.restart(progress)
                if reports.is_due(progress):
                    world.on_leader(self._report)
                    reports.restart(progress)

    def _record(self, values: dict[str, float]) -> None:
        """Log a step. Held-out losses are measured ever more rarely, and take a few hundredths of a run."""
        if not self._training_log:
            return
        learner = self.learner
        step = learner.progress.step
        shortest_gap = _SEEN_FOR_EACH_MEASURED * learner.task.held_out_count / learner.recipe.batch_size
        is_due = _is_measured(step, shortest_gap)
        measured = {}
        if is_due or self._share_done >= 1:
            losses = learner.held_out_losses()
            measured = self._measured = {name: float(each.mean()) for name, each in losses.items()}
        # The last step is left out, as a run with a larger budget would not have measured it.
        if is_due:
            learner.keep_if_best()
        self._has_new_losses = bool(measured)
        self._training_log.add(step, learner.progress.seconds, values, measured)

    def _stop_if_finished(self) -> None:
        """End the run early, if its held-out losses call for that. The leading process decides."""
        if not self.budget.steps:
            self.stopped_early = self.folder.world.on_leader(
                lambda: self._has_new_losses and self.is_finished(measurements(read_log(self.folder.path)))
            )

    def _losses(self) -> str:
        held_out = f", held out {self._measured['held_out_loss']:.4f}" if self._measured else ""
        return f"loss {self.learner.progress.loss:.4f}{held_out}"

    def _open_log(self, stack: ExitStack) -> None:
        self._training_log = TrainingLog(self.folder.path, self._saved_step)
        stack.callback(self._training_log.close)

    def _report(self) -> None:
        plot_loss(self.folder.path / "loss.png", read_log(self.folder.path))
        self.report(self.learner)

    def _save(self) -> None:
        self.folder.world.on_leader(self._write_checkpoint)
        self._saved_step = self.learner.progress.step
        self.folder.world.on_leader(lambda: self.publish(self.learner))

    def _write_checkpoint(self) -> None:
        if not all(torch.isfinite(weight).all() for weight in self.learner.network.parameters()):
            raise DivergedError(f"The weights stopped being finite at step {self.learner.progress.step:,}.")
        if self._training_log:
            self._training_log.flush()
        self.folder.write_checkpoint(self.learner.state())

    def _what_is_kept(self) -> str:
        if not self._saved_step:
            return "No checkpoint had been saved yet."
        return f"The checkpoint of step {self._saved_step:,} is safe in {self.folder.out}."


def _is_measured(step: int, shortest_gap: float) -> bool:
    """Whether the step is in the series of measured ones, which is the same however often a run resumes."""
    due = 0
    while due < step:
        due += max(1, math.ceil(shortest_gap), math.ceil(due / 7))
    return due == step
