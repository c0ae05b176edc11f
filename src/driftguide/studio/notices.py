"""The library's notices and errors, in the page's words."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import get_ident

import driftguide

PRIVATE_PREFIX = "driftguide-studio-"
_PRIVATE_FOLDERS = re.compile(rf"\S*{PRIVATE_PREFIX}\S*{re.escape(os.sep)}")
_OPTION = re.compile(r"`\w+`")
_log = logging.getLogger("driftguide")


class _ThreadHandler(logging.Handler):
    """A handler that keeps one thread's messages, each once, so that two runs never share a notice."""

    def __init__(self, messages: list[str]) -> None:
        super().__init__()
        self._messages = messages
        self._thread = get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread and record.getMessage() not in self._messages:
            self._messages.append(record.getMessage())


@contextmanager
def collecting(messages: list[str]) -> Iterator[None]:
    """Add this thread's notices to `messages` as they are logged."""
    handler = _ThreadHandler(messages)
    _log.setLevel(logging.INFO)
    _log.addHandler(handler)
    try:
        yield
    finally:
        _log.removeHandler(handler)


def in_page_words(labels: Mapping[str, str], message: object) -> str:
    """A message that names options by their `labels`, without advice about options that have none."""
    worded = driftguide.in_terms_of(labels, _PRIVATE_FOLDERS.sub("", str(message)))
    cause, *advice = re.split(r"(?<=\.) (?=[A-Z`])", worded)
    usable = [sentence for sentence in advice if not _OPTION.search(sentence)]
    return " ".join([cause, *usable]).replace("`", "")
