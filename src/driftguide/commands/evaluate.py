"""`evaluate`: how close samples are to real images."""

from typing import Any, Unpack

from driftguide import options
from driftguide.commands.inputs import Data, as_images, is_recording, manifest_of
from driftguide.data.image_set import ImageSet
from driftguide.evaluation.evaluator import Evaluator
from driftguide.evaluation.statistics import Statistics
from driftguide.generation.samples import Samples
from driftguide.kinds.registry import kind_of
from driftguide.results import Evaluation
from driftguide.support.declarations import takes_options
from driftguide.support.errors import InputError

_DEFAULT_REFERENCE_COUNT = 2000
_MAX_IMAGES = 200_000


@takes_options
def evaluate(samples: Data, reference: Data, **asked: Unpack[options.Evaluate]) -> Evaluation | Any:
    """Fréchet distance, KID, precision, recall and class rate, with `errors`, a `floor` and `per_class`.

    The options for reading data are the reference's. With Inception's features, the `mu` and `sigma` of an
    .npz that is given by its path make the FID. Recordings get `RecordingScores` instead.
    """
    manifest = manifest_of(samples)
    if manifest.get("noun") == "recordings" or is_recording(reference, asked):
        from driftguide.commands.evaluate_recordings import (
            evaluate_recordings,  # Images would wait for pandas.
        )

        return evaluate_recordings(samples, reference, asked)
    made = _read_samples(samples, asked)
    kind = kind_of(made.format)
    evaluator = Evaluator(
        measures=kind.measures,
        draw=kind.picture,
        features=asked["features"],
        device=asked.get("device"),
        batch_size=asked.get("batch_size"),
        reference_count=_reference_count(asked.get("reference_count"), len(made)),
        split=asked.get("split"),
        seed=asked["seed"],
        out=asked.get("out"),
        crop=manifest.get("crop"),
    )
    statistics = Statistics.stored_in(reference)
    if statistics and not statistics.beside_images:
        if unusable := asked.keys() & {"split", "reference_count", "judge"}:
            raise InputError(f"{statistics.path} holds statistics and no images. Drop `{min(unusable)}`.")
        return evaluator.against_statistics(made, statistics)
    data = as_images(reference, asked, need_labels=any(made.class_counts.values()), like=made.format)
    judge = as_images(asked["judge"], {}, like=made.format) if "judge" in asked else None
    return evaluator.against_data(made, data, judge, statistics)


def _read_samples(samples: Data, asked: options.Evaluate) -> ImageSet:
    """Samples in files share the reference's options for the shape of an array, but not those for labels."""
    in_memory = isinstance(samples, Samples | ImageSet)
    shape = {} if in_memory else {"signals": asked.get("signals"), "channels": asked.get("channels")}
    if asked.get("ignore_classes"):
        return as_images(samples, shape, need_labels=False).with_classes([])
    return as_images(samples, shape)


def _reference_count(given: int | None, samples: int) -> int:
    if samples < 2:
        raise InputError(
            "One image has no spread to compare. Give at least 2 samples, and hundreds to trust."
        )
    count = given or max(_DEFAULT_REFERENCE_COUNT, samples)
    if count < 2 or max(count, samples) > _MAX_IMAGES:
        raise InputError(
            f"Give 2 to {_MAX_IMAGES:,} samples and reference images, not {samples:,} and {count:,}."
        )
    return count
