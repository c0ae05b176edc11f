"""Validated, immutable records: the base of every setting and of every JSON file that we read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from driftguide.support.errors import InputError
from driftguide.support.files import read_json, write_json


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], origin: str) -> Self:
        """Build a record from users' values. A fault is an InputError that names `origin` and the field."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            field = ".".join(map(str, fault["loc"]))
            reason = fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "extra_forbidden":
                reason = f"'{field}' is not a known field; remove it or correct its name"
            elif fault["type"] == "missing":
                reason = f"'{field}' is missing"
            elif field:
                reason = f"'{field}' cannot be {repr(fault['input'])[:80]}. {reason}"
            raise InputError(f"{origin}: {reason}.") from error


class Versioned(Record):
    """A record that is stored in a file of its own."""

    format_version: Literal[1] = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        values = read_json(path)
        if values.get("format_version") != 1:
            raise InputError(
                f"{path} has the format version {values.get('format_version')}, and this driftguide reads "
                "version 1. Upgrade driftguide."
            )
        return cls.parse(values, str(path))

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json"))


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the values that are None, which stands for "use the default"."""
    return {name: value for name, value in values.items() if value is not None}
