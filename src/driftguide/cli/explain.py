"""The command `explain`."""

from typing import Annotated

import typer

import driftguide
from driftguide.cli import options as shared
from driftguide.cli.options import option
from driftguide.cli.output import Result, present, say


def explain(
    data: Annotated[
        str, typer.Argument(help="swiss-roll, mixture, or a CSV file with the columns x, y and label.")
    ] = "swiss-roll",
    out: shared.Report = None,
    label: Annotated[
        str | None, option("--class", help="Guide towards this class. Default: the second.", metavar="NAME")
    ] = None,
    steps: Annotated[int, option(help="Training steps. Default: 2,400.")] = 2400,
    seed: shared.FixedSeed = 0,
    as_json: shared.Json = False,
) -> None:
    """Draw the whole method on points in a plane, in under a minute."""
    with shared.report_folder(out, "explain") as folder:
        result = driftguide.explain(folder, data, label=label, steps=steps, seed=seed)
    present(result, as_json, _show)


def _show(result: Result) -> None:
    for row in result["guidance"]:
        say(f"Scale {row['scale']}: {row['class_rate']:.0%} of the samples are '{result['class']}'.")
    say(f"See {', '.join(result['files'])} in {result['out']}")
