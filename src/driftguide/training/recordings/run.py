"""Training a model of recordings into a model folder."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from driftguide.checkpoints.recordings import StoredRecordings
from driftguide.checkpoints.specs import RecordingSpec
from driftguide.data.recordings.layout import Recording
from driftguide.data.recordings.profile import Profile
from driftguide.data.recordings.table import Table
from driftguide.networks.windows import Footing, WindowDenoiser, WindowGaussian
from driftguide.recipes.recipe import RecordingRecipe
from driftguide.results import Trained
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.training.loop.budget import TrainingBudget
from driftguide.training.loop.learner import Learner
from driftguide.training.loop.run import TrainingRun, summary
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.overrides import RecordingOverrides
from driftguide.training.recordings.new_recipe import new_recipe, training_lengths
from driftguide.training.recordings.task import WindowDenoising
from driftguide.training.recordings.windows import WindowSet

_VALUES_FOR_THE_GAUSSIAN = 2**25
_EXAMPLES = 600_000
_LEAST_EXAMPLES = 6400
_MOST_EPOCHS = 100
_SMALL_WINDOW = 200


def train_recordings(
    table: Table, overrides: RecordingOverrides, folder: RunFolder, budget: TrainingBudget
) -> Trained:
    """Train a model on a table's recordings, or resume the run that is in the folder."""
    fingerprint = _fingerprint(table)
    if recipe := folder.earlier_recipe(RecordingRecipe):
        folder.check_unchanged(recipe, **overrides.given(), data=fingerprint)
    else:
        folder.check_holds_no_model()
        recipe = new_recipe(table, fingerprint, overrides)
    config = recipe.network
    cuts = list(zip(table.recordings, training_lengths(table.recordings, config.length), strict=True))
    learned = [one.part(slice(length)) for one, length in cuts if length]
    profile = Profile.of(table.layout, recipe.calendar, learned, table.recordings, config.memory)
    training = WindowSet.of(profile, [(one, 0) for one in learned], config)
    if len(training) < 2:
        raise InputError(
            f"{table.sheet.title} has too few stretches of {config.length:,} steps that are at least half "
            "filled. Give a shorter `window`, or resample the table to even steps."
        )
    later = [(one, length) for one, length in cuts if length < len(one.times)]
    held_out = WindowSet.of(profile, later, config) if later else None
    folder.begin(recipe)
    log.info(
        f"Learning from {len(training):,} windows of {config.length:,} steps. "
        f"{_held_out_in_words(later, held_out)}"
    )
    gaussian = _fitted_gaussian(training)
    spec = RecordingSpec(
        profile=profile,
        network=config,
        schedule=recipe.schedule,
        learned_until={one.name: one.times[-1] for one in learned},
    )
    task = WindowDenoising(training, held_out, gaussian, recipe, folder.device)
    return {
        **RecordingRun(folder, recipe, spec, gaussian, len(training)).fit(task, budget),
        "window": config.length,
    }


@dataclass
class RecordingRun(TrainingRun[RecordingRecipe]):
    spec: RecordingSpec
    gaussian: WindowGaussian
    window_count: int

    def default_examples(self) -> int:
        config = self.recipe.network
        # A larger window shows more.
        share = min(1, _SMALL_WINDOW / (config.length * config.channels))
        return max(_LEAST_EXAMPLES, min(math.ceil(share * _EXAMPLES), _MOST_EPOCHS * self.window_count))

    def initial_network(self) -> WindowDenoiser:
        network = WindowDenoiser(self.recipe.network)
        network.gaussian.load_state_dict(self.gaussian.state_dict())
        return network

    def stored(self, learner: Learner) -> StoredRecordings:
        network, _ = learner.kept()
        assert isinstance(network, WindowDenoiser)
        return StoredRecordings(self.spec, network).described(training=summary(learner))

    def report(self, learner: Learner) -> None:
        """The held-out loss is the run's report, and the loop draws that."""


def _fingerprint(table: Table) -> str:
    digest = hashlib.sha256(repr(table.layout.names).encode())
    for one in table.recordings:
        digest.update(
            one.name.encode() + one.times.tobytes() + np.nan_to_num(one.values, nan=np.inf).tobytes()
        )
    return digest.hexdigest()


def _fitted_gaussian(training: WindowSet) -> WindowGaussian:
    config = training.config
    gaussian = WindowGaussian(config)
    room = _VALUES_FOR_THE_GAUSSIAN // ((config.memory + config.length) * config.channels)
    for footing in Footing:
        starts = training.starts[footing]
        chosen = np.sort(np.random.default_rng(0).permutation(len(starts))[:room])
        around, values, _ = training.at(starts[torch.from_numpy(chosen)], footing)
        gaussian.fit(around, values)
    return gaussian


def _held_out_in_words(later: Sequence[tuple[Recording, int]], held_out: WindowSet | None) -> str:
    if not held_out:
        return "That is too few to hold any out, so the model cannot be checked."
    return f"The last {sum(len(one.times) - length for one, length in later):,} steps are held out."
