"""The options of `augment` that decide its result, as a frozen record."""

import os
from dataclasses import dataclass

from driftguide.data.reading import Size
from driftguide.options import Source
from driftguide.results import Json
from driftguide.support.errors import InputError


@dataclass(frozen=True, kw_only=True)
class AugmentRequest:
    """`options.py` says what each means."""

    model: Source | None = None
    start_from: Source | None = None
    size: Size | None = None
    steps: int | None = None
    minutes: float | None = None
    guidance: float = 1.0
    subject_column: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.steps and self.minutes:
            raise InputError("Give either `steps` or `minutes`, not both.")
        if self.model:
            self.refuse("start_from", "size")

    def refuse(self, *names: str) -> None:
        """Refuse those options of training, as the given model needs none."""
        if idle := [name for name in names if getattr(self, name)]:
            raise InputError(
                f"`{idle[0]}` is for training a model, which `model` replaces. Drop one of them."
            )

    def describe(self) -> Json:
        return {name: _as_json(value) for name, value in vars(self).items()}


def _as_json(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return list(value) if isinstance(value, tuple) else value
