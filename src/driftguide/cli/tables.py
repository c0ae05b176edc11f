"""Printing tables. rich is imported late, as `--help` would wait for it."""

from collections.abc import Mapping, Sequence

from driftguide.cli.output import plain


def show_pairs(pairs: Mapping[str, str]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = Column(style="bold", no_wrap=True), Column(overflow="fold")
    table = Table(*columns, box=None, show_header=False, pad_edge=False)
    for name, value in pairs.items():
        table.add_row(name, Text(plain(value)))
    Console().print(table)


def show_table(headings: Sequence[str], rows: Sequence[Sequence[str]], caption: str | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(heading, justify="right", overflow="fold") for heading in headings]
    table = Table(*columns, box=box.SIMPLE_HEAD, caption=caption, collapse_padding=True, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    Console().print(table)
