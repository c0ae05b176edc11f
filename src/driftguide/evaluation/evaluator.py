"""The whole report on a set of samples: against real data, or against its stored statistics."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

from PIL import Image
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.evaluation import copies, papers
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

    def against_data(
        self, samples: ImageSet, data: ImageSet, judge: ImageSet | None, statistics: Statistics | None
    ) -> Evaluation:
        """Every measure against real `data`. If `judge` is given, the judge of classes is fitted on that."""
        measures = self.measures
        samples = measures.conform_samples(samples, data.format)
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
        if stored and data.stored_sizes != {samples.format.shape[1:]}:
            obstacle = "the reference's mu and sigma are of images of another size"
        elif not statistics and len(scorer.real) < max(len(real.images), papers.MIN_REFERENCE):
            obstacle = "papers use the whole of a large reference"
        result |= papers.comparability(network, len(samples), obstacle)
        result |= {"stored_statistics": stored is not None, "seed": self.seed, "split": self.split}
        result |= measures.own_scores(made, scorer, partial(self._held_out, data, samples.format))

        found = _copies(samples, data, real)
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

    def _held_out(self, data: ImageSet, like: ImageFormat) -> ImageSet | None:
        spare = data.spare_split()
        return spare and spare.as_format(like).at_random(self.reference_count, self.seed)


def _copies(samples: ImageSet, data: ImageSet, real: Reference) -> copies.Copies:
    """Seek copies among the training images, whichever split the samples are scored against."""
    if "train" in data.splits:
        return copies.find_copies(samples, data.split("train").as_format(samples.format), data.spare_split())
    return copies.find_copies(samples, real.images, None)


def _reported(result: Json, folder: Path | None) -> Evaluation:
    if folder:
        write_json(folder / RESULT, result)
    return cast(Evaluation, result | {"out": folder and str(folder)})
