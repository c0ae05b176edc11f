"""Denoising. An image with white noise is itself an x_t, and any other noise is first made white."""

import math
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from driftguide.aims.aim import Measurement
from driftguide.generation.jobs.restore import Restore, RestoreOrder
from driftguide.generation.noise_profile import NoiseProfile
from driftguide.generation.originals import with_channels
from driftguide.generation.plan import Plan, Walk

_STEPS_TO_DRAW = 8


class Denoise(Restore):
    usage = "restore --denoise --noise 0.1"

    @classmethod
    def accepts(cls, order: RestoreOrder, number: int) -> bool:
        return order.request.denoise and order.backbone.codec.is_exact

    @classmethod
    def default_steps(cls, order: RestoreOrder) -> int:
        """One step gives the mean of all answers, which has the least error. More steps draw one of them."""
        return _STEPS_TO_DRAW if order.request.goals.is_given or order.request.each > 1 else 1

    def batch_key(self, number: int) -> Hashable:
        return super().batch_key(number), number in self.measurements.profiles

    def step_count(self, indices: Sequence[int]) -> int:
        return super().step_count(indices) * len(self._signs(indices))

    def restore(self, plan: Plan, indices: Sequence[int], measurement: Measurement) -> Walk:
        noisy = measurement.measured
        channels = noisy.shape[1]
        profiles = self._profiles(indices)
        if profiles:
            noisy = torch.stack(list(map(NoiseProfile.stabilised, profiles, noisy)))
        missing = self._missing_noise(plan, indices, channels)
        alpha = plan.first_level.alpha.to(noisy.dtype)
        answers = []
        for sign in self._signs(indices):
            answers.append((yield from plan.descend(indices, alpha * (noisy + sign * missing))))
        if not profiles:
            return answers[0]
        mean = with_channels(torch.stack(answers).mean(0), channels)
        return torch.stack(list(map(NoiseProfile.restored, profiles, mean, measurement.measured)))

    def _profiles(self, indices: Sequence[int]) -> list[NoiseProfile]:
        """The profile of each image of a batch, or none if their noise is white."""
        found = (self.measurements.profiles.get(index // self.each) for index in indices)
        return [profile for profile in found if profile]

    def _signs(self, indices: Sequence[int]) -> tuple[int, ...]:
        """The signs of the added noise, a walk for each. In the mean of opposite ones, most of it cancels."""
        return (1, -1) if self._profiles(indices) and self.settings.steps == 1 else (1,)

    def _missing_noise(self, plan: Plan, indices: Sequence[int], channels: int) -> Tensor | float:
        """The noise that makes the images' own noise white, in all of the model's channels."""
        profiles = self._profiles(indices)
        is_gray = channels < plan.backbone.shape[0]
        if not (profiles or is_gray):
            return 0.0
        noise = plan.noise(indices).start()
        missing = torch.zeros_like(noise)
        if is_gray:
            # A gray image's noise is the same in every channel, so a colour model lacks all that of colour.
            levels = [self.measurements.hiding_noise(index // self.each) for index in indices]
            gray = noise.mean(1, keepdim=True)
            missing += torch.tensor(levels).to(noise)[:, None, None, None] * (noise - gray)
            noise = gray * math.sqrt(noise.shape[1])
        if profiles:
            missing += torch.stack(list(map(NoiseProfile.missing, profiles, noise)))
        return missing
