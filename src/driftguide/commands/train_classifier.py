"""`train_classifier`: from labelled images and a model to a model folder that samples by class."""

from typing import Unpack

from driftguide import options
from driftguide.checkpoints.loading import load_denoiser
from driftguide.checkpoints.sources import AnyDenoiser
from driftguide.commands.inputs import Data, as_images
from driftguide.data.image_set import ImageSet
from driftguide.kinds.registry import kind_of
from driftguide.options import Source
from driftguide.results import TrainedClassifier, TrainedLocator
from driftguide.support.console import log
from driftguide.support.declarations import only, takes_options
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError
from driftguide.training.classifier.run import fit_classifier
from driftguide.training.classifier.start import make_room
from driftguide.training.inputs.preparation import with_learnable_classes
from driftguide.training.locator.run import LocatorRequest, fit_locator
from driftguide.training.locator.sound_class import sound_class
from driftguide.training.loop.budget import TrainingBudget
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.overrides import ClassifierOverrides

_TRIAL_STEPS = 500
_TRIAL_MINUTES = 2


@takes_options
def train_classifier(
    data: Data, model: Source, out: options.ModelFolder, **asked: Unpack[options.TrainClassifier]
) -> TrainedClassifier:
    """Train a noise-aware classifier for `model`, or resume its run. `out` may be the model's own folder.

    A model of crops also gets a locator, if one of the classes is that of images without defects.
    """
    budget = TrainingBudget(**only(options.Budget, asked))
    overrides = ClassifierOverrides(**only(options.ClassifierChoices, asked))
    with RunFolder.locked(out, "classifier", choose_device(asked.get("device"))) as folder:
        denoiser = load_denoiser(model, asked)
        seen = denoiser.without_decoder().image
        images = as_images(data, asked, size=seen.shape[1:], like=seen)
        named = asked.get("label_column")
        column = str(named if isinstance(named, str | int) else named[0]) if named else None
        images = with_learnable_classes(images, "A classifier", column)
        make_room(folder, denoiser)
        request = LocatorRequest(
            **only(options.Defects, asked), effort=_locator_effort(budget), seed=overrides.seed or 0
        )
        locates = _wants_a_locator(denoiser, images, request)
        result = fit_classifier(images, denoiser, overrides, folder, budget, column=column)
        if locates and (
            locator := folder.world.on_leader(
                lambda: _locator(images.as_format(denoiser.spec.image), request, folder)
            )
        ):
            result["locator"] = locator
        return result


def _locator_effort(budget: TrainingBudget) -> float:
    """A trial run of the classifier shortens the locator's too."""
    if budget.steps:
        return min(1, budget.steps / _TRIAL_STEPS)
    return min(1, (budget.minutes or _TRIAL_MINUTES) / _TRIAL_MINUTES)


def _wants_a_locator(denoiser: AnyDenoiser, images: ImageSet, request: LocatorRequest) -> bool:
    """Whether the model is of crops of pictures with classes. A wrong request is refused before any work."""
    suits = denoiser.spec.crops and kind_of(images.format).has_picture_files and images.classes
    if request.is_named and not suits:
        raise InputError(
            "`sound` and `features` are for classes of pictures, and a model of `crop`s. Drop them."
        )
    if request.is_named:
        sound_class(images.training_images(), request.sound)
    return bool(suits)


def _locator(images: ImageSet, request: LocatorRequest, folder: RunFolder) -> TrainedLocator | None:
    """A locator beside the classifier. If no option asked for one, the run succeeds without."""
    try:
        return fit_locator(images, request, folder.out, folder.device)
    except InputError as error:
        if request.is_named:
            raise
        log.warning(f"The classifier is saved, but no new locator of defects. {error}")
        return None
