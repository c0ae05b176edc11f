"""The real images that `evaluate` and `tune` measure against."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.noise import Stream, generator
from driftguide.evaluation.features import FeatureNetwork
from driftguide.evaluation.scorer import Embedded, Scorer, Scores, check_classes, fit_judge
from driftguide.pipeline.inputs import Data, as_images
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing


@dataclass(frozen=True)
class Reference:
    images: ImageSet
    compared: ImageSet
    """Those of the classes that the samples have."""
    judged: ImageSet | None
    """What the judge is fitted on, if class rates can be measured."""

    @classmethod
    def read(
        cls,
        data: Data,
        split: str | None,
        judge: Data | None,
        like: ImageFormat,
        classes: Sequence[str],
        owner: str,
    ) -> "Reference":
        """Bring the images to the size of `like`, and check that they know the `classes` that `owner` has."""
        images = as_images(data)
        images = images.split(split) if split else images.training_images()
        if images.stored_sizes != {like.shape[1:]}:
            log.warning(f"The reference is resized to the samples' {like.height}×{like.width}.")
        images = compared = images.at_size(like.height, like.width)
        if classes and any(images.class_counts.values()):
            check_classes(classes, owner, images, "the reference")
            wanted = images.with_classes(classes).labels >= 0
            if (~wanted & (images.labels >= 0)).any():
                log.info(f"Comparing with the real images of the same classes only: {listing(classes, 10)}.")
                compared = images.subset(np.flatnonzero(wanted))
        if len(compared) < 2:
            raise InputError("The reference has only one image to compare with. Give hundreds or more.")
        judged = images if judge is None else as_images(judge).at_size(like.height, like.width)
        if not classes or sum(map(bool, judged.class_counts.values())) < 2:
            return cls(images, compared, None)
        check_classes(classes, owner, judged, "the judge's data")
        return cls(images, compared, _spelled_as(judged, images))

    def named_alike(self, samples: ImageSet) -> ImageSet:
        """The samples with their classes spelled as they are here, or with none if there are none here."""
        known = self.judged or self.images
        return _spelled_as(samples, known) if known.classes else samples.with_classes([])

    def scorer(self, network: FeatureNetwork, count: int, seed: int, most_judged: int = 2000) -> Scorer:
        real = Embedded.of(self.compared.at_random(count, seed), network, keep=True)
        judge = None if self.judged is None else fit_judge(self.judged, network, most_judged, seed)
        return Scorer(network, real, judge)

    def floor(self, scorer: Scorer, samples: int, seed: int) -> Scores | None:
        """What real images score in the samples' place: further ones if there are enough, else a part."""
        used = len(scorer.real)
        if len(self.compared) >= used + samples:
            spare = self.compared.subset(self.compared.random_order(seed)[used : used + samples])
            scores = scorer.overall(Embedded.of(spare, scorer.network, keep=True))
        elif (taken := min(samples, used // 2)) > 1:
            order = generator(seed, 1, Stream.SUBSET).permutation(used).tolist()
            scores = scorer.overall(scorer.real.rows(order[:taken]), scorer.real.rows(order[taken:]))
        else:
            return None
        if scorer.judge:
            # The judge may have been fitted on those very images, which would flatter it.
            accuracy = scorer.judge.held_out_accuracy(self.compared.class_names)
            scores["class_rate"], scores["errors"]["class_rate"] = accuracy or (None, None)
        return scores


def _spelled_as(images: ImageSet, model: ImageSet) -> ImageSet:
    spellings = {fold(name): name for name in model.classes or []}
    return images.with_classes([spellings.get(fold(name), name) for name in images.classes or []])
