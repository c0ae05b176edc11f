"""Results go to stdout, as JSON or for people. Notices go to stderr."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from driftguide.support.console import is_main_process

Outcome = Mapping[str, Any]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: object) -> str:
    """Text with its control characters escaped, so that no name can send commands to the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def present(result: Outcome, as_json: bool, for_people: Callable[[Outcome], None]) -> None:
    if not is_main_process():
        return
    if as_json:
        print(json.dumps(result))
    else:
        for_people(result)


def say(text: str) -> None:
    print(plain(text))
