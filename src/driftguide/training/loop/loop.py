"""The training loop: saving, measuring, resuming and stopping."""

import signal
import time
from collections.abc import Callable
from contextlib import ExitStack

import torch

from driftguide.support import signals
from driftguide.support.console import log, progress_bar
from driftguide.support.errors import DivergedError, InputError, StoppedError
from driftguide.training.inputs.held_out import has_turned
from driftguide.training.loop.budget import Budget, Forecast
from driftguide.training.loop.learner import Learner
from driftguide.training.loop.log import TrainingLog, read_log
from driftguide.training.loop.run_folder import RunFolder

_SECONDS_BETWEEN_REPORTS = 300
_SEEN_FOR_EACH_MEASURED = 20


class Loop:
    """`publish` writes the averaged weights as a model. `report` looks at them, and changes nothing."""

    def __init__(
        self,
        learner: Learner,
        folder: RunFolder,
        budget: Budget,
        publish: Callable[[], None],
        report: Callable[[], None],
    ) -> None:
        self.learner = learner
        self.folder = folder
        self.budget = budget
        self.publish = publish
        self.report = report
        self.world = learner.world
        self.saved_step = 0
        self.training_log: TrainingLog | None = None
        self._measured: dict[str, float] = {}
        self._measured_at = 0
        self.stopped_early = False
        self._forecast = Forecast(budget, learner.recipe.batch_size)

    def run(self) -> None:
        """Train to the end of the budget, from the checkpoint if there is one."""
        if checkpoint := self.folder.read_checkpoint():
            self.learner.restore(checkpoint)
            self.saved_step = self.learner.progress.step
            spent = self.budget.share_done(self.learner.progress) >= 1
            advice = "; the budget is spent, so raise `steps` or `minutes` to go on" if spent else ""
            log.info(f"Resumed at step {self.saved_step:,}{advice}.")
        del checkpoint
        try:
            with ExitStack() as stack:
                self.world.on_leader(lambda: self._open_log(stack))
                self._train(stack.enter_context(signals.noted()))
            self.world.on_leader(self.publish)
            self.world.on_leader(self.report)
        except DivergedError as error:
            remedy = "Train into another `out` with a lower `learning_rate`."
            raise DivergedError(f"{error} {self._what_is_kept()} {remedy}") from error
        except InputError as error:
            raise InputError(f"{error} {self._what_is_kept()}") from error

    def _train(self, received: list[int]) -> None:
        asked = self.budget.asked
        progress = self.learner.progress
        origin = time.monotonic() - progress.seconds
        saved_at = reported_at = progress.seconds
        self.stopped_early = self.world.on_leader(self._memorises)
        done = 1 if self.stopped_early else self.budget.share_done(progress)
        with progress_bar("Training", 1 - done) as advance:
            while done < 1:
                values = self.learner.step()
                # All processes go by the leader's clock, and stop if any of them was signalled.
                elapsed = time.monotonic() - origin if self.world.leads else 0.0
                progress.seconds, signalled = self.world.sum([elapsed, len(received)])
                before = done
                done = self.budget.share_done(progress)
                self._record(values, is_last=done >= 1)
                if self.learner.recipe.stops_early and done < 1:
                    just_measured = self._measured_at == progress.step
                    self.stopped_early = self.world.on_leader(self._memorises if just_measured else bool)
                    done = 1 if self.stopped_early else done
                advance(done - before, f"step {progress.step:,}  {self._losses()}")
                if self.training_log and done < 1:
                    self._forecast.add(progress)

                save_is_due = progress.seconds - saved_at >= asked["save_seconds"]
                if (
                    signalled
                    or done >= 1
                    or save_is_due
                    or _is_multiple(progress.step, asked.get("save_every"))
                ):
                    self.world.on_leader(self._save)
                    self.saved_step = progress.step
                    saved_at = progress.seconds
                if signalled:
                    message = f"Stopped. {self._what_is_kept()} The same command resumes it."
                    raise StoppedError(message, received[0] if received else signal.SIGTERM)
                if save_is_due and done < 1:
                    left = progress.seconds * (1 / done - 1) / 60
                    log.info(f"Step {progress.step:,}: {self._losses()}, saved, {left:.1f} minutes left.")
                if "preview_every" in asked:
                    report_is_due = _is_multiple(progress.step, asked["preview_every"])
                else:
                    report_is_due = progress.seconds - reported_at >= _SECONDS_BETWEEN_REPORTS
                if done < 1 and report_is_due:
                    self.world.on_leader(self.report)
                    reported_at = progress.seconds

    def _record(self, values: dict[str, float], *, is_last: bool) -> None:
        """Measurements thin out as the run grows, and never take more than a few hundredths of it."""
        if not self.training_log:
            return
        learner = self.learner
        step = learner.progress.step
        cheap = _SEEN_FOR_EACH_MEASURED * learner.task.held_out_count / learner.recipe.batch_size
        measured = {}
        if is_last or step - self._measured_at >= max(cheap, step / 8):
            measured = self._measured = learner.held_out_losses()
            self._measured_at = step
        self.training_log.add(step, learner.progress.seconds, values, measured)

    def _memorises(self) -> bool:
        may_stop = self.learner.recipe.stops_early and not self.budget.steps
        return may_stop and has_turned(read_log(self.folder.path))

    def _losses(self) -> str:
        held_out = f", held out {self._measured['held_out_loss']:.4f}" if self._measured else ""
        return f"loss {self.learner.progress.loss:.4f}{held_out}"

    def _open_log(self, stack: ExitStack) -> None:
        self.training_log = TrainingLog(self.folder.path, self.saved_step)
        stack.callback(self.training_log.close)

    def _save(self) -> None:
        if not all(torch.isfinite(weight).all() for weight in self.learner.network.parameters()):
            raise DivergedError(f"The weights stopped being finite at step {self.learner.progress.step:,}.")
        if self.training_log:
            self.training_log.flush()
        self.folder.write_checkpoint(self.learner.state())
        self.saved_step = self.learner.progress.step
        self.publish()

    def _what_is_kept(self) -> str:
        if not self.saved_step:
            return "No checkpoint had been saved yet."
        return f"The checkpoint of step {self.saved_step:,} is safe in {self.folder.out}."


def _is_multiple(step: int, period: int | None) -> bool:
    return bool(period and step % period == 0)
