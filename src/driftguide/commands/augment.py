"""`augment`: a copy of a data set with its rare classes filled up, and a verdict on whether that helps."""

import os
from collections import Counter
from pathlib import Path
from typing import Any, Unpack

import torch

from driftguide import options
from driftguide.augmenting.augmentation import Augmentation, Delivered
from driftguide.augmenting.defects import DefectAugmentation
from driftguide.augmenting.delivery import contact_sheet, listing_csv, new_items
from driftguide.augmenting.request import AugmentRequest
from driftguide.augmenting.scoring_data import Division, folds, scoring_split, subjects_of
from driftguide.augmenting.shortage import shortage
from driftguide.augmenting.synthesis import Synthesis, Synthetic
from driftguide.augmenting.worth import Trial, hits, worth
from driftguide.commands.inputs import as_images, is_recording
from driftguide.commands.load import load
from driftguide.commands.train import train
from driftguide.commands.train_classifier import train_classifier
from driftguide.data.growing.copy import DataCopy
from driftguide.data.image_set import ImageSet
from driftguide.data.reading import reading_options
from driftguide.evaluation.downstream import Labelled
from driftguide.kinds.registry import kind_of
from driftguide.model import Model
from driftguide.options import Source
from driftguide.plots.grid import png_bytes
from driftguide.results import Augmented, Worth
from driftguide.support.console import log
from driftguide.support.declarations import only, takes_options
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError
from driftguide.support.files import locked, user_path, write_bytes
from driftguide.support.names import find_name, listing
from driftguide.support.world import process_count
from driftguide.training.inputs.preparation import with_learnable_classes

# The classifier is quicker to train than the denoiser, and soon memorises a rare class.
_CLASSIFIERS_SHARE = 0.25


@takes_options
def augment(data: Source, out: options.AugmentFolder, **asked: Unpack[options.Augment]) -> Augmented:
    """Write a copy of `data` in which samples fill up the rare classes, and measure whether they help."""
    if not isinstance(data, str | os.PathLike):
        raise InputError("The copy gets the layout of the data's files. Give `data` as a path.")
    if process_count() > 1:
        raise InputError("Classes are filled up by one process. Run without torchrun.")
    request = AugmentRequest(**only(options.Augmenting, asked))
    device = choose_device(asked.get("device"))
    model = _load(request.model, device) if request.model else None
    reading = (reading_options(model.image) if model else {}) | only(options.Reading, asked)
    if is_recording(data, reading):
        raise InputError(
            f"{data} is a recording, whose time runs down the rows, and only labelled images and signals can "
            "be filled up. If each row is a signal with a class, give `signals` and its `series_columns`."
        )
    stored = as_images(data, asked, like=model.image if model else None)
    if stored.attributes:
        raise InputError("Only classes can be filled up. Give one `label_column`, and no `numeric`.")
    copy = DataCopy(user_path(data), stored, reading)
    copy.check_apart(user_path(out))
    copy.check_growable()
    with locked(user_path(out)) as path:
        images = with_learnable_classes(stored, "Filling up a class")
        classes = asked.get("classes")
        if model and model.backbone.crops:
            return DefectAugmentation(images, classes, request, model, path).carry_out(copy)
        return _WholeItems(images, classes, request, model, device, path).carry_out(copy)


class _WholeItems(Augmentation):
    """Samples of whole items. Each stage sees only the items that it is given, and resumes on its own."""

    def __init__(
        self,
        data: ImageSet,
        classes: options.ClassNames,
        request: AugmentRequest,
        model: Model | None,
        device: torch.device,
        out: Path,
    ) -> None:
        super().__init__(data, classes, request, model, out)
        self.given = model
        self.device = device
        self.kind = kind_of(data.format)
        self.kind.learner.check()
        self.split = scoring_split(data, self.filled)
        self.caveats = list(filter(None, [_caveat(model, request.start_from, self.split)]))
        if self.split and request.subject_column:
            raise InputError(f"The {self.split} split is scored on, and no folds. Drop `subject_column`.")
        self.divisions = [Division(self.training, data.split(self.split))] if self.split else self._folds()
        if self.split and self._can_steer(model):
            request.refuse("steps", "minutes")

    def deliver(self, copy: DataCopy, stage: Path) -> Delivered:
        folder = self.folder
        model = self._generator(self.training, folder.model, self.given)
        if self.training.stored_sizes != {model.image.shape[1:]}:
            log.warning(
                f"Samples are made and scored at {model.image}. At the data's size they may look soft."
            )
        real, samples = self._samples(model, self.training)
        if self.split:
            trials = [Trial(real, samples.labelled, _labelled(self.divisions[0].scored, model))]
        else:
            trials = list(map(self._fold, range(len(self.divisions))))
        scored = Counter(name for division in self.divisions for name in division.scored.class_names)
        judged = self._worth(trials)
        places = copy.write(stage, new_items(self.training, samples, model.image))
        write_bytes(folder.out / "synthetic.csv", listing_csv(self.training, samples, places))
        write_bytes(
            folder.out / "sheet.png", png_bytes(contact_sheet(model.kind, real.planes, samples, self.classes))
        )
        caveat = " ".join(self.caveats) or None
        return Delivered(places, judged, self.kind.learner.name, self.split or "folds", scored, caveat)

    def _folds(self) -> list[Division]:
        """Folds by subject where the data allows it, and else of items drawn at random."""
        if subjects := subjects_of(self.training, self.request.subject_column):
            if by_subject := folds(self.training, self.filled, self.request.seed, subjects):
                log.info(f"The items of each subject in '{subjects.heading}' stay in one fold.")
                return by_subject
            self.caveats.append(
                f"Too few subjects in '{subjects.heading}' have {listing(self.filled)} to hold one out, so "
                "the folds share subjects, and all scores are too high."
            )
        return folds(self.training, self.filled, self.request.seed)

    def _can_steer(self, model: Model | None) -> bool:
        return model is not None and all(find_name(name, model.classes) is not None for name in self.classes)

    def _generator(self, training: ImageSet, out: Path, base: Model | None) -> Model:
        """A model that steers to the classes. What `base` lacks for that is trained into `out`."""
        if base and self._can_steer(base):
            return base
        request = self.request
        common: dict[str, Any] = {"seed": request.seed, "device": self.device, "preview_every": 0}
        if not base:
            choices: dict[str, Any] = {"start_from": request.start_from, "size": request.size}
            train(training.on_its_own_scale(), out, **self._denoiser_budget(), **choices, **common)
        denoiser = base.names["model"] if base else out
        train_classifier(training, denoiser, out, kind="convolutional", **self._classifier_budget(), **common)
        return _load(out, self.device)

    def _denoiser_budget(self) -> dict[str, Any]:
        request = self.request
        # Fine-tuning and a GPU's network are of other sizes, and have their own defaults.
        if request.steps or request.minutes or request.start_from or self.device.type == "cuda":
            return {"steps": request.steps, "minutes": request.minutes}
        return {"steps": self.kind.augmenting.denoiser_steps}

    def _classifier_budget(self) -> dict[str, Any]:
        if self.request.minutes:
            return {"minutes": _CLASSIFIERS_SHARE * self.request.minutes}
        most = self.kind.augmenting.classifier_steps
        return {"steps": min(most, self.request.steps or most)}

    def _samples(self, model: Model, training: ImageSet) -> tuple[Labelled, Synthetic]:
        """The real items as the model sees them, and the samples that fill them up."""
        lacking = shortage(training, self.filled)
        # In a fold, a class that is only a little smaller may lack nothing.
        missing = {self.classes.index(name): lacking.get(name, 1) for name in self.filled}
        real = _labelled(training, model)
        request = self.request
        synthesis = Synthesis(
            model, real, self.classes, request.guidance, request.seed, self.folder.unfinished
        )
        return real, synthesis.samples(missing)

    def _fold(self, number: int) -> Trial:
        log.info(f"No test split has the classes, so fold {number + 1} is scored by its own generator.")
        training, scored = self.divisions[number]
        model = self._generator(training, self.folder.unfinished / f"fold-{number + 1}", None)
        real, samples = self._samples(model, training)
        return Trial(real, samples.labelled, _labelled(scored, model))

    def _worth(self, trials: list[Trial]) -> Worth:
        trials = [Trial(*map(Labelled.without_unlabelled, trial)) for trial in trials]
        cache = self.folder.unfinished
        found = [hits(trial, self.kind.learner, self.request.seed, self.device, cache) for trial in trials]
        return worth(found, torch.cat([trial.scored.labels for trial in trials]))


def _load(source: Source, device: torch.device) -> Model:
    model = load(source, device=device)
    if not isinstance(model, Model) or not model.backbone.diffuses:
        raise InputError(
            f"{source} is no diffusion model of images or signals. Give another `model`, or none."
        )
    return model


def _labelled(data: ImageSet, model: Model) -> Labelled:
    planes = data.as_format(model.image).images(range(len(data)))
    return Labelled(planes, torch.from_numpy(data.labels).long())


def _caveat(model: Model | None, base: Source | None, split: str | None) -> str | None:
    """What the scores cannot vouch for."""
    if base:
        return f"The scores hold only if {base} never learned from the scored items, nor was chosen by them."
    if not model:
        return None
    name = model.names["model"]
    if split:
        return f"The scores hold only if {name} never learned from the {split} split, nor was chosen by it."
    return (
        f"{name} may have seen every item, so the scores are those of quick generators that were trained in "
        "its place. To score its own samples, add a test split that it has not seen."
    )
