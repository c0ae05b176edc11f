"""Labelling images with a teacher, and choosing the classes that its student will learn."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.guidance.clean import CleanClassifier
from driftguide.support.console import log, progress_bar
from driftguide.support.errors import InputError
from driftguide.support.names import listing
from driftguide.training.classifier.distilling import Teacher

OTHER = "any other"
_LABELLED_TOGETHER = 100
_TEACHER_BATCH = 8
_MIN_IMAGES_A_CLASS = 3


class TeacherLabels(NamedTuple):
    images: ImageSet
    """The images with the teacher's labels, which balance the classes and are the truth for accuracy."""
    teacher: Teacher
    """Gives a logit for each class of `images`."""
    clearest: ImageSet
    """The images from which class directions are found."""
    believed: bool = True
    """Whether the teacher finds the images' classes likely, and not just likelier than in other images."""


def every_class_found(images: ImageSet, classifier: CleanClassifier, device: torch.device) -> TeacherLabels:
    """Label the images with all of the teacher's classes but those that hardly occur."""
    ask = _teacher(classifier, device)
    classes = list(classifier.classes)
    if classifier.uses_sigmoid:
        # An image may show none of its classes, and the student must have a name for that.
        ask = _pooled_teacher(classifier, list(range(len(classes))), device)
        classes.append(OTHER)
    choices = torch.cat([logits.argmax(1) for logits in _batch_logits(images, ask)])
    images = _labelled(images, choices, classes)
    rare = _rare(images)
    kept = [label for label, name in enumerate(classes) if name not in rare]
    if len(kept) < 2:
        raise _too_few(rare)
    if rare:
        log.warning(f"Left out {len(rare):,} classes that hardly occur among the images: {listing(rare, 5)}.")
    images = images.with_classes([classes[label] for label in kept])
    return TeacherLabels(images, lambda x0: ask(x0)[:, kept], images)


def chosen_classes(
    images: ImageSet, classifier: CleanClassifier, chosen: list[int], device: torch.device
) -> TeacherLabels:
    """Label the images with the `chosen` classes, and one more class for all the others.

    Without that one, any animal would do for "tabby" against "sports car".
    """
    pooled = _pooled_teacher(classifier, chosen, device)
    answers = torch.cat(list(_batch_logits(images, pooled)))
    # The rest would outweigh a few classes of a thousand on every image, so all get the same prior.
    prior = answers.logsumexp(0)
    certainties, choices = (answers - prior).log_softmax(1).max(1)
    images = _labelled(images, choices, [*(classifier.classes[at] for at in chosen), OTHER])
    if rare := [name for name in _rare(images) if name != OTHER]:
        raise _too_few(rare)
    believed = all(answers[choices == label, label].exp().median() > 0.5 for label in range(len(chosen)))
    return TeacherLabels(images, lambda x0: pooled(x0) - prior, _clearest(images, certainties), believed)


def _teacher(classifier: CleanClassifier, device: torch.device) -> Teacher:
    @torch.no_grad()
    def logits(x0: Tensor) -> Tensor:
        return torch.cat([classifier(part.to(device)).cpu() for part in x0.split(_TEACHER_BATCH)])

    return logits


def _pooled_teacher(classifier: CleanClassifier, chosen: list[int], device: torch.device) -> Teacher:
    ask = _teacher(classifier, device)
    return lambda x0: classifier.pooled(ask(x0), chosen)


def _batch_logits(images: ImageSet, teacher: Teacher) -> Iterator[Tensor]:
    with progress_bar("Labelling", len(images)) as advance:
        for indices, batch in images.batches(_LABELLED_TOGETHER):
            yield teacher(batch)
            advance(len(indices))


def _labelled(images: ImageSet, labels: Tensor, classes: list[str]) -> ImageSet:
    rows = images.rows.copy()
    rows["label"] = labels.numpy()
    return replace(images, rows=rows, classes=classes)


def _clearest(images: ImageSet, certainties: Tensor) -> ImageSet:
    """The half of each class of which the teacher is surest."""
    ranked = [
        group[np.argsort(-certainties.numpy()[group], kind="stable")] for group in images.members_by_class()
    ]
    return images.subset(np.concatenate([group[: (len(group) + 1) // 2] for group in ranked]))


def _rare(images: ImageSet) -> list[str]:
    return [name for name, count in images.class_counts.items() if count < _MIN_IMAGES_A_CLASS]


def _too_few(rare: list[str]) -> InputError:
    return InputError(
        f"The classifier finds fewer than {_MIN_IMAGES_A_CLASS} images of: {listing(rare, 10)}. "
        "Raise `n`, or choose classes that the model can make."
    )
