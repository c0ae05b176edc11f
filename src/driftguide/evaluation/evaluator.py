"""The whole report on a set of samples: against real data, or against its stored statistics."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.evaluation import copies, papers
from driftguide.evaluation.crops import look_like_crops, random_crops
from driftguide.evaluation.features import FeatureNetwork
from driftguide.evaluation.measures import Device, Measures
from driftguide.evaluation.reference import Reference
from driftguide.evaluation.scorer import Embedded, frechet_alone
from driftguide.evaluation.statistics import Statistics
from driftguide.options import Source
from driftguide.results import Evaluation, Json
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import report_folder, write_json

RESULT = "eval.json"


@dataclass(frozen=True)
class Evaluator:
    """The options of `evaluate` that remain once its data is read."""

    measures: Measures
    draw: Callable[[Tensor], Image.Image]
    """Makes a picture of one item."""
    features: str | FeatureNetwork
    device: Device
    batch_size: int | None
    reference_count: int
    split: str | None
    seed: int
    out: Source | None
    crop: int | None = None
    """The side of the crops that the samples' model learned from, if their run says so."""

    def against_data(
        self, samples: ImageSet, data: ImageSet, judge: ImageSet | None, statistics: Statistics | None
    ) -> Evaluation:
        """Every measure against real `data`. If `judge` is given, the judge of classes is fitted on that."""
        measures = self.measures
        samples = measures.conform_samples(samples, data.format)
        are_crops = self._are_crops(samples, data)
        find_copies = copies.find_copied_crops if are_crops else copies.find_copies
        searched, unseen = self._searched(data)
        if are_crops:
            wanted = self.reference_count + len(samples)
            data = random_crops(data, samples.format, wanted)
            judge = judge and random_crops(judge, samples.format, wanted)
        real = self._reference(samples, data, judge)
        folder = report_folder(self.out, [RESULT, *copies.FILES])
        network = measures.network(self.features, self.device, self.batch_size)

        mismatch = statistics.mismatch(network, self.split) if statistics else None
        stored = statistics.moments if statistics and not mismatch else None
        scorer = real.scorer(network, self.reference_count, self.seed, stored=stored)
        made = Embedded.of(real.named_alike(samples), network, keep=False)
        result = scorer.overall(made) | network.extra_scores(made.features)
        result["floor"] = real.floor(scorer, made, self.seed)
        result |= {"per_class": scorer.per_class(made), "features": network.name}

        obstacle = mismatch
        if are_crops:
            obstacle = "the reference is cut into crops"
        elif stored and data.stored_sizes != {samples.format.shape[1:]}:
            obstacle = "the reference's mu and sigma are of images of another size"
        elif not statistics and len(scorer.real) < max(len(real.images), papers.MIN_REFERENCE):
            obstacle = "papers use the whole of a large reference"
        result |= papers.comparability(network, len(samples), obstacle)
        result |= {"stored_statistics": stored is not None, "seed": self.seed, "split": self.split}
        result["crops"] = are_crops
        spare = data.spare_split()
        own = measures.own_scores(made, scorer, self._drawn(real.compared), spare and self._drawn(spare))
        result |= own | {"floor": result["floor"] and result["floor"] | own.get("floor", {})}

        found = find_copies(samples, searched, unseen)
        if folder:
            found.write(folder, self.draw)
        return _reported(result | found.summary(), folder)

    def against_statistics(self, samples: ImageSet, statistics: Statistics) -> Evaluation:
        """The Fréchet distance and the network's own scores, which need no real images."""
        network = self.measures.network(self.features, self.device, self.batch_size)
        if mismatch := statistics.mismatch(network):
            raise InputError(
                f"{statistics.path} holds no images, and {mismatch}. Change `features` or `reference`."
            )
        folder = report_folder(self.out, [RESULT])
        features = network(samples)
        result = frechet_alone(features, statistics.moments) | network.extra_scores(features)
        result |= {"floor": None, "per_class": {}, "features": network.name, "stored_statistics": True}
        return _reported(result | papers.comparability(network, len(samples), None), folder)

    def _reference(self, samples: ImageSet, data: ImageSet, judge: ImageSet | None) -> Reference:
        classes = {name: count for name, count in samples.class_counts.items() if count}
        real = Reference.read(
            data, self.split, judge, samples.format, self.measures, classes, "The samples have"
        )
        if classes and not real.judged:
            log.warning(
                "The reference has no labels of two classes or more, so there is no class rate. Sort it into "
                "a folder for each class, or give `judge`."
            )
        return real

    def _are_crops(self, samples: ImageSet, data: ImageSet) -> bool:
        side = samples.format.height
        if self.crop == side == samples.format.width:
            reason = "their model learned from crops"
        elif look_like_crops(samples, data):
            reason = "their detail fits crops of the reference, and not its whole images"
        else:
            return False
        log.info(f"The samples are compared with crops of {side}×{samples.format.width}, as {reason}.")
        return True

    def _searched(self, data: ImageSet) -> tuple[ImageSet, ImageSet | None]:
        """The training images, where copies are sought whichever split is scored, and any held-out ones."""
        if "train" in data.splits:
            return data.split("train"), data.spare_split()
        return data.split(self.split) if self.split else data.training_images(), None

    def _drawn(self, images: ImageSet) -> ImageSet:
        """As many random images as are compared, in their stored order."""
        return images.subset(np.sort(images.random_order(self.seed)[: self.reference_count]))


def _reported(result: Json, folder: Path | None) -> Evaluation:
    if folder:
        write_json(folder / RESULT, result)
    return cast(Evaluation, result | {"out": folder and str(folder)})
