"""A new aim, with a target for each image: sneakers from dark to bright."""

from dataclasses import dataclass

import torch

import driftguide
from driftguide import CleanGuide, Effect, Guidance


@dataclass
class Brightness(driftguide.Aim):
    targets: list[float]

    def bind(self, backbone, indices):
        wanted = torch.tensor([self.targets[index] for index in indices], device=backbone.device)
        guide = CleanGuide(lambda x0: -(x0.mean((1, 2, 3)) - wanted).square())
        # A bare guide would share the classifier's scale and cap. A `Guidance` has its own.
        return Effect(Guidance(guide, scale=3000, cap=0.3))

    def describe(self):
        return {"aim": "brightness", "targets": self.targets}


aim = Brightness([-0.9, -0.8, -0.7, -0.6])
samples = driftguide.load("fashion").sample("sneaker", n=4, aims=[aim])
print("Asked for", aim.targets, "and got", samples.images.mean((1, 2, 3)).numpy().round(2))
print("Saved in", samples.save("own-aim"))
