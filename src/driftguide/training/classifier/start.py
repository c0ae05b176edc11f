"""Starting or resuming a classifier's run: room in its folder, its kind and its recipe."""

from driftguide.backbones.latents import Latents
from driftguide.checkpoints.sources import AnyDenoiser, holds_autoencoder, holds_denoiser, read_denoiser
from driftguide.checkpoints.specs import ClassifierSpec
from driftguide.data.image_set import ImageSet
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.recipes.recipe import ClassifierRecipe
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import exists
from driftguide.training.classifier.kinds.convolutional import ConvolutionalKind
from driftguide.training.classifier.kinds.feature_head import FeatureHeadKind, has_features
from driftguide.training.classifier.kinds.kind import ClassifierKind, typical_class_size
from driftguide.training.classifier.kinds.on_latents import LatentKind
from driftguide.training.classifier.kinds.patches import PatchKind
from driftguide.training.classifier.teaching import TeacherLabels
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.overrides import ClassifierOverrides

KINDS: tuple[type[ClassifierKind], ...] = (PatchKind, FeatureHeadKind, LatentKind, ConvolutionalKind)
"""The default is the first kind that suits the denoiser and the data."""


def make_room(folder: RunFolder, denoiser: AnyDenoiser) -> ClassifierRecipe | None:
    """Refuse a folder whose models would be lost, and return the recipe of a run to resume.

    A head that was trained on earlier weights of the folder's own denoiser is of no use, and is set aside.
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
        folder.check_unchanged(earlier, denoiser=denoiser.digest)
    if not earlier and folder.holds_its_model():
        raise InputError(f"{out} already holds a classifier, which would be lost. Choose another `out`.")
    return earlier


def kind_and_recipe(
    images: ImageSet,
    denoiser: AnyDenoiser,
    overrides: ClassifierOverrides,
    folder: RunFolder,
    teaching: TeacherLabels | None,
) -> tuple[ClassifierKind, ClassifierRecipe]:
    """The kind and recipe of the run that is in the folder, or else those of a new run."""
    backbone = denoiser.backbone(folder.device, "The model")
    earlier = folder.earlier_recipe(ClassifierRecipe)
    training = images.training_images()
    name = earlier.kind if earlier else overrides.kind
    allowed = [kind(denoiser, backbone, folder, teaching) for kind in KINDS if name in (None, kind.NAME)]
    kind = next((kind for kind in allowed if kind.suits(training)), allowed[-1])
    schedule = _schedule(denoiser)
    if earlier:
        folder.check_unchanged(
            earlier,
            **overrides.given(),
            data=images.fingerprint,
            image=images.format,
            schedule=schedule,
            latents=backbone.codec.digest if isinstance(backbone.codec, Latents) else None,
        )
        return kind, earlier

    kind.check()
    log.info(
        f"A typical class has {typical_class_size(training):,} images. "
        f"The classifier is {kind.DESCRIPTION} (`kind` {kind.NAME})."
    )
    outputs = sum(attribute.outputs for attribute in images.attributes) or len(images.classes or [])
    recipe = ClassifierRecipe(
        **dict(kind.defaults(training, outputs)),
        kind=kind.NAME,
        data=images.fingerprint,
        image=images.format,
        schedule=schedule,
        attributes=list(images.attributes),
        spares_scarce=True,
    )
    return kind, recipe.changed(**overrides.given())


def _schedule(denoiser: AnyDenoiser) -> ScheduleSpec:
    """A classifier is told the noise's strength and not the time, so any schedule that covers it will do."""
    return denoiser.spec.schedule if has_features(denoiser) else ScheduleSpec(kind="linear", timesteps=1000)
