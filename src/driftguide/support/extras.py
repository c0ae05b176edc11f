"""Importing what only an extra installs."""

from importlib import import_module
from typing import Any

from driftguide.support.errors import InputError


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, which comes with the extra '{extra}'. "
            f'Run: pip install "driftguide[{extra}]"'
        ) from error
