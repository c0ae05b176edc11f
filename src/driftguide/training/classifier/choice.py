"""Choosing the kind of a classifier, and making its recipe."""

from driftguide.checkpoints.sources import AnyDenoiser
from driftguide.data.image_set import ImageSet
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.support.console import log
from driftguide.training.classifier.kinds.convolutional import ConvolutionalKind
from driftguide.training.classifier.kinds.feature_head import FeatureHeadKind, has_features
from driftguide.training.classifier.kinds.kind import ClassifierKind, typical_class_size
from driftguide.training.classifier.kinds.on_latents import LatentKind
from driftguide.training.classifier.kinds.patches import PatchKind
from driftguide.training.classifier.teaching import TeacherLabels
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.overrides import ClassifierOverrides
from driftguide.training.recipes import ClassifierRecipe

KINDS: tuple[type[ClassifierKind], ...] = (PatchKind, FeatureHeadKind, LatentKind, ConvolutionalKind)
"""The default is the first kind that suits the denoiser and the data."""


def kind_and_recipe(
    images: ImageSet,
    denoiser: AnyDenoiser,
    overrides: ClassifierOverrides,
    folder: RunFolder,
    teaching: TeacherLabels | None,
) -> tuple[ClassifierKind, ClassifierRecipe]:
    """The kind and recipe of the run that is in the folder, or else those of a new run."""
    backbone = denoiser.backbone(folder.device, "The model")
    kinds = [kind(denoiser, backbone, folder, teaching) for kind in KINDS]
    data = images.fingerprint
    schedule = _schedule(denoiser)
    if earlier := folder.earlier_recipe(ClassifierRecipe):
        folder.check_unchanged(
            earlier, **overrides.given(), data=data, image=images.format, schedule=schedule
        )
        return next(kind for kind in kinds if kind.made(earlier)), earlier

    training = images.training_images()
    allowed = [kind for kind in kinds if overrides.kind in (None, kind.NAME)]
    kind = next((kind for kind in allowed if kind.suits(training)), allowed[-1])
    kind.check()
    log.info(
        f"A typical class has {typical_class_size(training):,} images. "
        f"The classifier is {kind.DESCRIPTION} (`kind` {kind.NAME})."
    )
    outputs = sum(attribute.outputs for attribute in images.attributes) or len(images.classes or [])
    recipe = ClassifierRecipe(
        **dict(kind.defaults(training, outputs)),
        kind=kind.NAME,
        data=data,
        image=images.format,
        schedule=schedule,
        attributes=list(images.attributes),
    )
    return kind, recipe.changed(**overrides.given())


def _schedule(denoiser: AnyDenoiser) -> ScheduleSpec:
    """A classifier is told the noise's strength and not the time, so any schedule that covers it will do."""
    return denoiser.spec.schedule if has_features(denoiser) else ScheduleSpec(kind="linear", timesteps=1000)
