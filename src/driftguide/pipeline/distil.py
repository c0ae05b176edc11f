"""`distil`: turn a classifier that never saw noise into a noise-aware one, with no labelled data."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from driftguide.checkpoints.sources import Source
from driftguide.data.image_set import ImageSet
from driftguide.guidance.clean import CleanClassifier
from driftguide.pipeline.class_names import Classes, find_classes
from driftguide.pipeline.classifier_training import check_free, fit_classifier
from driftguide.pipeline.inputs import Data, as_images
from driftguide.pipeline.loading import load_denoiser, read_guide
from driftguide.pipeline.model import Model
from driftguide.pipeline.training_run import sort_options
from driftguide.support.console import log, progress_bar
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError
from driftguide.support.names import listing
from driftguide.support.records import given
from driftguide.support.tensors import parameter_count, read_tensors, write_tensors
from driftguide.support.world import World
from driftguide.training.recipes import ClassifierRecipe
from driftguide.training.run_folder import RunFolder

DEFAULT_IMAGES = 1500
DEFAULT_MINUTES = 15
_KINDS = ("convolutional", "feature-head")
_SAVED_TOGETHER = 100
_TEACHER_BATCH = 16
_LEAST_IMAGES_A_CLASS = 3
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
        classes: The teacher's classes to keep. The default is all that it finds among the samples.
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
    if len(kept) < 2 or n < 1:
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
    images = _labelled(images, _restricted(teacher, kept, chosen_device), asked=bool(classes))
    kept = [list(teacher.classes).index(name) for name in images.classes or []]
    small = (
        not isinstance(teacher.network, torch.nn.Module) or parameter_count(teacher.network) < _SMALL_TEACHER
    )
    asked.setdefault("kind", stored.kind if stored else "convolutional" if small else "feature-head")
    taught = _restricted(teacher, kept, chosen_device)
    return fit_classifier(images, denoiser, asked, folder, run_options, chosen_device, taught)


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


def _restricted(teacher: CleanClassifier, kept: list[int], device: torch.device) -> CleanClassifier:
    def logits(x0: Tensor) -> Tensor:
        return torch.cat([teacher(part.to(device))[:, kept].cpu() for part in x0.split(_TEACHER_BATCH)])

    return CleanClassifier(logits, [teacher.classes[label] for label in kept])


@torch.no_grad()
def _labelled(images: ImageSet, teacher: CleanClassifier, *, asked: bool) -> ImageSet:
    """The teacher's choices balance the classes in training, and are what accuracy is measured against."""
    rows = images.rows.copy()
    with progress_bar("Labelling", len(images)) as advance:
        for indices, batch in images.batches(_SAVED_TOGETHER):
            rows["label"][indices] = teacher(batch).argmax(1).numpy()
            advance(len(indices))
    labelled = replace(images, rows=rows, classes=list(teacher.classes))
    rare = [name for name, count in labelled.class_counts.items() if count < _LEAST_IMAGES_A_CLASS]
    if len(teacher.classes) - len(rare) < 2 or (asked and rare):
        raise InputError(
            f"The classifier finds fewer than {_LEAST_IMAGES_A_CLASS} images of: {listing(rare, 10)}. "
            "Raise -n, or choose classes that the model can make."
        )
    if rare:
        log.warning(f"Left out {len(rare):,} classes that hardly occur among the images: {listing(rare, 5)}.")
    return labelled.with_classes([name for name in teacher.classes if name not in set(rare)])
