"""Results as tables. Commands import this late, as `--help` would wait for rich."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from driftguide.cli.output import Result, plain
from driftguide.support.names import listing


def show_facts(facts: Result) -> None:
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in facts.items():
        repeats = name == "classes" and facts.get("class_counts")
        if value and not repeats and name != "accuracy_by_noise":
            table.add_row(name.replace("_", " "), Text(plain(_in_words(value))))
    Console().print(table)
    show_accuracy(facts.get("accuracy_by_noise", []))


def show_accuracy(rows: Sequence[Result]) -> None:
    if rows:
        cells = [
            (str(row["timestep"]), f"{row['noise']:.2f}", f"{row['accuracy']:.1%}", f"{row['chance']:.1%}")
            for row in rows
        ]
        caption = f"On {rows[0]['images']:,} held-out images"
        show_table(("timestep", "noise σ", "accuracy", "chance"), cells, caption)


def show_table(headings: Sequence[str], rows: Sequence[Sequence[str]], caption: str | None = None) -> None:
    table = Table(box=box.SIMPLE_HEAD, caption=caption, collapse_padding=True, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    Console().print(table)


def _in_words(value: Any) -> str:
    if isinstance(value, Mapping):
        return listing(
            [f"{name}: {_in_words(item)}" for name, item in value.items() if item is not None], 100
        )
    if isinstance(value, list):
        return (
            listing([_in_words(item) for item in value], 100)
            if isinstance(value[0], str)
            else "{:g} to {:g}".format(*value)
        )
    return f"{value:,}" if type(value) is int else str(value)
