"""Models, runs and requests of the release 0.2.0. `record.py` stored them, with that release's own code."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

import driftguide
from tests.helpers import bar_logits

HERE = Path(__file__).parent
EXACT = {"device": "cpu", "precision": "float32"}
COLUMNS = {"label_column": "label", "numeric": "level"}
ORDINARY = driftguide.CleanClassifier(bar_logits, ["across", "down"])

# The model's folder: its data, then the options and steps of `train`, and those of `train_classifier`.
TINY = {"preset": "tiny", "batch_size": 16}
TRAININGS = {
    "pictures": ("pictures", TINY, 420, {"batch_size": 32, **COLUMNS}, 200),
    "channels": ("channels.npz", TINY, 150, {"batch_size": 32, **COLUMNS}, 100),
    "series": ("series.npz", {"signals": True, "batch_size": 16}, 200, {"batch_size": 32, **COLUMNS}, 200),
    "crops": ("plates", {"crop": 16, **TINY}, 100, {"batch_size": 8, **COLUMNS}, 150),
    "fine-tuned": (
        "pictures",
        {"start_from": "pictures", "conditional": True},
        10,
        {"kind": "feature-head", "label_column": "label"},
        10,
    ),
    "vae": ("pictures", {"family": "vae", "batch_size": 4}, 10, None, 0),
}

_BARS = ["pictures/0.png", "pictures/1.png", "pictures/2.png"]
_PLATES = ["plates/0.png", "plates/1.png"]
_MASK = torch.arange(64).reshape(8, 8) % 8 > 4
_DARK = driftguide.CleanGuide(lambda x0: -x0.mean((1, 2, 3)))
_ACROSS = {"classes": "across"}
# The name: the model, the call, and its arguments. Paths are inside the unpacked data.
REQUESTS = {
    "classes": ("pictures", "sample", {"classes": "all", "n": 4}),
    "fast": ("pictures", "sample", {"classes": "all", "n": 2, "quality": "fast"}),
    "tuned": ("tuned", "sample", {"classes": "all", "n": 2}),
    "tuned fast": ("tuned", "sample", {"classes": "all", "n": 2, "quality": "fast"}),
    "class as a target": ("pictures", "sample", {"targets": {"label": "down"}, "n": 2}),
    "number": ("pictures", "sample", {"targets": {"level": [40, 140]}, "n": 2, **_ACROSS}),
    "examples": ("pictures", "sample", {"like": _BARS, "n": 2}),
    "labelled examples": ("tuned", "sample", {"like": "pictures", "label_column": "label", "n": 2}),
    "clean guide": ("tuned", "sample", {"guide": _DARK, "n": 2, **_ACROSS}),
    "ordinary": ("ordinary", "sample", {"n": 2, **_ACROSS}),
    "conditional": ("fine-tuned", "sample", {"classes": "all", "n": 2}),
    "vae": ("vae", "sample", {"n": 2}),
    "channels": ("channels", "sample", {"classes": "all", "n": 2}),
    "series": ("series", "sample", {"classes": "all", "n": 4}),
    "series number": ("series", "sample", {"targets": {"level": [990, 1010]}, "n": 2}),
    "crops": ("crops", "sample", {"n": 2}),
    "invert": ("pictures", "edit", {"images": _BARS, **_ACROSS}),
    "invert tuned": ("tuned", "edit", {"images": _BARS, "quality": "fast", **_ACROSS}),
    "invert larger": ("pictures", "edit", {"images": _PLATES, **_ACROSS}),
    "invert to examples": ("pictures", "edit", {"images": _BARS[1], "like": _BARS[::2]}),
    "invert conditional": ("fine-tuned", "edit", {"images": _BARS, "source_class": "down", **_ACROSS}),
    "variations": ("pictures", "edit", {"images": _BARS[0], "n": 2}),
    "inpaint": ("tuned", "edit", {"images": _BARS, "mask": _MASK, **_ACROSS}),
    "invert under a mask": (
        "pictures",
        "edit",
        {"images": _BARS, "mask": _MASK, "method": "invert", **_ACROSS},
    ),
    "repair": ("crops", "edit", {"images": _PLATES, "classes": "clean"}),
    "invert crops": ("crops", "edit", {"images": _PLATES, "classes": "clean", "method": "invert"}),
    "invert channels": ("channels", "edit", {"images": "two-scans.npy", **_ACROSS}),
    "invert series": ("series", "edit", {"images": "two-series.npy", "classes": "up"}),
    "gaps": ("series", "edit", {"images": "gaps.npy"}),
    "denoise": ("pictures", "restore", {"images": _PLATES, "denoise": True}),
    "denoise to a class": (
        "pictures",
        "restore",
        {"images": _BARS, "denoise": True, "noise": 0.1, **_ACROSS},
    ),
    "deblur": ("crops", "restore", {"images": _PLATES, "deblur": 1.0}),
    "upscale": ("pictures", "restore", {"images": _BARS[0], "upscale": 2, "n": 2}),
    "operator": (
        "pictures",
        "restore",
        {"images": torch.zeros(2, 1, 4, 8), "operator": lambda x: x[:, :, ::2]},
    ),
}
# Runs that were stopped partway: the model, the call, its arguments, and the steps that were taken.
STOPPED = {
    "sample": ("pictures", "sample", {"classes": "all", "n": 8, "steps": 2, "batch_size": 5}, 2),
    "series": ("series", "sample", {"targets": {"level": 1000}, "n": 8, "steps": 2, "batch_size": 5}, 2),
    "edit": ("pictures", "edit", {"images": "pictures", "steps": 2, "batch_size": 32, **_ACROSS}, 6),
    "restore": (
        "pictures",
        "restore",
        {"images": "pictures", "upscale": 2, "steps": 2, "batch_size": 128},
        2,
    ),
}
_SETTLED_KEYS = (
    "classes",
    "n",
    "seed",
    "network_calls",
    "settings",
    "timesteps",
    "method",
    "strength",
    "keep",
)


def unpack(folder):
    shutil.unpack_archive(HERE / "data.zip", folder)
    shutil.copytree(HERE / "pictures", folder / "tuned", ignore=shutil.ignore_patterns("*-training"))
    shutil.copy(HERE / "tuned-classifier.json", folder / "tuned/classifier.json")


def load(name):
    if name == "ordinary":
        return driftguide.load(HERE / "pictures", classifier=ORDINARY, device="cpu")
    return driftguide.load(name if name == "tuned" else HERE / name, device="cpu")


def run(name):
    """The results as one row, in the model's scale, and the keys of their manifest that are settled."""
    model, call, arguments = REQUESTS[name]
    exact = {} if model == "vae" else {"precision": "float32"}
    # 0.2.0 always took the unguided pass, except in a repair.
    if name.startswith(("invert", "inpaint")):
        exact["reconstruction_error"] = True
    samples = getattr(load(model), call)(**arguments, **exact)
    manifest = json.loads(json.dumps(samples.manifest))
    values = torch.cat([planes.flatten() for planes in samples.planes(samples.images)])
    return values, {key: manifest[key] for key in _SETTLED_KEYS if key in manifest}


def write(name, out, progress=None):
    model, call, arguments, _ = STOPPED[name]
    return getattr(driftguide, call)(
        model=load(model), out=out, precision="float32", progress=progress, **arguments
    )


def stop(name, out):
    steps = iter(range(STOPPED[name][3]))

    def count(*_):
        if next(steps, None) is None:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        write(name, out, count)


def train(name, part, out, more_steps=0):
    """Train one part of a model, or resume it, and return its loss."""
    data, options, steps, classifier_options, classifier_steps = TRAININGS[name]
    if part == "classifier":
        steps = classifier_steps + more_steps
        return driftguide.train_classifier(data, out, out, steps=steps, **classifier_options, **EXACT)["loss"]
    if "start_from" in options:
        options = options | {"start_from": HERE / options["start_from"], "label_column": "label"}
    return driftguide.train(data, out, steps=steps + more_steps, preview_every=0, **options, **EXACT)["loss"]


def parts(name):
    return ["denoiser", "classifier"] if TRAININGS[name][3] else ["denoiser"]


def read_results(folder):
    if (folder / "samples.npy").exists():
        series = np.load(folder / "samples.npy")
        return (series - series.mean((0, 2), keepdims=True)) / series.std((0, 2), keepdims=True)
    manifest = json.loads((folder / "manifest.json").read_bytes())
    if records := manifest.get("edits") or manifest.get("restorations"):
        return np.stack([driftguide.read_images(folder / record["file"])[0][0] for record in records])
    return np.stack([image for image, _ in driftguide.read_images(folder)])
