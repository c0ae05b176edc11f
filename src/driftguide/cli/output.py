"""Results go to stdout, as JSON or for people. Notices go to stderr."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from driftguide.support.console import speaks

Result = Mapping[str, Any]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: object) -> str:
    """File and class names must not be able to send commands to the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def present(result: Result, as_json: bool, for_people: Callable[[Result], None]) -> None:
    if not speaks():
        return
    if as_json:
        print(json.dumps(result))
    else:
        for_people(result)


def say(text: str) -> None:
    print(plain(text))
