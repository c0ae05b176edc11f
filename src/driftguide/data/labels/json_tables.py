"""The usual ways of labelling images in JSON, each as a table."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

from driftguide.data.files.tables import Row
from driftguide.data.labels.classes import LABEL_WORDS

_Fields = Mapping[Any, Any]
"""One row, by its headings. A number as a key stands for a column without a heading."""


def json_table(text: str, names_an_image: Callable[[str], bool]) -> list[Row]:
    """A header and rows, from JSON or JSON Lines. Raises `ValueError` for a form that is not known."""
    try:
        content = json.loads(text)
    except json.JSONDecodeError:
        content = [json.loads(line) for line in re.split(r"[\r\n]", text) if line.strip()]
    return records_table(_records(content, 1, names_an_image))


def records_table(records: Sequence[_Fields]) -> list[Row]:
    keys = list(dict.fromkeys(key for record in records for key in record))
    header = [key if isinstance(key, str) else "" for key in keys]
    return [header, *([_cell(record.get(key)) for key in keys] for record in records)]


def _records(content: Any, heading: str | int, names_an_image: Callable[[str], bool]) -> list[_Fields]:
    """The rows of a list, of an object by class or by file, or of an object around one of those."""
    if isinstance(content, list):
        return [_record(item, heading) for item in content]
    if not isinstance(content, dict):
        raise ValueError("it is neither a list nor an object")
    if _lists_files_by_class(content, names_an_image):
        return [{0: file, heading: group} for group, files in content.items() for file in files]
    if any(map(names_an_image, content)):
        fields = (value if isinstance(value, dict) else {heading: value} for value in content.values())
        return [{0: file, **rest} for file, rest in zip(content, fields, strict=True)]
    if (key := _key_of_rows(content)) is None:
        return [content]
    return _records(content[key], "label" if key in LABEL_WORDS else 1, names_an_image)


def _lists_files_by_class(content: dict[str, Any], names_an_image: Callable[[str], bool]) -> bool:
    if not all(isinstance(value, list) for value in content.values()):
        return False
    files = list(chain.from_iterable(content.values()))
    return all(isinstance(file, str) for file in files) and any(map(names_an_image, files))


def _key_of_rows(content: dict[str, Any]) -> str | None:
    """The key of the one list or object within `content`, where a key such as `labels` comes first."""
    nested = [key for key, value in content.items() if isinstance(value, list | dict)]
    keys = [key for key in nested if key in LABEL_WORDS] or nested
    if len(keys) > 1:
        raise ValueError("it holds several lists")
    return keys[0] if keys else None


def _record(item: Any, heading: str | int) -> _Fields:
    match item:
        case dict():
            return item
        case [file, label]:
            return {0: file, heading: label}
        case list():
            return dict(enumerate(item))
    return {0: item}


def _cell(value: Any) -> str:
    match value:
        case None | []:
            return ""
        case str():
            return value.strip()
        case [only]:
            return _cell(only)
    return json.dumps(value, default=str)
