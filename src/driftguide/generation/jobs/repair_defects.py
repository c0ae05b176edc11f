"""Repairing the defects that a locator finds. Only the tiles that hold one run through the denoiser."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from driftguide.aims.aim import Inpainting, Restraint
from driftguide.backbones.tiles import TiledBackbone
from driftguide.diffusion.process import diffuse
from driftguide.generation.changes import filled, widened
from driftguide.generation.jobs.editing import EditBatch, Edited, EditOrder, EditWalk
from driftguide.generation.jobs.repair import ROUNDS, Repair
from driftguide.generation.plan import Plan, Walk
from driftguide.locating.locator import Finding, Inspector
from driftguide.results import Json
from driftguide.sampling.defaults import Defaults
from driftguide.sampling.settings import Settings

# So many pixels around a mask are painted too, and as many more in each further round.
_MARGIN = 6


class RepairDefects(Repair):
    @classmethod
    def accepts(cls, order: EditOrder, number: int) -> bool:
        return order.finds_defects and order.keeps(number)

    def __init__(self, order: EditOrder, number: int) -> None:
        super().__init__(order, number)
        assert order.locator is not None
        request = order.request
        self.attributes = None  # The locator gives the verdicts.
        precision = "float32" if request.precision == "float32" else "auto"
        self._inspector = Inspector(order.locator, order.backbone.device, precision, request.false_alarms)
        self.manifest.update(
            {
                "classes": [order.locator.sound],
                "locator_digest": order.locator.digest,
                "false_alarms": self._inspector.false_alarms,
                "threshold": self._inspector.threshold,
            }
        )

    @classmethod
    def defaults(cls, order: EditOrder) -> Defaults:
        # A surface's grain is drawn under faint noise, and by the ODE. Without it a repair is a smudge.
        settings = Settings(steps=5, grid="log-snr", cap=0.05)
        return Defaults("a repair of defects", settings, sampler="dpmpp", suits_presets=False)

    def batch_key(self, number: int) -> Hashable:
        return number

    def edit(self, batch: EditBatch) -> EditWalk:
        """What is still flagged is painted again. A round that does not lower the score is undone."""
        plan, indices, seen, *_ = batch
        images = seen.clone()
        first = self._inspector.find(images[0])
        findings = [first] * len(images)
        for turn in range(ROUNDS):
            flagged = [row for row, finding in enumerate(findings) if finding.flagged]
            if not flagged:
                break
            found = torch.stack([finding.mask for finding in findings])[:, None].to(images.device)
            painted = yield from self._painted(
                plan, indices, images, widened(found, _MARGIN * (turn + 1)), turn
            )
            for row in flagged:
                finding = self._inspector.find(self.kind.as_saved(painted[row].cpu()))
                if finding.score < findings[row].score:
                    images[row] = painted[row]
                    findings[row] = finding
        return Edited(images, records=[self._verdicts(first, last) for last in findings])

    def _painted(self, plan: Plan, indices: Sequence[int], images: Tensor, mask: Tensor, turn: int) -> Walk:
        # Noise hides a defect's detail but not its shade, so the walk starts with the defect wiped out.
        wiped = torch.stack([filled(image, own > 0.5) for image, own in zip(images, mask, strict=True)])
        noise = plan.noise(indices).after(turn * self.step_count(indices))(-1)
        height, width = images.shape[2:]
        backbone = TiledBackbone(self.order.backbone, height, width, within=mask.amax((0, 1)) > 0)
        plan = replace(plan, backbone=backbone).with_aims(
            Restraint(1.0, self.settings.cap), Inpainting(images, mask)
        )
        painted = yield from plan.descend(indices, diffuse(wiped, plan.first_level, noise))
        return painted.clamp(-1, 1).where(mask > 0, images)

    def _verdicts(self, first: Finding, last: Finding) -> Json:
        outcome = "failed" if last.flagged else "repaired" if first.flagged else "sound"
        before, after = (round(self._inspector.soundness(finding), 4) for finding in (first, last))
        return {
            "before": before,
            "after": after,
            "reached": not last.flagged,
            "score": first.score,
            "outcome": outcome,
        }
