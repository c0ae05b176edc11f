"""Repair: only the places that speak against the targets are painted anew (Wolleb et al. 2022)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from driftguide.aims.aim import Inpainting, Restraint
from driftguide.aims.anomalies import anomaly_map, near_an_anomaly, repair_mask
from driftguide.aims.attributes import targets_of
from driftguide.aims.classifiers import LocatingClassifier
from driftguide.aims.targets import NumberTarget
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.schedule import broadcast
from driftguide.generation.jobs.editing import EditBatch, Edited, EditJob, EditOrder, EditWalk
from driftguide.generation.originals import with_channels
from driftguide.sampling.defaults import Defaults
from driftguide.sampling.settings import Settings
from driftguide.support.errors import InputError

ROUNDS = 3


class Repair(EditJob):
    usage = "edit"
    method = "noise"

    @classmethod
    def accepts(cls, order: EditOrder, number: int) -> bool:
        is_asked = order.keeps(number) and order.request.method in (None, cls.method)
        return is_asked and order.locates and order.steering.is_judged and not _must_rise(order, number)

    def __init__(self, order: EditOrder, number: int) -> None:
        super().__init__(order, number)
        if order.request.reconstruction_error:
            raise InputError("A repair has no unguided pass. Drop `reconstruction_error`.")

    @classmethod
    def defaults(cls, order: EditOrder) -> Defaults:
        # Few first-order steps fill a place with what is likely, so that little but the defect differs.
        settings = Settings(steps=5, cap=0.05)
        return Defaults("an edit", settings, {"ddim": Settings(eta=1)}, "ddim", suits_presets=False)

    def step_count(self, indices: Sequence[int]) -> int:
        return super().step_count(indices) * ROUNDS

    def edit(self, batch: EditBatch) -> EditWalk:
        """An image that still misses its targets after one round is looked at again."""
        plan, indices, images, _, verdicts = batch
        anomalies = self._anomalies(images, indices)
        allowed = near_an_anomaly(anomalies)
        unfinished = torch.ones(len(images), dtype=torch.bool)
        for turn in range(ROUNDS):
            if turn:
                verdicts = self.verdicts(images, indices)
                unfinished = ~torch.stack([verdict.met for verdict in verdicts]).all(0)
                if not unfinished.any():
                    break
                anomalies = self._anomalies(images, indices)
            probabilities = torch.stack([verdict.probability for verdict in verdicts]).prod(0)
            mask = repair_mask(anomalies, probabilities) * allowed * broadcast(unfinished, images)
            noise = plan.noise(indices).after(turn * self.step_count(indices))(-1)
            repairing = plan.with_aims(Restraint(1.0, self.settings.cap), Inpainting(images, mask))
            repaired = yield from repairing.descend(indices, diffuse(images, plan.first_level, noise))
            images = repaired.clamp(-1, 1)
        return Edited(images)

    def _anomalies(self, images: Tensor, indices: Sequence[int]) -> Tensor:
        classifier = self.order.classifier
        assert isinstance(classifier, LocatingClassifier)
        assert self.attributes is not None
        level = self.plan.backbone.schedule.level(0)
        return anomaly_map(classifier.noise_aware, images, level, self.attributes.targets, indices)


def _must_rise(order: EditOrder, number: int) -> bool:
    """Whether that input has too little of a number, for which no place in it is to blame."""
    targets = [target for target in targets_of(order.steering) if isinstance(target, NumberTarget)]
    if not (targets and order.classifier):
        return False
    backbone = order.backbone
    image = with_channels(order.originals.planes(number), backbone.codec.image.channels)
    classifier = order.classifier.running(backbone, order.steering.precision, through_denoiser=False)
    outputs = classifier.clean_outputs(image[None].to(backbone.device))
    each = order.request.each
    indices = range(number * each, (number + 1) * each)
    return any(target.falls_short(outputs, indices).any() for target in targets)
