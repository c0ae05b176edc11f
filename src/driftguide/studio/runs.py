"""How both tabs run, report, replace and cancel.

Gradio's events can overtake each other. So no event draws on the page: each only changes a `Screen` on
the server, unless a later one already has, and a single stream copies that screen to the page.
"""

import asyncio
import time
import traceback
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import gradio as gr

import driftguide
from driftguide.studio.notices import collecting, in_page_words
from driftguide.studio.view import Panel, View

_MAX_RUNS_AT_ONCE = 2
_MAX_PAGES = 64
_SECONDS_BETWEEN_FRAMES = 0.1
_NUMBERED = "[window.events = (window.events ?? 0) + 1, ...values]"
_NUMBER_A_CHANGE = f"(_, ...values) => {_NUMBERED}"
# Gradio tells of a change up to a frame late. One made just before a click must not count as after it.
_NUMBER_A_CLICK = f"(_, ...values) => new Promise(requestAnimationFrame).then(() => {_NUMBERED})"


@dataclass(eq=False)
class Turn:
    """The view of one event. A run writes only to its own turn, so it cannot touch a later one's."""

    view: View
    running: bool = False
    notices: list[str] = field(default_factory=list)
    began: float = field(default_factory=time.monotonic)

    def report(self, view: View) -> None:
        """Show a view of the run. This raises once the run has been cancelled or replaced."""
        if not self.running:
            raise CancelledError
        self.view = view

    def progress(self, step: int, steps: int) -> None:
        self.report(replace(self.view, status=f"Step {step:,} of {steps:,}"))

    def draw(self, panels: Sequence[Panel]) -> None:
        self.report(replace(self.view, panels=panels))

    def run(self, work: Callable[..., View], values: Sequence[Any]) -> None:
        with suppress(CancelledError):
            self.report(View("Setting up."))
            self.report(_outcome(self.notices, work, self, *values))
        self.running = False

    def shown(self, labels: Mapping[str, str]) -> View:
        """The view as the page has it: in the page's words, with the notices and a run's clock."""
        view = self.view
        return replace(
            view,
            status=in_page_words(labels, view.status) if view.failed else view.status,
            notices=[in_page_words(labels, notice) for notice in self.notices],
            seconds=int(time.monotonic() - self.began) if self.running else 0,
        )


class Screen:
    """One tab of one open page."""

    def __init__(self) -> None:
        self.turn = Turn(View(""))
        self._latest_event = 0

    def show(self, event: int, turn: Turn) -> None:
        if event < self._latest_event:
            turn.running = False
            return
        self._latest_event = event
        self.stop()
        self.turn = turn

    def stop(self) -> None:
        self.turn.running = False


class Runner:
    def __init__(self) -> None:
        self._workers = ThreadPoolExecutor(_MAX_RUNS_AT_ONCE)
        self._unfinished: set[Turn] = set()

    def add_controls(
        self,
        verb: str,
        labels: Mapping[str, str],
        work: Callable[..., View],
        inputs: Sequence[Any],
        hint: Callable[..., View],
        hint_inputs: Sequence[Any],
    ) -> None:
        """Add a button that runs `work(turn, *inputs)`, a Cancel, and the place for what they show.

        A change of any input stops the run, and `hint(*hint_inputs)` takes its result's place.
        `labels` are the tab's names for the options that a message may name.
        """
        with gr.Row():
            start_button = gr.Button(verb, variant="primary", min_width=120)
            cancel_button = gr.Button("Cancel", min_width=120)
        first = hint(*(component.value for component in hint_inputs))
        shown = gr.HTML(first.html(), js_on_load=None, elem_id=verb.lower())
        event_number = gr.Number(0, visible=False)
        # With a gr.State, each open page would hold one of the six connections that a browser allows.
        handled = gr.Number(0, visible="hidden")

        @lru_cache(_MAX_PAGES)
        def screen_of(session: str | None) -> Screen:
            return Screen()

        # These are async so that they take turns on one thread, and need no lock.
        async def start(request: gr.Request, event: int, *values: Any) -> int:
            turn = Turn(View("Waiting for another run to finish."), running=True)
            screen_of(request.session_hash).show(event, turn)
            self._unfinished.add(turn)
            run = self._workers.submit(turn.run, work, values)
            run.add_done_callback(lambda _: self._unfinished.remove(turn))
            return event

        async def cancel(request: gr.Request, event: int) -> int:
            if screen_of(request.session_hash).turn.running:
                screen_of(request.session_hash).show(event, Turn(View("Cancelled.")))
            return event

        async def reset(request: gr.Request, event: int, *values: Any) -> int:
            notices: list[str] = []
            view = await asyncio.to_thread(_outcome, notices, hint, *values)
            screen_of(request.session_hash).show(event, Turn(view, notices=notices))
            return event

        async def follow(request: gr.Request) -> AsyncIterator[str]:
            screen = screen_of(request.session_hash)
            drawn = None
            try:
                while screen.turn.running or screen.turn.shown(labels) != drawn:
                    if (view := screen.turn.shown(labels)) != drawn:
                        drawn = view
                        yield await asyncio.to_thread(view.html)
                    await asyncio.sleep(_SECONDS_BETWEEN_FRAMES)
            finally:
                screen.stop()  # If it still runs, the page has closed.

        listeners: list[tuple[Any, str, Callable[..., Any], Sequence[Any]]] = [
            (start_button.click, _NUMBER_A_CLICK, start, inputs),
            (cancel_button.click, _NUMBER_A_CLICK, cancel, []),
            ([component.change for component in inputs], _NUMBER_A_CHANGE, reset, hint_inputs),
        ]
        for triggers, numbering, handler, read in listeners:
            gr.on(
                triggers,
                handler,
                [event_number, *read],
                handled,
                js=numbering,
                trigger_mode="multiple",
                show_progress="hidden",
            )
        handled.change(follow, None, shown, trigger_mode="always_last", show_progress="hidden")

    def close(self) -> None:
        for turn in self._unfinished.copy():
            turn.running = False
        self._workers.shutdown()


def _outcome(notices: list[str], make_view: Callable[..., View], *arguments: Any) -> View:
    """The view that `make_view` gives, or one that shows its error. What it logs is added to `notices`."""
    try:
        with collecting(notices):
            return make_view(*arguments)
    except CancelledError:
        raise
    except driftguide.DriftguideError as error:
        return View(str(error), failed=True)
    except Exception:
        traceback.print_exc()
        return View("That failed. The studio's terminal says why.", failed=True)
