"""Making a command's flags from its declared options."""

import inspect
from collections.abc import Callable
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, get_args

import typer

from driftguide.cli.output import Outcome, present
from driftguide.support.declarations import Declared, given, options_of, takes_options

_JSON = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def command(call: Callable[..., Any], show: Callable[[Outcome], None] | None = None) -> Callable[..., None]:
    """A function for Typer, with a flag for each of the options of `call`, and `--json`.

    `show` prints the result for people. Without it, `call` takes `as_json` and prints for itself.
    """
    checked = takes_options(call)
    declared = options_of(call)
    parameters = []
    for name, parameter in inspect.signature(checked).parameters.items():
        if name not in declared and name != "as_json":
            parameters.append(parameter)
        elif name in declared and not declared[name].option.python_only:
            default = parameter.default if parameter.default is parameter.empty else None
            parameters.append(parameter.replace(annotation=_flag(declared[name]), default=default))
    parameters.append(
        inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_JSON)
    )

    def run(as_json: bool, **values: Any) -> None:
        for name in given(values).keys() & declared.keys():
            values[name] = _parsed(declared[name], values[name])
        values = given(values)
        if show:
            present(checked(**values), as_json, show)
        else:
            checked(**values, as_json=as_json)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(run)["__signature__"] = inspect.Signature(keywords)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _flag(declared: Declared) -> Any:
    option = declared.option
    kind = option.flag_type or (str if declared.choices else _without_none(declared.type))
    metavar = option.metavar or {int: "N", float: "X", Path: "PATH", bool: None}.get(kind, "NAME")
    shown = typer.Option(
        declared.flag,
        help=declared.description,
        rich_help_panel=option.section,
        metavar=metavar,
        show_default=False,
    )
    return Annotated[kind | None, shown]


def _without_none(kind: Any) -> Any:
    return (
        next(part for part in get_args(kind) if part is not NoneType) if isinstance(kind, UnionType) else kind
    )


def _parsed(declared: Declared, value: Any) -> Any:
    """A switch that is off, and a list that is empty, were not given."""
    if value == [] or (value is False and "/" not in declared.flag):
        return None
    return declared.option.parse(value) if declared.option.parse else value
