"""`distil`: turn a classifier that never saw noise into a noise-aware one, with no labelled data."""

import os
from pathlib import Path
from typing import Any

import torch

from driftguide.checkpoints.sources import Source
from driftguide.data.image_set import ImageSet
from driftguide.guidance.clean import CleanClassifier
from driftguide.pipeline.class_names import Classes, find_classes
from driftguide.pipeline.classifier_training import check_free, fit_classifier
from driftguide.pipeline.inputs import Data, as_images
from driftguide.pipeline.lessons import chosen_classes, every_class_found
from driftguide.pipeline.loading import load_denoiser, read_guide
from driftguide.pipeline.model import Model
from driftguide.pipeline.training_run import sort_options
from driftguide.support.console import progress_bar
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError
from driftguide.support.records import given
from driftguide.support.tensors import parameter_count, read_tensors, write_tensors
from driftguide.support.world import World
from driftguide.training.recipes import ClassifierRecipe
from driftguide.training.run_folder import RunFolder

DEFAULT_IMAGES = 1500
DEFAULT_MINUTES = 15
_KINDS = ("convolutional", "feature-head")
_SAVED_TOGETHER = 100
# A convolutional student asks the teacher about every example, which only a small teacher can keep up with.
_SMALL_TEACHER = 5_000_000


def distil(
    model: Source,
    classifier: Source | CleanClassifier,
    out: str | os.PathLike[str],
    *,
    classes: Classes = None,
    data: Data | None = None,
    n: int | None = None,
    kind: str | None = None,
    flip: bool | None = None,
    seed: int | None = None,
    device: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train a noise-aware classifier into `out` on what `classifier` says of the model's own samples.

    Args:
        classes: The teacher's classes to keep. The rest become the class "any other". The default is all
            that it finds among the samples.
        data: Images to use in place of `n` fresh samples (1,500). Their labels are not read.
        options: As for `train`.
    """
    reading, run_options = sort_options(options, DEFAULT_MINUTES)
    chosen_device, denoiser, teacher = choose_device(device), load_denoiser(model), read_guide(classifier)
    if not isinstance(teacher, CleanClassifier):
        raise InputError(f"{classifier} is noise-aware already. Give it to `sample` as --classifier.")
    teacher.prepare(chosen_device)
    kept = list(dict.fromkeys(find_classes(classes or "all", teacher.classes)))
    if data is not None and n is not None:
        raise InputError("-n counts the model's own samples, which --data replaces. Drop one of the two.")
    if kind not in (None, *_KINDS):
        raise InputError(f"Unknown kind '{kind}'. Choose {' or '.join(_KINDS)}.")
    n = DEFAULT_IMAGES if n is None else n
    if len(teacher.classes) < 2 or n < 1:
        raise InputError("A classifier needs at least two classes to tell apart, and at least one sample.")
    folder = RunFolder(Path(out).expanduser(), "classifier", World.join(chosen_device))
    asked = given({"teacher": teacher.digest or teacher.name, "kind": kind, "flip": flip, "seed": seed})
    if stored := folder.stored_recipe(ClassifierRecipe):
        folder.refuse_changes(dict(stored), asked)
    else:
        folder.world.on_leader(lambda: check_free(folder.out, denoiser))

    if data is None:
        sampler = Model(denoiser, None, chosen_device, {"model": os.fspath(model)})
        own_seed = (stored.seed if stored else 0) if seed is None else seed
        images = folder.world.on_leader(lambda: _own_samples(sampler, folder.path / "samples", n, own_seed))
    else:
        images = as_images(data, **reading).training_images().as_format(denoiser.spec.image).resized_once()
    if len(kept) < len(teacher.classes):
        lesson = chosen_classes(images, teacher, kept, chosen_device)
    else:
        lesson = every_class_found(images, teacher, chosen_device)
    small = (
        not isinstance(teacher.network, torch.nn.Module) or parameter_count(teacher.network) < _SMALL_TEACHER
    )
    asked.setdefault("kind", stored.kind if stored else "convolutional" if small else "feature-head")
    return fit_classifier(lesson.images, denoiser, asked, folder, run_options, chosen_device, lesson.teacher)


def _own_samples(model: Model, folder: Path, count: int, seed: int) -> ImageSet:
    """Saved as they are made, so that a stopped run goes on from there."""
    job, parts = model.job("all" if model.needs_labels else None, count, seed=seed), []
    with progress_bar("Sampling", count) as advance:
        for start in range(0, count, _SAVED_TOGETHER):
            indices = range(start, min(start + _SAVED_TOGETHER, count))
            path = folder / f"{model.stored_denoiser.digest}-{seed}-{start}-{indices.stop}.safetensors"
            if not path.is_file():
                batches = [indices[at : at + job.batch_size] for at in range(0, len(indices), job.batch_size)]
                made = [job.finished(batch, job.generate(batch, lambda _: None)).images for batch in batches]
                write_tensors(path, {"images": torch.cat(made)})
            parts.append(read_tensors(path)["images"])
            advance(len(indices))
    return ImageSet.from_tensor(torch.cat(parts), [None] * count, model.image.peak)
