"""The program: its commands, and the one place where errors become messages and exit codes."""

import logging
import sys
from collections.abc import Callable
from typing import Annotated

import typer

import driftguide
from driftguide.cli import options
from driftguide.cli.convert import convert
from driftguide.cli.edit import edit
from driftguide.cli.explain import explain
from driftguide.cli.help import SectionedCommand, SectionedGroup
from driftguide.cli.measure import evaluate, likelihood, tune
from driftguide.cli.output import Notices, plain, present
from driftguide.cli.sample import sample
from driftguide.cli.studio import studio
from driftguide.cli.train import distil, train, train_classifier
from driftguide.support.console import log, speaks
from driftguide.support.errors import DriftguideError

app = typer.Typer(
    cls=SectionedGroup,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"max_content_width": 120},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"driftguide {driftguide.__version__}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Steer diffusion models: DDPM with classifier guidance."""


def inspect(
    path: Annotated[str, typer.Argument(help="A data set or a model.")],
    prefix_labels: options.PrefixLabels = False,
    label_column: options.LabelColumn = None,
    class_names: options.ClassNames = None,
    as_json: options.Json = False,
) -> None:
    """Say what a data set or a model is."""
    from driftguide.cli.tables import show_facts

    facts = driftguide.inspect(path, **options.reading_options(prefix_labels, label_column, class_names))
    present(facts, as_json, show_facts)


_PANELS: dict[str, list[Callable[..., None]]] = {
    "Make images": [sample, edit, studio],
    "Make models": [train, train_classifier, distil, convert],
    "Understand them": [inspect, evaluate, likelihood, tune, explain],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command("eval" if command is evaluate else None, cls=SectionedCommand, rich_help_panel=panel)(
            command
        )


def main(arguments: list[str] | None = None) -> None:
    notices = Notices()
    log.addHandler(notices)
    log.setLevel(logging.INFO if speaks() else logging.ERROR)
    try:
        app(arguments, prog_name="driftguide")
    except DriftguideError as error:
        print(plain(error), file=sys.stderr)
        sys.exit(error.exit_code)
    finally:
        log.removeHandler(notices)
