"""The real images that `evaluate` and `tune` measure against."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.noise import Stream, generator
from driftguide.evaluation.features import FeatureNetwork
from driftguide.evaluation.metrics import Gaussian
from driftguide.evaluation.scorer import Embedded, Scorer, Scores, check_classes, fit_judge
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import find_name, listing

# The share of images that may be of another class than the samples' proportions call for.
_MIX_TOLERANCE = 0.05


@dataclass(frozen=True)
class Reference:
    images: ImageSet
    compared: ImageSet
    """Those of the classes that the samples have, in about the samples' proportions."""
    judged: ImageSet | None
    """What the judge is fitted on, if class rates can be measured."""

    @classmethod
    def read(
        cls,
        images: ImageSet,
        split: str | None,
        judge: ImageSet | None,
        like: ImageFormat,
        counts: Mapping[str, int],
        owner: str,
    ) -> "Reference":
        """Bring the images to the size of `like`, and to the `counts` of the classes that `owner` has."""
        classes = list(counts)
        images = images.split(split) if split else images.training_images()
        if images.stored_sizes != {like.shape[1:]}:
            log.warning(f"The reference is resized to the samples' {like.height}×{like.width}.")
        images = compared = _brought_to(images, like)
        if classes and any(images.class_counts.values()):
            check_classes(classes, owner, images, "the reference")
            wanted = images.with_classes(classes).labels >= 0
            if (~wanted & (images.labels >= 0)).any():
                log.info(f"Comparing with the real images of the same classes only: {listing(classes, 10)}.")
                compared = images.subset(np.flatnonzero(wanted))
            compared = _in_proportion(compared, counts)
        if len(compared) < 2:
            raise InputError("The reference has only one image to compare with. Give hundreds or more.")
        judged = images if judge is None else _brought_to(judge, like)
        if not classes or sum(map(bool, judged.class_counts.values())) < 2:
            if classes and judge is not None:
                raise InputError(
                    "The judge's data has no labels of two classes or more. Sort it into a folder for each."
                )
            return cls(images, compared, None)
        check_classes(classes, owner, judged, "the judge's data")
        return cls(images, compared, _spelled_as(judged, images))

    def named_alike(self, samples: ImageSet) -> ImageSet:
        """The samples with their classes spelled as they are here, or with none if there are none here."""
        known = self.judged or self.images
        return _spelled_as(samples, known) if known.classes else samples.with_classes([])

    def scorer(
        self,
        network: FeatureNetwork,
        count: int,
        seed: int,
        max_judged: int = 2000,
        stored: Gaussian | None = None,
    ) -> Scorer:
        real = Embedded.of(self.compared.at_random(count, seed), network, keep=True)
        judge = None if self.judged is None else fit_judge(self.judged, network, max_judged, seed)
        return Scorer(network, real, judge, stored)

    def floor(self, scorer: Scorer, made: Embedded, seed: int) -> Scores | None:
        """What real images score in the samples' place: further ones if there are enough, else a part.

        A part changes the counts, so the samples are then scored again at those counts, as `samples`.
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


def _brought_to(images: ImageSet, like: ImageFormat) -> ImageSet:
    """Pixels keep their own channels and depth. Values in units need one scale."""
    return (
        images.as_format(like)
        if like.units or images.format.units
        else images.at_size(like.height, like.width)
    )


def _in_proportion(images: ImageSet, counts: Mapping[str, int]) -> ImageSet:
    """Thin out classes that are commoner here. Else perfect samples of even classes would score badly."""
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


def _spelled_as(images: ImageSet, model: ImageSet) -> ImageSet:
    known = model.classes or []
    places = {name: find_name(name, known) for name in images.classes or []}
    return images.with_classes([name if place is None else known[place] for name, place in places.items()])
