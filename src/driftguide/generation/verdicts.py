"""What the guiding classifier says of an edit's images, and where it would have them changed."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from driftguide.aims.classes import ClassifierAim, Conditioning, take_turns
from driftguide.aims.classifiers import GuidingClassifier, LocatingClassifier
from driftguide.aims.targets import TargetAim
from driftguide.data.labels.attributes import output_slices
from driftguide.generation.plan import Plan

# Between these probabilities of its class, an image goes from being edited in full to being left alone.
_KEPT = (0.25, 0.6)
# A place is wholly painted anew at this blame. In an image that lacks its class, the worst places always are.
_BLAMED = -1.0
_WORST_SHARE = 0.02
_CLEARLY = 3.0
# From this blame a place is a cause, and so many pixels around it may belong to that.
_CAUSE = 2.0
_REACH = 24


class Verdicts(NamedTuple):
    probabilities: Tensor | None
    """For each image, of all the classes that are asked of it."""
    has_classes: Tensor
    readings: list[dict[str, float]]
    """Of the `targets`."""
    only_classes: bool

    def probability(self, row: int) -> float | None:
        return None if self.probabilities is None else round(float(self.probabilities[row]), 4)

    def reached(self, row: int) -> bool | None:
        return None if self.probabilities is None else bool(self.has_classes[row])

    def need(self) -> Tensor | None:
        """From 0 to 1, how much guidance each image takes. None if more than classes is asked for."""
        if self.probabilities is None or not self.only_classes:
            return None
        return ((_KEPT[1] - self.probabilities) / (_KEPT[1] - _KEPT[0])).clamp(0, 1)


class EditJudge:
    def __init__(self, plan: Plan, classifier: GuidingClassifier | None) -> None:
        aims = plan.aims
        self._backbone = plan.backbone
        self._precision = plan.precision
        self._classifier = classifier
        self._targets = next((aim for aim in aims if isinstance(aim, TargetAim)), None)
        by_classifier = next((aim for aim in aims if isinstance(aim, ClassifierAim)), None)
        self._labels = by_classifier.labels if by_classifier else []
        self._wanted: list[tuple[slice, Sequence[int]]] = []
        """For each attribute of classes that is asked for: its outputs, and the labels that take turns."""
        attributes = classifier.attributes if classifier else []
        targets = self._targets.targets if self._targets else {}
        for attribute, outputs in zip(attributes, output_slices(attributes), strict=True):
            if attribute.classes and attribute.name in targets:
                self._wanted.append((outputs, list(map(attribute.classes.index, targets[attribute.name]))))
        mixed = by_classifier and (by_classifier.blend or by_classifier.avoid)
        others = [
            aim
            for aim in aims
            if not (aim is by_classifier or aim is self._targets or isinstance(aim, Conditioning))
        ]
        self._only_classes = len(self._wanted) == len(targets) and not (mixed or others)
        if classifier and self._labels:
            self._wanted.append((slice(0, len(classifier.classes)), self._labels))
        self.locates = (
            isinstance(classifier, LocatingClassifier) and bool(self._wanted) and self._only_classes
        )

    def verdicts(self, images: Tensor, indices: range) -> Verdicts:
        probabilities = torch.ones(len(images))
        has_classes = torch.ones(len(images), dtype=torch.bool)
        for outputs, labels in self._wanted:
            assert self._classifier is not None
            every = self._classifier.probabilities(self._backbone, images, outputs, self._precision).cpu()
            own = every[range(len(images)), take_turns(labels, indices)]
            probabilities *= own
            has_classes &= own >= (every.amax(1) if self._classifier.exclusive else 0.5)
        readings = []
        if self._targets:
            readings = self._targets.readings(
                self._backbone.codec.encode(images), self._backbone.schedule.level(0), indices
            )
        return Verdicts(probabilities if self._wanted else None, has_classes, readings, self._only_classes)

    def blame(self, images: Tensor, indices: range) -> Tensor:
        """N×1×H×W: how strongly each place speaks against the classes that are asked for."""
        assert isinstance(self._classifier, LocatingClassifier)
        level = self._backbone.schedule.level(0)
        with torch.no_grad():
            network = self._classifier.noise_aware
            each = [
                network.blame(images, level, take_turns(labels, indices), outputs)
                for outputs, labels in self._wanted
            ]
        return torch.stack(each).amax(0)


def near_a_cause(blame: Tensor) -> Tensor:
    """From 0 to 1, and 1 everywhere in an image in which no place stands out.

    Far from a clear cause, faint blame is that of a trait which only goes with the class, such as a make.
    """
    clear = ((blame.amax((2, 3), keepdim=True) - _CAUSE) / _CAUSE).clamp(0, 1)
    for reach in ((_REACH, 0), (0, _REACH)):
        blame = F.max_pool2d(blame, [2 * side + 1 for side in reach], 1, reach)
    return 1 - clear * (_CLEARLY * (_CAUSE - blame)).sigmoid()


def places(blame: Tensor, verdicts: Verdicts) -> Tensor:
    """From 0 to 1, how far each pixel is to be painted anew."""
    assert verdicts.probabilities is not None
    blame = blame - _BLAMED
    doubt = -verdicts.probabilities.logit(1e-6).to(blame).view(-1, 1, 1, 1)
    count = max(1, round(_WORST_SHARE * blame[0].numel()))
    worst = blame.flatten(1).topk(count).values[:, -1].view(-1, 1, 1, 1)
    raised = (doubt.clamp(0, _CLEARLY) + _CLEARLY * (blame - worst)).minimum(doubt + _CLEARLY)
    odds = torch.where(doubt > 0, blame.maximum(raised), blame + 2 * doubt)
    return (2 * odds.sigmoid()).clamp(max=1)
