"""`train_classifier`: from labelled images and a model to a model folder that samples by class."""

from typing import Unpack

from driftguide import options
from driftguide.checkpoints.loading import load_denoiser
from driftguide.commands.inputs import Data, as_images
from driftguide.options import Source
from driftguide.results import TrainedClassifier
from driftguide.support.declarations import only, takes_options
from driftguide.support.devices import choose_device
from driftguide.training.classifier.run import fit_classifier
from driftguide.training.classifier.start import make_room
from driftguide.training.inputs.preparation import with_learnable_classes
from driftguide.training.loop.budget import TrainingBudget
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.overrides import ClassifierOverrides


@takes_options
def train_classifier(
    data: Data, model: Source, out: options.ModelFolder, **asked: Unpack[options.TrainClassifier]
) -> TrainedClassifier:
    """Train a noise-aware classifier for `model`, or resume its run. `out` may be the model's own folder."""
    budget = TrainingBudget(**only(options.Budget, asked))
    overrides = ClassifierOverrides(**only(options.ClassifierChoices, asked))
    with RunFolder.locked(out, "classifier", choose_device(asked.get("device"))) as folder:
        denoiser = load_denoiser(model, asked)
        images = as_images(data, asked, size=denoiser.spec.image.shape[1:], like=denoiser.spec.image)
        named = asked.get("label_column")
        column = str(named if isinstance(named, str | int) else named[0]) if named else None
        images = with_learnable_classes(images, "A classifier", column)
        make_room(folder, denoiser)
        return fit_classifier(images, denoiser, overrides, folder, budget, column=column)
