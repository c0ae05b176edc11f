"""Training a noise-aware classifier into a model folder."""

from dataclasses import replace

from driftguide.checkpoints.sources import AnyDenoiser, holds_autoencoder, holds_denoiser, read_denoiser
from driftguide.checkpoints.specs import ClassifierSpec
from driftguide.data.image_set import ImageSet
from driftguide.results import TrainedClassifier
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import exists
from driftguide.training import series
from driftguide.training.classifier.choice import kind_and_recipe
from driftguide.training.classifier.run import ClassifierRun
from driftguide.training.classifier.teaching import TeacherLabels
from driftguide.training.inputs.held_out import hold_out_by_class
from driftguide.training.loop.budget import TrainingBudget
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.overrides import ClassifierOverrides
from driftguide.training.recipes import ClassifierRecipe
from driftguide.tuning.directions import class_directions
from driftguide.tuning.strength import SHARE_OF_BUDGET, fit_strength


def fit_classifier(
    images: ImageSet,
    denoiser: AnyDenoiser,
    overrides: ClassifierOverrides,
    folder: RunFolder,
    budget: TrainingBudget,
    teaching: TeacherLabels | None = None,
    column: str | None = None,
) -> TrainedClassifier:
    """Train a classifier for the denoiser, or resume its run, and fit its strength. Call `make_room` first.

    With `teaching`, each example takes its label from that teacher. `column` is what the labels are called.
    """
    images = images.as_format(denoiser.spec.image)
    series.check_flip(images.format, overrides)
    kind, recipe = kind_and_recipe(images, denoiser, overrides, folder, teaching)
    folder.begin(recipe)
    training, held_out = hold_out_by_class(images, kind.MAX_HELD_OUT)
    log.info(f"Learning from {len(training):,} labelled images, and measuring on {len(held_out):,} others.")
    on_leader = folder.world.on_leader
    on_leader(lambda: holds_denoiser(folder.out) or denoiser.place(folder.out))

    training = kind.prepared(training)
    held_out = kind.prepared(held_out)
    clearest = teaching.clearest if teaching else training.without_attributes()
    directions = on_leader(lambda: class_directions(kind.backbone, clearest))
    profiles = directions.profiles if directions else None
    recommended = kind.recommended(has_directions=bool(profiles))
    spec = ClassifierSpec(
        image=recipe.image,
        classes=images.classes or [],
        column=column or "label",
        attributes=recipe.attributes,
        bands=series.bands(training),
        network=recipe.network,
        latents=recipe.latents,
        denoiser_digest=recipe.denoiser,
        directions_for=denoiser.digest if directions else None,
        spectrum=directions.spectrum if directions else None,
        recommended=recommended,
        **denoiser.references(folder.out),
    )
    task = kind.task(training, recipe)
    run = ClassifierRun(folder, recipe, kind, kind.held_out_inputs(held_out, recipe), spec, profiles)

    reason = kind.why_strength_is_not_fitted(training)
    reserved = 0 if reason and not teaching else SHARE_OF_BUDGET
    result = run.fit(task, replace(budget, default_minutes=kind.MINUTES, reserved_share=reserved))
    accuracies, scores = on_leader(lambda: (run.accuracies, run.scores))
    real = reason or training.without_attributes()
    return {
        **result,
        "kind": recipe.kind,
        "accuracy_by_noise": accuracies,
        "attributes": [one.facts(scores.get(one.name)) for one in recipe.attributes],
        "strength": on_leader(lambda: fit_strength(folder.path, kind.backbone, recommended, real)),
    }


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
