"""Training a noise-aware classifier into a model folder."""

import math
import statistics
from dataclasses import replace
from typing import Any, TypeGuard

from driftguide.backbones.backbone import Backbone
from driftguide.backbones.latents import Latents
from driftguide.backbones.network import UNetBackbone
from driftguide.checkpoints.sources import AnyDenoiser, holds_autoencoder, holds_denoiser, read_denoiser
from driftguide.checkpoints.specs import ClassifierSpec
from driftguide.checkpoints.stored import StoredDenoiser, classifier_network
from driftguide.data.image_set import ImageSet
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.results import TrainedClassifier
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import exists
from driftguide.training.classifier.accuracy import hold_out
from driftguide.training.classifier.kinds.on_latents import as_latents, measure_space
from driftguide.training.classifier.losses import (
    FeatureClassifying,
    PatchClassifying,
    PixelClassifying,
    balanced_examples,
)
from driftguide.training.classifier.publisher import Publisher
from driftguide.training.classifier.teaching import TeacherLabels
from driftguide.training.denoiser import presets
from driftguide.training.loop.budget import Budget
from driftguide.training.loop.run import check_flip, fit, signal_bands
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.loop.task import Task
from driftguide.training.recipes import ClassifierRecipe
from driftguide.tuning.directions import class_directions
from driftguide.tuning.strength import fit_strength

DEFAULT_MINUTES = {"convolutional": 5, "feature-head": 2, "patches": 5}
_MAX_HELD_OUT = {"convolutional": 1000, "feature-head": 100, "patches": 100}
_MEANINGS = {
    "convolutional": "a convolutional network",
    "feature-head": "a head on the denoiser's features",
    "patches": "one of patches, at the images' own resolution",
}


def fit_classifier(
    images: ImageSet,
    denoiser: AnyDenoiser,
    stated: dict[str, Any],
    folder: RunFolder,
    budget: Budget,
    teaching: TeacherLabels | None = None,
    column: str | None = None,
) -> TrainedClassifier:
    """Call `make_room` first. With `teaching`, each example takes its label from that teacher."""
    images = images.as_format(denoiser.spec.image)
    backbone = denoiser.backbone(folder.device, "The model")
    stated = {"teacher": None, **stated}
    check_flip(images.format, stated)
    stated |= {"data": images.fingerprint, "image": images.format, "schedule": _schedule(denoiser)}
    recipe = folder.resume_or_start(
        ClassifierRecipe, stated, lambda: _new_recipe(images, denoiser, backbone, stated), lambda: None
    )
    training, held_out = hold_out(images, _MAX_HELD_OUT[recipe.kind])
    log.info(f"Learning from {len(training):,} labelled images, and measuring on {len(held_out):,} others.")
    folder.world.on_leader(lambda: holds_denoiser(folder.out) or denoiser.place(folder.out))

    if recipe.kind != "patches" and not recipe.latents:
        training = training.resized_once()
        held_out = held_out.resized_once()
    real = _comparable(training, recipe, backbone, teaching)
    clearest = teaching.clearest if teaching else training.without_attributes()
    directions = folder.world.on_leader(lambda: class_directions(backbone, clearest))
    known = {"column": column or "label", "bands": signal_bands(training), **denoiser.references(folder.out)}
    if isinstance(backbone.codec, Latents) and recipe.latents:
        folder.check_unchanged(
            recipe, {"latents": recipe.latents.model_copy(update={"digest": backbone.codec.digest})}
        )
        training = as_latents(training, backbone.codec, recipe.latents, flip=recipe.flip)
        held_out = as_latents(held_out, backbone.codec, recipe.latents)
    known |= {"directions_for": denoiser.digest, "spectrum": directions.spectrum} if directions else {}
    publisher = Publisher(
        folder, recipe, backbone, held_out, known, directions.profiles if directions else None
    )
    spare = 0 if isinstance(real, str) and not teaching else budget.spare
    result = fit(
        lambda: classifier_network(recipe.network),
        _task(training, recipe, backbone, folder, teaching),
        recipe,
        folder,
        replace(budget, default_minutes=DEFAULT_MINUTES[recipe.kind], spare=spare),
        publisher.stored,
        publisher.report,
    )
    accuracies, scores = folder.world.on_leader(lambda: (publisher.accuracies, publisher.scores))
    strength = folder.world.on_leader(
        lambda: fit_strength(folder.path, backbone, publisher.recommended(), real)
    )
    return {
        **result,
        "kind": recipe.kind,
        "accuracy_by_noise": accuracies,
        "attributes": [one.facts(scores.get(one.name)) for one in recipe.attributes],
        "strength": strength,
    }


def has_features(denoiser: AnyDenoiser) -> TypeGuard[StoredDenoiser]:
    """Whether a head can read it: it is our own U-Net, and counts time in steps."""
    return isinstance(denoiser, StoredDenoiser) and not denoiser.spec.schedule.build().is_continuous


def make_room(folder: RunFolder, denoiser: AnyDenoiser) -> ClassifierRecipe | None:
    """Refuse a folder whose models would be lost, and return the recipe of a run to resume.

    A head on features that the folder's own denoiser no longer has is of no use, and is set aside.
    """
    out = folder.out

    def stale_head() -> str | None:
        if (holds_denoiser(out) or holds_autoencoder(out)) and read_denoiser(out).digest != denoiser.digest:
            raise InputError(f"{out} holds another denoiser than `model`. Give it as both, or another `out`.")
        if not (holds_denoiser(out) and exists(out / "classifier.json")):
            return None
        trained_on = ClassifierSpec.read(out / "classifier.json").denoiser_digest
        return None if trained_on == denoiser.digest else trained_on

    if digest := folder.world.on_leader(stale_head):
        log.info("The denoiser has changed since its classifier was trained, so that is fitted again.")
        folder.retire(digest)
    earlier = folder.earlier_recipe(ClassifierRecipe)
    if earlier and earlier.denoiser:
        folder.check_unchanged(earlier, {"denoiser": denoiser.digest})
    if not earlier and folder.holds_its_model():
        raise InputError(f"{out} already holds a classifier, which would be lost. Choose another `out`.")
    return earlier


def _schedule(denoiser: AnyDenoiser) -> ScheduleSpec:
    """A classifier is told the noise's strength and not the time, so any schedule that covers it will do."""
    return denoiser.spec.schedule if has_features(denoiser) else ScheduleSpec(kind="linear", timesteps=1000)


def _new_recipe(
    images: ImageSet, denoiser: AnyDenoiser, backbone: Backbone, stated: dict[str, Any]
) -> ClassifierRecipe:
    training = images.training_images()
    counts = list(training.class_counts.values()) or [int(training.is_labelled.sum())]
    outputs = sum(attribute.outputs for attribute in images.attributes) or len(counts)
    typical = statistics.median_low(counts)
    unet = denoiser.spec.network if has_features(denoiser) else None
    few = typical < presets.FEW_LABELS and unet and unet.null_label and not images.format.units
    # A head's features hide brightness and size, which a number often is.
    few = few and not any(attribute.range for attribute in images.attributes)
    kind = stated.get("kind", "patches" if backbone.crops else "feature-head" if few else "convolutional")
    if backbone.crops and stated["teacher"]:
        raise InputError(
            "A model of crops learns its classifier from labels. Use `driftguide train-classifier`."
        )
    if (kind == "patches") != backbone.crops:
        raise InputError(
            "The `kind` patches is the one for a model that was trained with `crop`. Drop `kind`."
        )
    if kind == "feature-head" and not unet:
        raise InputError("A head cannot read a latent pipeline or a model in continuous time. Drop `kind`.")
    log.info(f"A typical class has {typical:,} images. The classifier is {_MEANINGS[kind]} (`kind` {kind}).")
    tied = {"kind": kind, "attributes": images.attributes, "denoiser": None}
    if isinstance(backbone.codec, Latents):
        defaults = presets.latent_classifier_defaults(backbone.codec.shape, outputs)
        tied["latents"] = measure_space(training, backbone.codec)
    elif unet and kind == "feature-head":
        defaults = presets.head_defaults(images.format, outputs, unet)
        tied["denoiser"] = denoiser.digest
    else:
        defaults = presets.classifier_defaults(kind, images.format, outputs)
    return ClassifierRecipe.parse(defaults | tied | stated, "Training settings")


def _task(
    training: ImageSet,
    recipe: ClassifierRecipe,
    backbone: Backbone,
    folder: RunFolder,
    teaching: TeacherLabels | None,
) -> Task[Any]:
    if recipe.latents:
        # Mirrored images are among the latents already, and a teacher takes no latents.
        on_latents = recipe.model_copy(update={"flip": False, "image": training.format})
        return PixelClassifying(balanced_examples(training, on_latents, None), on_latents, folder.device)
    source = balanced_examples(training, recipe, teaching and teaching.teacher)
    if recipe.kind == "feature-head":
        assert isinstance(backbone, UNetBackbone)
        return FeatureClassifying(source, recipe, backbone.tuned(), folder.device, folder.world)
    if recipe.kind == "patches":
        return PatchClassifying(source, recipe, folder.device, max(map(math.prod, training.stored_sizes)))
    return PixelClassifying(source, recipe, folder.device)


def _comparable(
    training: ImageSet, recipe: ClassifierRecipe, backbone: Backbone, teaching: TeacherLabels | None
) -> ImageSet | str:
    """The images to fit the strength against, or the reason why there are none."""
    if recipe.kind == "patches":
        return "its samples are crops, which have no labels to compare them by"
    if recipe.image.is_series:
        return "signals are guided gently, so that they stay as varied as real ones"
    if backbone.takes_prompts:
        return "its samples depend on a prompt, and cannot be compared without one"
    if not training.classes:
        return "it has no classes to compare samples with"
    if teaching and not teaching.believed:
        return "the teacher is sure of too few images to compare samples with"
    return training.without_attributes()
