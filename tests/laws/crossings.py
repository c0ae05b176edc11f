"""Every crossing of a kind of data, a job and an aim, on tiny models. The registries list them."""

import shlex
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

import driftguide
from driftguide.data.labels.attributes import Attribute, Range
from driftguide.generation.jobs import registry as jobs
from driftguide.kinds import registry as kinds
from driftguide.kinds.kind import Slot

CLASSES = ["early", "late"]
LEVELS = (-0.7, -0.1)
# Each way to train: the options of `train`, and the side of the items if that is not the example's.
TRAININGS = {"whole": ({}, None), "crops": ({"crop": 8}, 24), "vae": ({"family": "vae"}, None)}
AIMS = {
    "none": {},
    "class": {"classes": "early"},
    "number": {"targets": {"level": LEVELS[0]}},
    "class and avoid": {"classes": "early", "avoid": "late"},
    "blend": {"blend": {"early": 3, "late": 1}},
    "examples": {"like": None},
    "prompt": {"prompt": "early"},
    "own guide": {"guide": lambda x, level: -(x[..., 0] - 1).square().flatten(1).sum(1)},
}


def items(kind, classes, levels, seed=0):
    """Planes with a bright block in the first or the last half of their width, on a ground at each level."""
    channels, height, width = kind.format.shape
    noise = torch.randn(len(classes), channels, height, width, generator=torch.Generator().manual_seed(seed))
    planes = torch.tensor(levels).float()[:, None, None, None] + 0.02 * noise
    for one, name in zip(planes, classes, strict=True):
        half = one[:, height // 4 : height // 2 + 1, CLASSES.index(name) * width // 2 :]
        # A classifier of patches cannot tell where a patch lies, so the two blocks also look different.
        half[..., 1 : width // 2 - 1 : 1 + CLASSES.index(name)] = 0.8
    return planes


def as_data(kind, planes, classes):
    return kind.as_data(torch.stack(list(map(kind.in_units, planes))), list(classes))


def training_data(kind, count=64):
    labels = np.arange(count) % 2
    levels = np.random.default_rng(0).uniform(*LEVELS, count)
    classes = [CLASSES[label] for label in labels]
    seen = Range(mean=levels.mean(), deviation=levels.std(), low=LEVELS[0], high=LEVELS[1])
    attributes = [Attribute(name="label", classes=CLASSES), Attribute(name="level", range=seen)]
    data = as_data(kind, items(kind, classes, levels), classes)
    return replace(data, attributes=attributes, attribute_values=np.stack([labels, levels], 1))


def write_items(kind, planes, folder):
    """Save items in the kind's own layout, and return the path to give as an input."""
    slots = [Slot(position, None, kind) for position in range(len(planes))]
    store = kind.store(Path(folder), one_shape=len({one.shape for one in planes}) == 1)
    store.add(slots, list(planes))
    return Path(folder, store.names[0])


@cache
def trained(kind_type, training, parent):
    """A model and the kind of its inputs, or the refusal to train it."""
    options, side = TRAININGS[training]
    out = parent / f"{kind_type.__name__}-{training}"
    example = kind_type.example
    kind = kind_type(example.at_size(side, side) if side and example.height > 1 else example)
    data = training_data(kind)
    quick = {"batch_size": 16, "device": "cpu", "precision": "float32"}
    small = {"preset": "tiny"} if example.height > 1 and training != "vae" else {}
    try:
        driftguide.train(data, out, steps=40, preview_every=0, **quick, **small, **options)
    except driftguide.InputError as refusal:
        return refusal, kind
    if training != "vae":
        choice = {} if training == "crops" else {"kind": "convolutional"}
        driftguide.train_classifier(data, out, out, steps=80, **quick, **choice)
    model = driftguide.load(out, device="cpu")
    return model, kinds.kind_of(model.image.at_size(*kind.format.shape[1:]))


@dataclass(frozen=True)
class Crossing:
    model: driftguide.Model
    kind: object
    usage: str
    aim: str

    @property
    def command(self):
        return self.usage.split()[0]

    @property
    def takes_inputs(self):
        return self.command != "sample"

    def options(self):
        """The options of the job's usage and of the aim. A flag with no value after it is a switch."""
        words = [*shlex.split(self.usage)[1:], "--"]
        options = {
            flag.removeprefix("--").replace("-", "_"): after.startswith("--") or after
            for flag, after in pairwise(words)
            if flag.startswith("--")
        }
        options |= AIMS[self.aim]
        if "like" in options:
            kind = self.model.kind
            options["like"] = as_data(kind, items(kind, ["early"] * 4, [LEVELS[0]] * 4), [None] * 4)
        if "mask" in options:
            options["mask"] = torch.arange(self.kind.format.width).expand(self.kind.format.shape[1:]) < 4
        steps = {} if "quality" in options else {"steps": 2}
        return options | (steps | {"precision": "float32"} if self.model.backbone.diffuses else {})

    def misses(self, count=2):
        """Items that meet none of the aims."""
        return items(self.kind, ["late"] * count, [LEVELS[1] - 0.05] * count, seed=1)

    def inputs(self, planes):
        """The arguments that give those items to the job, or that ask for as many samples."""
        if not self.takes_inputs:
            return {"n": len(planes)}
        folder = Path(f"inputs-{len(list(Path().glob('inputs-*')))}")
        return {"images": write_items(self.kind, planes, folder)}

    def run(self, inputs, **changes):
        return getattr(self.model, self.command)(**inputs | self.options() | changes)

    def write(self, inputs, out, **changes):
        return getattr(driftguide, self.command)(
            model=self.model, out=out, **inputs | self.options() | changes
        )


def usages():
    """Every job's usage, and inpainting, which is the same job as variations."""
    return [*dict.fromkeys(job.usage for job in jobs.JOBS), "edit --mask"]


def models():
    return [(kind, training) for kind in kinds.KINDS for training in TRAININGS]
