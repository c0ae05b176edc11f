"""Importing what only an extra installs."""

from importlib import import_module
from typing import Any

from driftguide.support.errors import InputError, first_line


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, which comes with the extra '{extra}'. "
            f'Run: pip install "driftguide[{extra}]"'
        ) from error
    except (ImportError, RuntimeError) as error:
        # torchvision raises the second beside another build of torch than its own.
        raise InputError(
            f"{module} is installed but cannot be imported ({first_line(error)}). "
            f'In a new environment, run: pip install "driftguide[{extra}]"'
        ) from error
