"""Finding the attributes and the values that a user's targets mean."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from driftguide.aims.class_names import find_classes
from driftguide.data.files.numbers import as_number
from driftguide.data.files.tables import whole_number
from driftguide.data.labels.attributes import NO_YES, TRUTH, Attribute, Range
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing

Turns = dict[str, list[Any]]
"""For each attribute, by its name, the values that take turns over the results."""
# A number this far beyond the data, as a share of the data's range, is refused.
_FAR_OUTSIDE = 0.25


def find_targets(asked: Mapping[str, Any] | Sequence[str], attributes: Sequence[Attribute]) -> Turns:
    """The targets that are given as values by name, or as texts such as "grade=0.5"."""
    given: dict[str, list[Any]] = {}
    for name, value in target_pairs(asked):
        given.setdefault(fold(name), []).append(value)
    known = {fold(attribute.name): attribute for attribute in attributes}
    if attributes and attributes[0].classes and not attributes[0].is_yes_or_no:
        known = dict.fromkeys(("label", "class"), attributes[0]) | known
    targets: Turns = {}
    for name, values in given.items():
        findings = [one for one in attributes if one.column and fold(one.column) == name]
        if findings:
            targets |= _findings(values, findings)
        elif name in known:
            targets[known[name].name] = _values(values, known[name])
        else:
            raise InputError(
                f"The classifier has no attribute '{name}'. It has: {listing(list(map(str, attributes)))}."
            )
    return targets


def target_pairs(asked: Mapping[str, Any] | Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Each name with each of its values."""
    if isinstance(asked, Mapping):
        for name, values in asked.items():
            values = values.tolist() if hasattr(values, "tolist") else values
            yield from ((name, value) for value in (values if isinstance(values, list | tuple) else [values]))
        return
    for text in [asked] if isinstance(asked, str) else asked:
        name, equals, value = text.partition("=")
        if not (equals and name.strip() and value.strip()):
            raise InputError(f"`targets` takes NAME=VALUE, such as grade=0.5, not '{text}'.")
        yield name, value.strip()


def find_labels(names: Sequence[Any], attribute: Attribute) -> list[int]:
    """The places of classes among those of a categorical attribute."""
    texts = [_yes_or_no(str(name)) if attribute.is_yes_or_no else str(name) for name in names]
    return find_classes(texts, attribute.classes or [])


def _values(values: Sequence[Any], attribute: Attribute) -> list[Any]:
    """The numbers, or the names of the classes, that `values` mean for an attribute."""
    if attribute.range:
        return [_number(value, attribute.name, attribute.range) for value in values]
    return [(attribute.classes or [])[label] for label in find_labels(values, attribute)]


def _yes_or_no(text: str) -> str:
    word = fold(whole_number(text))
    return NO_YES[TRUTH[word]] if word in TRUTH else text


def _number(value: Any, name: str, seen: Range) -> float:
    number = as_number(str(value))
    data = f"The data runs from {seen.low:g} to {seen.high:g}."
    if number is None:
        raise InputError(f"{name} is a number, and cannot be '{value}'. {data}")
    beyond = max(seen.low - number, number - seen.high) / (seen.high - seen.low)
    if beyond > _FAR_OUTSIDE:
        raise InputError(f"{name}={number:g} is far outside what the classifier has seen. {data}")
    if beyond > 0:
        log.warning(f"{name}={number:g} is outside what the classifier has seen. {data}")
    return number


def _findings(values: Sequence[Any], findings: Sequence[Attribute]) -> Turns:
    """Yes or no in each turn, for each finding that some turn names. Other findings are left open."""
    names = [finding.name for finding in findings]
    turns = [find_classes(str(value).split("|"), names) for value in values]
    return {names[at]: [NO_YES[at in turn] for turn in turns] for at in sorted(set().union(*turns))}
