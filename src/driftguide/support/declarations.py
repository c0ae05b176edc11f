"""Turning the declarations in `options.py` into checked keyword arguments.

A library message names an option as its keyword in backticks, such as `batch_size`. `in_terms_of` rewrites
that for a caller who knows it by another name. Nothing here imports pydantic before it is needed, as
`--help` would wait for it.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import KW_ONLY, dataclass
from functools import cache, wraps
from typing import Annotated, Any, Literal, NamedTuple, ParamSpec, TypeVar, get_args, get_origin

from driftguide.support.errors import InputError, check_choice

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Option:
    """What a type annotation cannot say about an option. Use it as `Annotated[int, Option(...)]`."""

    help: str
    _: KW_ONLY
    default: Any = None
    """The default, or None if that depends on the model or the data, which `help` then says."""
    min: float | None = None
    above: float | None = None
    max: float | None = None
    flag: str | None = None
    """The flag, if that is not the keyword with dashes."""
    metavar: str | None = None
    section: str | None = None
    """The heading under which `--help` lists it."""
    flag_type: Any = None
    """The type that the command line reads, if Python takes more."""
    parse: Callable[[Any], Any] | None = None
    """A function from the command line's value to Python's."""
    python_only: bool = False

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import Field

        return handler.generate_schema(Annotated[source, Field(ge=self.min, gt=self.above, le=self.max)])


class Declared(NamedTuple):
    name: str
    type: Any
    option: Option

    @property
    def flag(self) -> str:
        return self.option.flag or f"--{self.name.replace('_', '-')}"

    @property
    def choices(self) -> tuple[str, ...]:
        literals = (kind for kind in (self.type, *get_args(self.type)) if get_origin(kind) is Literal)
        return next(map(get_args, literals), ())

    @property
    def description(self) -> str:
        """The help, with the choices and the default."""
        text = self.option.help
        if self.choices:
            text += f" One of: {', '.join(self.choices)}."
        return text if self.option.default is None else f"{text} Default: {self.option.default}."

    def check(self, value: Any) -> Any:
        from pydantic import ValidationError

        if self.choices:
            check_choice(self.name, str(value).lower(), self.choices)
            return str(value).lower()
        try:
            return _adapter(self.type, self.option).validate_python(
                value if self.type is Any else _as_builtin(value)
            )
        except ValidationError as error:
            reason = error.errors()[0]["msg"].replace("Input should", "It must")
            reason = reason.replace("greater than or equal to", "at least")
            reason = reason.replace("less than or equal to", "at most")
            raise InputError(f"`{self.name}` cannot be {repr(value)[:80]}. {reason}.") from error


def declarations(annotations: Mapping[str, Any]) -> dict[str, Declared]:
    """The options that a function's or a TypedDict's annotations declare."""
    return {
        name: Declared(name, *get_args(annotation))
        for name, annotation in annotations.items()
        if get_origin(annotation) is Annotated and isinstance(get_args(annotation)[1], Option)
    }


def options_of(function: Callable[..., Any]) -> dict[str, Declared]:
    """The options of a function's parameters, and then those of its `**options: Unpack[...]`."""
    *_, rest = inspect.signature(function).parameters.values()
    return declarations(function.__annotations__ | get_args(rest.annotation)[0].__annotations__)


def takes_options(function: Callable[P, T]) -> Callable[P, T]:
    """Check a function's options, and show each of them in `help()`.

    None stands for the default. The function gets every option that was given or has a fixed default.
    """
    signature = inspect.signature(function)
    *named, rest = signature.parameters.values()
    declared = options_of(function)
    keywords = {name: one for name, one in declared.items() if name not in signature.parameters}
    defaults = given({name: keyword.option.default for name, keyword in keywords.items()})

    @wraps(function)
    def checked(*arguments: Any, **options: Any) -> T:
        bound = signature.bind(*arguments, **options).arguments
        options = given(bound.pop(rest.name, {}))
        for name in options.keys() - keywords.keys():
            from difflib import get_close_matches

            close = "".join(f" Did you mean `{other}`?" for other in get_close_matches(name, declared, 1))
            raise InputError(f"{function.__name__}() has no option '{name}'.{close}")
        values = bound | defaults | options
        for name in declared.keys() & given(values).keys():
            values[name] = declared[name].check(values[name])
        return function(**values)  # type: ignore[call-arg]

    expanded = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=kind)
        for name, kind, option in keywords.values()
    ]
    named = [
        one.replace(annotation=declared[one.name].type) if one.name in declared else one for one in named
    ]
    lines = [f"    {name}: {one.description}" for name, one in declared.items()]
    checked.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *lines])
    vars(checked)["__signature__"] = signature.replace(parameters=named + expanded)
    return checked


def only(group: type[T], options: Mapping[str, Any]) -> T:
    """The part of `options` that belongs to one of the TypedDicts that make them up."""
    return group(**{name: value for name, value in options.items() if name in group.__annotations__})


def exactly(group: type[T], options: Mapping[str, Any], subject: str, *others: type) -> T:
    """As `only`, but refuse any other option that none of the `others` has, as one that `subject` lacks."""
    known = {name for one in (group, *others) for name in one.__annotations__}
    if foreign := [name for name, value in options.items() if name not in known and value is not None]:
        raise InputError(f"`{foreign[0]}` does not apply to {subject}. Drop it.")
    return only(group, options)


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the values that are None, which stands for "use the default"."""
    return {name: value for name, value in values.items() if value is not None}


def in_terms_of(names: Mapping[str, str], message: object) -> str:
    """A message with each `keyword` replaced by its entry in `names`."""
    return re.sub(r"`(\w+)`", lambda match: names.get(match[1], match[0]), str(message))


def _as_builtin(value: Any) -> Any:
    """A value with NumPy's and torch's numbers as Python's, and with a set or an iterator as a list."""
    if isinstance(value, Set | Iterator):
        return list(value)
    return (
        value.tolist()
        if type(value).__module__ in ("numpy", "torch") and hasattr(value, "tolist") and value.ndim < 2
        else value
    )


@cache
def _adapter(kind: Any, option: Option) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    return TypeAdapter(
        Annotated[kind, option], config=ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
    )
