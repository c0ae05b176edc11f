"""Requests whose settings and images must not change by accident. `record.py` stores their results."""

import json
from pathlib import Path

import torch

import driftguide
from tests.helpers import bar_logits

HERE = Path(__file__).parent
ORDINARY = driftguide.CleanClassifier(bar_logits, ["across", "down"])
MODELS = {
    "guided": (HERE / "guided", None),
    "head": (HERE / "guided", HERE / "head"),
    "ordinary": (HERE / "guided", ORDINARY),
    "conditional": (HERE / "conditional", None),
    "fashion": ("fashion", None),
    "cifar10": ("cifar10", None),
}
SAMPLERS = ("dpmpp-sde", "dpmpp", "ddim", "ddpm", "smc")
_LATER_SETTINGS = {"directions", "autoguidance", "snapshot_guidance", "times"}
SETTINGS = [
    {},
    *({"sampler": name} for name in SAMPLERS),
    *({"quality": name} for name in ("fast", "balanced", "best")),
    {"quality": "fast", "sampler": "ddim"},
    {"scale": 3, "cap": 0},
    {"sampler": "ddim", "respacing": "ddim25"},
    {"sampler": "ddpm", "steps": 250, "grid": "uniform", "scale": 10, "cap": 0},
]


def symmetric(x, level):
    return -(x - x.flip(3)).square().mean((1, 2, 3))


DARK = driftguide.CleanGuide(lambda x0: -x0.mean((1, 2, 3)))
ORIGINALS = torch.linspace(-0.8, 0.8, 192).reshape(3, 1, 8, 8).sin()
EIGHT_BIT_ORIGINALS = ((ORIGINALS + 1) * 127.5).round() / 127.5 - 1
MASK = torch.arange(64).reshape(8, 8) % 8 > 4
# The name, then the model, the classes and the options. With "images" it is an edit.
REQUESTS = {
    "unguided": ("guided", None, {}),
    **{name: ("guided", "all", {"sampler": name, "steps": 6}) for name in SAMPLERS},
    "score": ("guided", "all", {"sampler": "ddpm", "form": "score", "variance": "large", "steps": 6}),
    "eta": ("guided", "down", {"sampler": "ddim", "eta": 0.5, "grid": "log-snr", "steps": 4, "seed": 7}),
    "respaced": ("guided", "down", {"respacing": "2,3", "clip": False, "interval": (100, 900)}),
    "sketch": ("guided", "all", {"span": (10, 500), "sketch_steps": 2, "polish_steps": 1, "steps": 3}),
    "blend": ("guided", None, {"blend": {"across": 1, "down": 3}, "steps": 4}),
    "avoid": ("guided", None, {"avoid": "down", "quality": "fast"}),
    "guides": ("guided", "down", {"guide": [(symmetric, 2.0), DARK], "steps": 4}),
    "head": ("head", "all", {"steps": 4}),
    "ordinary": ("ordinary", "all", {"steps": 4}),
    "straight": ("ordinary", "all", {"steps": 4, "through_denoiser": False}),
    "conditional": ("conditional", "all", {"steps": 4, "sampler": "ddpm"}),
    "invert": ("guided", "all", {"images": EIGHT_BIT_ORIGINALS, "steps": 5, "keep": False}),
    "noise": ("conditional", "down", {"images": ORIGINALS, "method": "noise", "strength": 0.5, "steps": 5}),
    "masked": ("guided", "down", {"images": ORIGINALS, "mask": MASK, "steps": 5}),
    "fashion": ("fashion", "bag", {"quality": "fast", "precision": "float32"}),
    "cifar10": ("cifar10", "ship", {"precision": "float32", "n": 1}),
}


def load(name):
    model, classifier = MODELS[name]
    return driftguide.load(model, classifier=classifier, device="cpu")


def run(name):
    """The images, and what their manifest holds that does not depend on the machine."""
    model, classes, options = REQUESTS[name]
    if "images" in options:
        samples = load(model).edit(classes=classes, reconstruction_error=True, **options)
    else:
        samples = load(model).sample(classes, **{"n": 3} | options)
    manifest = json.loads(json.dumps(samples.manifest))
    for name in _LATER_SETTINGS:
        manifest["settings"].pop(name, None)
    exact = ("classes", "n", "seed", "network_calls", "settings", "timesteps", "denoiser_digest", "blend")
    return samples.images, {key: value if key in exact else None for key, value in manifest.items()}


def settings(name):
    model = load(name)
    return [
        model.resolve_settings(**asked).model_dump(mode="json", exclude=_LATER_SETTINGS) for asked in SETTINGS
    ]
