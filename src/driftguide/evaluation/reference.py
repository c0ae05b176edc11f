"""The real images that `evaluate` and `tune` measure against."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.noise import Stream, generator
from driftguide.evaluation.features import FeatureNetwork
from driftguide.evaluation.measures import Measures
from driftguide.evaluation.metrics import Moments
from driftguide.evaluation.scorer import Embedded, Scorer, ScoreRow, fit_judge
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import find_name, listing

# The share of images that may be of another class than the samples' proportions call for.
_MIX_TOLERANCE = 0.05


@dataclass(frozen=True)
class Reference:
    images: ImageSet
    compared: ImageSet
    """The images of the samples' classes, in about the samples' proportions."""
    judged: ImageSet | None
    """The images that the judge is fitted on, if class rates can be measured."""

    @classmethod
    def read(
        cls,
        images: ImageSet,
        split: str | None,
        judge: ImageSet | None,
        like: ImageFormat,
        measures: Measures,
        counts: Mapping[str, int],
        owner: str,
    ) -> "Reference":
        """Choose the real images for samples of the format `like`, with `counts` in each class.

        `owner` begins the message about an unknown class, as in "The samples have".
        """
        classes = list(counts)
        images = images.split(split) if split else images.training_images()
        if images.stored_sizes != {like.shape[1:]}:
            log.warning(f"The reference is resized to the samples' {like.height}×{like.width}.")
        images = compared = measures.conform_real(images, like)
        if classes and any(images.class_counts.values()):
            _check_classes(classes, owner, images, "the reference")
            compared = _in_proportion(_of_classes(images, classes), counts)
        if len(compared) < 2:
            raise InputError("The reference has only one image to compare with. Give hundreds or more.")
        judged = images if judge is None else measures.conform_real(judge, like)
        if classes and sum(map(bool, judged.class_counts.values())) > 1:
            _check_classes(classes, owner, judged, "the judge's data")
            return cls(images, compared, _spelled_as(judged, images))
        if classes and judge is not None:
            raise InputError(
                "The judge's data has no labels of two classes or more. Sort it into a folder for each."
            )
        return cls(images, compared, None)

    def named_alike(self, samples: ImageSet) -> ImageSet:
        """The samples with the reference's spelling of their classes, or unlabelled if it has none."""
        known = self.judged or self.images
        return _spelled_as(samples, known) if known.classes else samples.with_classes([])

    def scorer(
        self,
        network: FeatureNetwork,
        count: int,
        seed: int,
        max_judged: int = 2000,
        stored: Moments | None = None,
    ) -> Scorer:
        real = Embedded.of(self.compared.at_random(count, seed), network, keep=True)
        judge = None if self.judged is None else fit_judge(self.judged, network, max_judged, seed)
        return Scorer(network, real, judge, stored)

    def floor(self, scorer: Scorer, made: Embedded, seed: int) -> ScoreRow | None:
        """The scores of real images in the samples' place, which are the best that samples can hope for.

        If there are too few spare images, a part of the reference is scored against the rest. That changes
        the counts, so the samples are then scored again at those counts, under the key `samples`.
        """
        used = len(scorer.real)
        samples = len(made)
        if len(self.compared) >= used + samples:
            spare = self.compared.subset(self.compared.random_order(seed)[used : used + samples])
            scores = scorer.overall(Embedded.of(spare, scorer.network, keep=True))
        elif (taken := min(samples, used // 2)) > 1:
            random = generator(seed, 1, Stream.SUBSET)
            order = random.permutation(used).tolist()
            rest = scorer.real.rows(order[taken:])
            scores = scorer.overall(scorer.real.rows(order[:taken]), rest)
            scores["samples"] = scorer.overall(made.rows(random.permutation(samples)[:taken].tolist()), rest)
        else:
            return None
        if scorer.judge:
            # The judge may have been fitted on those very images, which would flatter it.
            accuracy = scorer.judge.held_out_accuracy(self.compared.class_names)
            scores["class_rate"], scores["errors"]["class_rate"] = accuracy or (None, None)
        return scores


def _check_classes(classes: Sequence[str], owner: str, known: ImageSet, title: str) -> None:
    """Refuse classes that `known` has no image of. They are matched by name, never by their order."""
    present = [name for name, count in known.class_counts.items() if count]
    if unknown := [name for name in classes if find_name(name, present) is None]:
        raise InputError(
            f"{owner} classes that {title} lacks: {listing(unknown, 10)}. That has: {listing(present, 20)}. "
            "Give both the same names; `class_names` names the labels 0, 1, 2 of the reference."
        )


def _of_classes(images: ImageSet, classes: Sequence[str]) -> ImageSet:
    """The images of those classes. Unlabelled ones stay too, unless there are other classes."""
    wanted = images.with_classes(classes).labels >= 0
    if not (~wanted & (images.labels >= 0)).any():
        return images
    log.info(f"Comparing with the real images of the same classes only: {listing(classes, 10)}.")
    return images.subset(np.flatnonzero(wanted))


def _in_proportion(images: ImageSet, counts: Mapping[str, int]) -> ImageSet:
    """Thin out the classes that are commoner than in `counts`, or perfect samples would score badly."""
    labels = images.with_classes(list(counts)).labels
    shares = np.array(list(counts.values())) / sum(counts.values())
    available = np.bincount(labels[labels >= 0], minlength=len(shares))

    def too_uneven(size: int) -> bool:
        return np.maximum(shares - available / size, 0).sum() > _MIX_TOLERANCE

    if not too_uneven(available.sum()):
        return images
    size = bisect_left(range(1, available.sum()), True, key=too_uneven)
    order = images.random_order(0)
    quotas = np.ceil(shares * size).astype(int)
    kept = np.concatenate([order[labels[order] == label][:quota] for label, quota in enumerate(quotas)])
    log.info(f"Comparing with {len(kept):,} real images whose classes are in the samples' proportions.")
    return images.subset(np.sort(kept))


def _spelled_as(images: ImageSet, other: ImageSet) -> ImageSet:
    """The images, with their classes spelled as `other` spells them."""
    known = other.classes or []
    indices = {name: find_name(name, known) for name in images.classes or []}
    return images.with_classes([name if index is None else known[index] for name, index in indices.items()])
