"""`distil`: turn a classifier that never saw noise into a noise-aware one, with no labelled data."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import torch

from driftguide import options
from driftguide.aims.class_names import find_classes
from driftguide.aims.classifiers import OrdinaryClassifier
from driftguide.checkpoints.loading import load_classifier, load_denoiser
from driftguide.checkpoints.sources import AnyDenoiser
from driftguide.commands.inputs import as_images
from driftguide.data.image_set import ImageSet
from driftguide.generation.own_samples import plan_own_samples
from driftguide.guidance.clean import CleanClassifier
from driftguide.kinds.registry import kind_of
from driftguide.model import Model
from driftguide.options import Source
from driftguide.recipes.recipe import KindName
from driftguide.results import TrainedClassifier
from driftguide.support.console import progress_bar
from driftguide.support.declarations import only, takes_options
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError
from driftguide.support.tensors import parameter_count, read_tensors, write_tensors
from driftguide.training.classifier.kinds.feature_head import has_features
from driftguide.training.classifier.run import fit_classifier
from driftguide.training.classifier.start import make_room
from driftguide.training.classifier.teaching import chosen_classes, every_class_found
from driftguide.training.loop.budget import TrainingBudget
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.overrides import ClassifierOverrides

DEFAULT_IMAGES = 1500
_SAVED_TOGETHER = 100
# A convolutional student asks the teacher about every example, which only a small teacher can keep up with.
_SMALL_TEACHER = 5_000_000


@takes_options
def distil(
    model: Source,
    classifier: Source | CleanClassifier,
    out: options.ModelFolder,
    **asked: Unpack[options.Distil],
) -> TrainedClassifier:
    """Train a noise-aware classifier on what `classifier` says of the model's own samples, or resume it."""
    budget = TrainingBudget(**only(options.Budget, asked))
    if "data" in asked and "n" in asked:
        raise InputError("`n` counts the model's own samples, which `data` replaces. Drop one of the two.")
    device = choose_device(asked.get("device"))
    ordinary = load_classifier(classifier)
    if not isinstance(ordinary, OrdinaryClassifier):
        raise InputError(f"{classifier} is noise-aware already. Give it to `sample` as its `classifier`.")
    teacher = ordinary.clean
    teacher.prepare(device)
    kept = list(dict.fromkeys(find_classes(asked.get("classes") or "all", teacher.classes)))
    overrides = ClassifierOverrides(
        **only(options.ClassifierChoices, asked), teacher=teacher.digest or teacher.name
    )

    with RunFolder.locked(out, "classifier", device) as folder:
        denoiser = load_denoiser(model, asked)
        kind_of(denoiser.image).require_pictures("Distilling")
        if earlier := make_room(folder, denoiser):
            # Checked here too, so that a refusal comes before the sampling.
            folder.check_unchanged(earlier, **overrides.given())
            overrides = replace(overrides, seed=earlier.seed)
        elif not overrides.kind:
            overrides = replace(overrides, kind=_kind_of_student(teacher, denoiser))
        if "data" in asked:
            images = as_images(asked["data"], asked, need_labels=False).training_images()
            images = images.as_format(denoiser.without_decoder().image).resized_once()
        else:
            sampler = Model(denoiser.without_decoder(), None, device, {"model": os.fspath(model)})
            count = asked.get("n") or DEFAULT_IMAGES
            seed = overrides.seed or 0
            images = folder.world.on_leader(
                lambda: _own_samples(sampler, folder.path / "samples", count, seed)
            )
        if len(kept) < len(teacher.classes):
            teaching = chosen_classes(images, teacher, kept, device)
        else:
            teaching = every_class_found(images, teacher, device)
        return fit_classifier(teaching.images, denoiser, overrides, folder, budget, teaching)


def _kind_of_student(teacher: CleanClassifier, denoiser: AnyDenoiser) -> KindName:
    network = teacher.network
    is_large = isinstance(network, torch.nn.Module) and parameter_count(network) >= _SMALL_TEACHER
    return "feature-head" if is_large and has_features(denoiser) else "convolutional"


def _own_samples(model: Model, folder: Path, count: int, seed: int) -> ImageSet:
    """Samples of the model. They are saved as they are made, so that a stopped run goes on from there."""
    plan = plan_own_samples(model.backbone, seed)
    digest = model.identity()["denoiser_digest"]
    parts = []
    with progress_bar("Sampling", count) as advance:
        for start in range(0, count, _SAVED_TOGETHER):
            indices = range(start, min(start + _SAVED_TOGETHER, count))
            path = folder / f"{digest}-{seed}-{start}-{indices.stop}.safetensors"
            if not path.is_file():
                write_tensors(path, {"images": plan.images(indices)})
            parts.append(read_tensors(path)["images"])
            advance(len(indices))
    return ImageSet.from_tensor(torch.cat(parts), [None] * count, model.image.peak)
