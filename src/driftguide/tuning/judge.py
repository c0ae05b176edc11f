"""The judge of `tune`, which scores samples against real data and has no part in steering them."""

from collections.abc import Sequence

from driftguide.evaluation.features import FeatureNetwork
from driftguide.evaluation.metrics import share
from driftguide.evaluation.reference import Reference
from driftguide.evaluation.scorer import Embedded, ScoreRow
from driftguide.evaluation.targets import TargetJudge
from driftguide.generation.samples import Samples
from driftguide.results import Json

REFERENCE_IMAGES = 1000


class SampleJudge:
    """With `targets`, which hold each sample's, the class rate is the share of samples that meet them all."""

    def __init__(self, real: Reference, features: FeatureNetwork, targets: Sequence[Json], seed: int) -> None:
        self._real = real
        self._features = features
        self._targets = targets
        self._scorer = real.scorer(features, REFERENCE_IMAGES, seed, REFERENCE_IMAGES)
        self._target_judge = None
        if targets:
            reference = real.images.at_random(REFERENCE_IMAGES, seed)
            self._target_judge = TargetJudge(reference, features, list(targets[0]))

    def __call__(self, samples: Samples) -> ScoreRow:
        made = Embedded.of(self._real.named_alike(samples.as_data()), self._features, keep=False)
        scores = self._scorer.overall(made)
        if self._target_judge:
            met = self._target_judge.agrees(made.features, self._targets)
            scores["class_rate"], scores["errors"]["class_rate"] = share(met)
        return scores

    @property
    def chance(self) -> float:
        """The class rate of samples that are not steered at all."""
        if self._target_judge:
            return self._target_judge.chance(self._targets)
        assert self._real.judged is not None
        return 1 / len(self._real.judged.classes or [])
