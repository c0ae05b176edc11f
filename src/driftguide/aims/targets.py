"""Steering towards values of a classifier's attributes: classes, findings and numbers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from driftguide.aims.aim import Aim, Effect
from driftguide.aims.class_names import find_classes
from driftguide.aims.classes import take_turns
from driftguide.backbones.backbone import Backbone
from driftguide.data.files.tables import as_number, whole_number
from driftguide.data.labels.attributes import NO_YES, TRUTH, Attribute, output_slices
from driftguide.diffusion.schedule import Level, onto
from driftguide.guidance.compose import Guidance
from driftguide.guidance.guides import Classifier, Goal, number_score
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing

Targets = dict[str, list[Any]]
"""For each attribute, by its name, the values that take turns over the images."""
# As shares of the data's own range.
_FAR_OUTSIDE = 0.25


def find_targets(asked: Mapping[str, Any] | Sequence[str], attributes: Sequence[Attribute]) -> Targets:
    """From values by name, or from texts such as "grade=0.5"."""
    given: dict[str, list[Any]] = {}
    for name, value in _pairs(asked):
        given.setdefault(fold(name), []).append(value)
    known = {fold(attribute.name): attribute for attribute in attributes}
    if attributes and attributes[0].classes and not attributes[0].is_yes_or_no:
        known = dict.fromkeys(("label", "class"), attributes[0]) | known
    targets: Targets = {}
    for name, values in given.items():
        findings = [one for one in attributes if one.column and fold(one.column) == name]
        if findings:
            targets |= _findings(values, findings)
        elif name in known:
            targets[known[name].name] = [one for value in values for one in _values(value, known[name])]
        else:
            raise InputError(
                f"The classifier has no attribute '{name}'. It has: {listing(list(map(str, attributes)))}."
            )
    return targets


def _pairs(asked: Mapping[str, Any] | Sequence[str]) -> Iterator[tuple[str, Any]]:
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


def _values(value: Any, attribute: Attribute) -> list[Any]:
    if spread := attribute.range:
        number = as_number(str(value))
        data = f"The data runs from {spread.low:g} to {spread.high:g}."
        if number is None:
            raise InputError(f"{attribute.name} is a number, and cannot be '{value}'. {data}")
        beyond = max(spread.low - number, number - spread.high) / (spread.high - spread.low)
        if beyond > _FAR_OUTSIDE:
            raise InputError(
                f"{attribute.name}={number:g} is far outside what the classifier has seen. {data}"
            )
        if beyond > 0:
            log.warning(f"{attribute.name}={number:g} is outside what the classifier has seen. {data}")
        return [number]
    classes = attribute.classes or []
    word = fold(whole_number(str(value)))
    name = NO_YES[TRUTH[word]] if attribute.is_yes_or_no and word in TRUTH else str(value)
    return [classes[label] for label in find_classes(name, classes)]


def _findings(values: Sequence[Any], findings: Sequence[Attribute]) -> Targets:
    """A finding that only another turn names is asked to be absent. One that none names is left open."""
    names = [finding.name for finding in findings]
    turns = [find_classes(str(value).split("|"), names) for value in values]
    return {names[at]: [NO_YES[at in turn] for turn in turns] for at in sorted(set().union(*turns))}


@dataclass(frozen=True)
class TargetAim(Aim):
    """Classes share the run's scale and cap. Numbers use the scale in their own way."""

    attributes: Sequence[Attribute]
    targets: Targets
    network: Classifier
    """It gives the outputs of all attributes."""
    strength: Guidance
    errors: Mapping[str, float]
    """For each number, the classifier's error on clean images, in the data's deviations."""

    def bind(self, backbone: Backbone, indices: Sequence[int]) -> Effect:
        wanted = [
            (attribute, outputs, take_turns(self.targets[attribute.name], indices))
            for attribute, outputs in self._asked()
        ]
        goals = [
            (at, Goal(list(map(one.classes.index, values)))) for one, at, values in wanted if one.classes
        ]
        with torch.inference_mode(False):
            numbers = [
                (
                    at,
                    onto(
                        (torch.tensor(values).double() - one.range.mean).float() / one.range.deviation,
                        backbone.device,
                    ),
                    one.name,
                )
                for one, at, values in wanted
                if one.range
            ]

        def of_classes(x: Tensor, level: Level) -> Tensor:
            outputs = self.network(x, level)
            return torch.stack([goal(outputs[:, at]) for at, goal in goals]).sum(0)

        def of_numbers(x: Tensor, level: Level) -> Tensor:
            outputs = self.network(x, level)
            scale = max(1, self.strength.scale)
            terms = [
                number_score(outputs[:, at], values, scale, self.errors.get(name, 0))
                for at, values, name in numbers
            ]
            return torch.stack(terms).sum(0)

        # Classes are settled long before a number is, so no interval ends its guidance.
        own = replace(self.strength, guide=of_numbers, scale=min(1, self.strength.scale), interval=None)
        return Effect(of_classes if goals else None, guidances=[own] if numbers else ())

    def readings(self, x: Tensor, level: Level, indices: Sequence[int]) -> list[dict[str, float]]:
        """For each row and target: the class's probability, or the number that the classifier reads."""
        with torch.no_grad():
            outputs = self.network(x, level).cpu().double()
        found: list[dict[str, float]] = [{} for _ in indices]
        for attribute, at in self._asked():
            for row, value in enumerate(take_turns(self.targets[attribute.name], indices)):
                own = outputs[row, at]
                if attribute.range:
                    reading = own[0] * attribute.range.deviation + attribute.range.mean
                else:
                    reading = own.softmax(0)[(attribute.classes or []).index(value)]
                found[row][attribute.name] = float(f"{reading:.6g}")
        return found

    def _asked(self) -> list[tuple[Attribute, slice]]:
        every = zip(self.attributes, output_slices(self.attributes), strict=True)
        return [(attribute, at) for attribute, at in every if attribute.name in self.targets]
