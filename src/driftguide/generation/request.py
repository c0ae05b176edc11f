"""A call's options as frozen records. They are made once, at the door, and no mapping goes further."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, TypeVar

from driftguide import options
from driftguide.aims.steering import Goals
from driftguide.data.reading import Size
from driftguide.generation.presets import Choices
from driftguide.kinds.kind import Input
from driftguide.sampling.settings import Settings
from driftguide.support.declarations import given, only

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of every job. `options.py` says what each means."""

    goals: Goals = field(default_factory=Goals)
    choices: Choices = field(default_factory=Choices)
    reading: options.Reading = field(default_factory=options.Reading)
    n: int | None = None
    seed: int = 0
    batch_size: int | None = None
    precision: str = "auto"
    progress: Callable[[int, int], None] | None = None
    named: frozenset[str] = frozenset()
    """The names of all options that the user gave."""

    @classmethod
    def of(cls, **asked: Any) -> Self:
        """The request for a call's checked options, of which it takes those that it has."""
        asked = given(asked)
        names = Settings.model_fields.keys() - {"sampler"}
        settings = Settings(**{name: value for name, value in asked.items() if name in names})
        parts = {
            "goals": _filled(Goals, asked),
            "choices": _filled(Choices, asked | {"settings": settings}),
            "reading": only(options.Reading, asked),
            "named": frozenset(asked),
        }
        return _filled(cls, asked | parts)


@dataclass(frozen=True, kw_only=True)
class SampleRequest(Request):
    trajectory: bool = False


@dataclass(frozen=True, kw_only=True)
class RealDataRequest(Request):
    """The options of a job that starts from real data. `n` counts the results of each input."""

    images: Input | Sequence[Input]
    size: Size | None = None

    @property
    def each(self) -> int:
        return self.n or 1


@dataclass(frozen=True, kw_only=True)
class EditRequest(RealDataRequest):
    mask: Input | None = None
    method: Literal["invert", "noise"] | None = None
    strength: float | None = None
    keep: bool = True
    source_class: str | int | None = None
    reconstruction_error: bool = False
    false_alarms: float | None = None


@dataclass(frozen=True, kw_only=True)
class RestoreRequest(RealDataRequest):
    upscale: int | None = None
    deblur: float | None = None
    denoise: bool = False
    operator: Any = None
    noise: float | None = None


def _filled(record: type[T], values: Mapping[str, Any]) -> T:
    names = {one.name for one in fields(record)}  # type: ignore[arg-type]
    return record(**{name: value for name, value in values.items() if name in names})
