"""Validated, immutable records: the base of every setting and of every JSON file that we read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from driftguide.support.errors import InputError
from driftguide.support.files import read_json, write_json


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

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

    VERSION: ClassVar[int] = 1
    """The format version that it is written with. Every earlier version must still parse."""

    @classmethod
    def read(cls, path: Path) -> Self:
        values = read_json(path)
        version = values.pop("format_version", None)
        if version not in range(1, cls.VERSION + 1):
            raise InputError(
                f"{path} has the format version {version}, and this driftguide reads up to version "
                f"{cls.VERSION}. Upgrade driftguide."
            )
        return cls.parse(values, str(path))

    def write(self, path: Path) -> None:
        write_json(path, {"format_version": self.VERSION} | self.model_dump(mode="json"))
