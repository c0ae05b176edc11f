"""The program: its commands, and the one place where errors become messages and exit codes."""

import gc
import io
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Annotated, Any

import typer

from driftguide.cli import commands, defects, recordings, summaries
from driftguide.cli.flags import command
from driftguide.cli.help import SectionedCommand, SectionedGroup
from driftguide.cli.output import Outcome, plain
from driftguide.cli.studio import studio
from driftguide.support.console import is_main_process, log
from driftguide.support.declarations import in_terms_of, options_of
from driftguide.support.errors import DriftguideError, out_of_memory
from driftguide.support.version import __version__

# Fewer than torch's import alone makes, so that collecting is as usual before any tensor exists.
_OBJECTS_OF_IMPORTS = 200_000

Summary = Callable[[Outcome], None]


def _either(of_recordings: Summary, of_others: Summary) -> Summary:
    return lambda result: (of_recordings if "window" in result else of_others)(result)


COMMANDS: dict[str, dict[str, tuple[Callable[..., Any], Summary | None]]] = {
    "Make images and series": {
        "sample": (commands.sample, _either(recordings.samples, summaries.samples)),
        "edit": (commands.edit, _either(recordings.filled, summaries.edits)),
        "restore": (commands.restore, summaries.restorations),
        "forecast": (commands.forecast, recordings.forecast),
        "augment": (commands.augment, summaries.augmentation),
        "studio": (studio, None),
    },
    "Make models": {
        "train": (commands.train, _either(recordings.training, summaries.training)),
        "train-classifier": (commands.train_classifier, summaries.training),
        "train-locator": (commands.train_locator, defects.training),
        "distil": (commands.distil, summaries.training),
        "convert": (commands.convert, summaries.conversion),
    },
    "Understand them": {
        "locate": (commands.locate, defects.locations),
        "inspect": (commands.inspect, summaries.facts),
        "eval": (commands.evaluate, _either(recordings.evaluation, summaries.evaluation)),
        "likelihood": (commands.likelihood, summaries.bound),
        "tune": (commands.tune, summaries.sweep),
        "explain": (commands.explain, summaries.explanation),
    },
}


def make_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """The Typer application. Making flags takes time, so only the command in `arguments` gets them."""
    app = typer.Typer(
        cls=SectionedGroup,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"max_content_width": 120},
    )
    app.callback()(_start)
    for section, members in COMMANDS.items():
        for name, (call, show) in members.items():
            function = command(call, show) if name in arguments or not arguments else lambda: None
            app.command(name, cls=SectionedCommand, help=call.__doc__, rich_help_panel=section)(function)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"driftguide {__version__}")
        raise typer.Exit


def _start(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Steer diffusion models: DDPM with classifier guidance."""


@cache
def flags_by_keyword() -> dict[str, str]:
    calls = [call for members in COMMANDS.values() for call, _ in members.values()]
    declared = [one for call in calls for one in options_of(call).values() if not one.option.python_only]
    return {one.name: one.flag.partition("/")[0] for one in declared}


def _tell(message: object) -> None:
    # sys.stderr is looked up each time, as a progress bar swaps it to keep lines above itself.
    print(plain(in_terms_of(flags_by_keyword(), message)), file=sys.stderr)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A closed terminal must not end a run that is saving.
            _tell(record.getMessage())


@contextmanager
def _little_collecting() -> Iterator[None]:
    """Spare the garbage collector the objects that imports make. They would take a fifth of a short run."""

    def after_imports(phase: str, _: object) -> None:
        gc.freeze()
        gc.set_threshold(*usual)
        gc.callbacks.remove(after_imports)

    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_OF_IMPORTS)
    gc.callbacks.append(after_imports)
    try:
        yield
    finally:
        gc.freeze()  # Python's last collections would search all of torch.


def main(arguments: list[str] | None = None) -> None:
    """Run the program, or with `arguments` one command within another program."""
    with _little_collecting() if arguments is None else nullcontext():
        _run(sys.argv[1:] if arguments is None else arguments)


def _run(arguments: list[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows has a code page that lacks most characters, and class names can hold any.
        sys.stdout.reconfigure(errors="backslashreplace")
    notices = _Notices()
    log.addHandler(notices)
    log.setLevel(logging.INFO if is_main_process() else logging.ERROR)
    try:
        with out_of_memory("this job. Make it smaller, or close other programs"):
            make_app(arguments)(arguments, prog_name="driftguide")
    except DriftguideError as error:
        with suppress(OSError):
            _tell(error)
        sys.exit(error.exit_code)
    finally:
        log.removeHandler(notices)
