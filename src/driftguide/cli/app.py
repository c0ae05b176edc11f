"""The program: its commands, and the one place where errors become messages and exit codes."""

import io
import logging
import sys
from contextlib import suppress
from typing import Annotated

import typer

from driftguide.cli import commands, summaries
from driftguide.cli.flags import ALL_FLAGS, command
from driftguide.cli.help import SectionedCommand, SectionedGroup
from driftguide.cli.output import plain
from driftguide.cli.studio import studio
from driftguide.support.console import log, speaks
from driftguide.support.declarations import in_terms_of
from driftguide.support.errors import DriftguideError, out_of_memory
from driftguide.support.version import __version__

app = typer.Typer(
    cls=SectionedGroup,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"max_content_width": 120},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"driftguide {__version__}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Steer diffusion models: DDPM with classifier guidance."""


COMMANDS = {
    "Make images": {
        "sample": command(commands.sample, summaries.samples),
        "edit": command(commands.edit, summaries.edits),
        "studio": command(studio),
    },
    "Make models": {
        "train": command(commands.train, summaries.training),
        "train-classifier": command(commands.train_classifier, summaries.training),
        "distil": command(commands.distil, summaries.training),
        "convert": command(commands.convert, summaries.conversion),
    },
    "Understand them": {
        "inspect": command(commands.inspect, summaries.facts),
        "eval": command(commands.evaluate, summaries.evaluation),
        "likelihood": command(commands.likelihood, summaries.bound),
        "tune": command(commands.tune, summaries.sweep),
        "explain": command(commands.explain, summaries.explanation),
    },
}
for section, functions in COMMANDS.items():
    for name, function in functions.items():
        app.command(name, cls=SectionedCommand, rich_help_panel=section)(function)


def _tell(message: object) -> None:
    # sys.stderr is looked up each time, as a progress bar swaps it to keep lines above itself.
    print(plain(in_terms_of(ALL_FLAGS, message)), file=sys.stderr)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A closed terminal must not end a run that is saving.
            _tell(record.getMessage())


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows has a code page that lacks most characters, and class names can hold any.
        sys.stdout.reconfigure(errors="backslashreplace")
    notices = _Notices()
    log.addHandler(notices)
    log.setLevel(logging.INFO if speaks() else logging.ERROR)
    try:
        with out_of_memory("this job. Make it smaller, or close other programs"):
            app(arguments, prog_name="driftguide")
    except DriftguideError as error:
        with suppress(OSError):
            _tell(error)
        sys.exit(error.exit_code)
    finally:
        log.removeHandler(notices)
