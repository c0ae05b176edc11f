"""Help in plain sections. Typer's panels need rich and a Markdown parser, which nearly double the wait."""

from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup


class SectionedGroup(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        rows = (
            (getattr(command, "rich_help_panel", None) or "Commands", (name, command.get_short_help_str(200)))
            for name, command in self.commands.items()
        )
        _write_sections(formatter, rows)


class SectionedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows = (
            (getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s", record)
            for parameter in self.get_params(ctx)
            if (record := parameter.get_help_record(ctx))
        )
        _write_sections(formatter, rows)


def _write_sections(formatter: Any, rows: Iterable[tuple[str, tuple[str, str]]]) -> None:
    sections: dict[str, list[tuple[str, str]]] = {}
    for title, row in rows:
        sections.setdefault(title, []).append(row)
    for title, own in sorted(sections.items(), key=_rank):
        with formatter.section(title):
            formatter.write_dl(own)


def _rank(section: tuple[str, object]) -> int:
    """The arguments and the everyday options come first, and those for experts last."""
    title, _ = section
    return 0 if title in ("Arguments", "Options") else 2 if title.startswith("For experts") else 1
