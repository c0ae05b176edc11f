"""The commands. Each names its arguments, takes its flags from `options.py`, and makes one public call."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument

import driftguide
from driftguide import options, results
from driftguide.support.declarations import Option, options_of

_MODELS = "cifar10, fashion, photo, a folder, a checkpoint file or a hub id."
ModelName = Annotated[str, Argument(metavar="MODEL", help=_MODELS)]
_ModelFlag = Annotated[str, Option(_MODELS, metavar="MODEL")]
_Data = Annotated[
    Path, Argument(metavar="DATA", help="A folder, zip, table, array, IDX, CIFAR or Parquet file.")
]
_Images = Annotated[list[Path], Argument(metavar="IMAGE...", help="Image files or folders, or a table.")]
_Reference = Annotated[Path, Option("Real images to compare with.", metavar="DATA")]


def sample(
    model: ModelName = "cifar10",
    classes: options.Classes = None,
    n: options.Count = None,
    out: options.Results = None,
    **asked: Unpack[options.Sample],
) -> results.Manifest:
    """Generate images or recordings, guided to what you name. `inspect MODEL` shows a model's defaults."""
    return driftguide.sample(model, out, classes, n, **asked)


def edit(
    images: _Images,
    model: _ModelFlag = "cifar10",
    classes: options.Classes = None,
    out: options.Results = None,
    **asked: Unpack[options.Edit],
) -> results.Manifest:
    """Turn real images into another class, paint under a mask, or fill a table's gaps."""
    return driftguide.edit(images, model, out, classes, **asked)


def restore(
    images: _Images,
    model: Annotated[
        str | None, Option(f"{_MODELS} Default: photo, or cifar10 with a class.", metavar="MODEL")
    ] = None,
    classes: options.Classes = None,
    out: options.Results = None,
    **asked: Unpack[options.Restore],
) -> results.Manifest:
    """Denoise, deblur or enlarge images of any size."""
    return driftguide.restore(images, model, out, classes, **asked)


def locate(
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Image files or folders.")],
    model: Annotated[str, Option("A folder or a hub id that has a locator.", metavar="MODEL")],
    sound: options.SoundClass = None,
    out: options.Results = None,
    **asked: Unpack[options.Locate],
) -> results.Manifest:
    """Say which images have defects, and where."""
    return driftguide.locate(images, model, out, sound, **asked)


def forecast(
    table: Annotated[Path, Argument(metavar="TABLE", help="A CSV or Parquet file with a row for each time.")],
    model: Annotated[str, Option("A model that was trained on a recording.", metavar="MODEL")],
    horizon: options.Horizon = None,
    out: options.Results = None,
    **asked: Unpack[options.Forecast],
) -> results.Manifest:
    """Continue a recording, with a median and a band."""
    return driftguide.forecast(table, model, horizon, out, **asked)


def augment(data: _Data, out: options.AugmentFolder, **asked: Unpack[options.Augment]) -> results.Augmented:
    """Fill up rare classes in a copy of the data, and measure if that helps. The same command resumes."""
    return driftguide.augment(data, out, **asked)


def train(data: _Data, out: options.ModelFolder, **asked: Unpack[options.Train]) -> results.Trained:
    """Train a diffusion model, or a VAE. The same command again resumes it."""
    return driftguide.train(data, out, **asked)


def train_classifier(
    data: _Data, model: _ModelFlag, out: options.ModelFolder, **asked: Unpack[options.TrainClassifier]
) -> results.TrainedClassifier:
    """Train a noise-aware classifier, so that a model samples by class. The same command resumes it."""
    return driftguide.train_classifier(data, model, out, **asked)


def train_locator(
    data: _Data, out: options.ModelFolder, **asked: Unpack[options.TrainLocator]
) -> results.TrainedLocator:
    """Learn to locate defects, from sound images and any defective ones. It needs no masks."""
    return driftguide.train_locator(data, out, **asked)


def distil(
    model: ModelName,
    classifier: Annotated[str, Option("An image classifier's hub id or folder.")],
    out: options.ModelFolder,
    **asked: Unpack[options.Distil],
) -> results.TrainedClassifier:
    """Make an ordinary classifier noise-aware, on the model's own samples. The same command resumes it."""
    return driftguide.distil(model, classifier, out, **asked)


def convert(
    model: ModelName, out: options.ModelFolder, **asked: Unpack[options.Convert]
) -> results.Converted:
    """Save a checkpoint as a model folder that needs no flags again, or as a diffusers pipeline."""
    return driftguide.convert(model, out, **asked)


def inspect(
    path: Annotated[str, Argument(help="A data set or a model.")], **asked: Unpack[options.Inspect]
) -> results.Facts:
    """Say what a data set or a model is."""
    return driftguide.inspect(path, **asked)


def evaluate(
    samples: Annotated[Path, Argument(help="A folder that `sample` wrote, or any data set.")],
    reference: Annotated[Path | None, Option("Real images to compare with.", metavar="DATA")] = None,
    masks: Annotated[
        Path | None, Option("True masks, to score the maps of locate or edit by.", metavar="DIR")
    ] = None,
    **asked: Unpack[options.Evaluate],
) -> results.Evaluation | results.RecordingScores | results.MapScores:
    """Measure samples against real images, or maps against masks."""
    with _report_folder(asked.get("out"), "eval") as asked["out"]:
        if reference and not masks:
            return driftguide.evaluate(samples, reference, **asked)
        if reference or not masks:
            raise driftguide.InputError(
                "Give either `reference`, for samples, or `masks`, for an edit's maps."
            )
        defaults = {name: one.option.default for name, one in options_of(evaluate).items()}
        if idle := [name for name, value in asked.items() if name != "out" and value != defaults[name]]:
            raise driftguide.InputError(f"`{idle[0]}` is for a `reference`, not for `masks`. Drop it.")
        return driftguide.evaluate_maps(samples, masks, out=asked["out"])


def likelihood(model: ModelName, data: _Data, **asked: Unpack[options.Likelihood]) -> results.Likelihood:
    """Bound the negative log-likelihood of images, in bits/dim."""
    with _report_folder(asked.get("out"), "likelihood") as asked["out"]:
        return driftguide.likelihood(model, data, **asked)


def tune(model: ModelName, reference: _Reference, **asked: Unpack[options.Tune]) -> results.Tuning:
    """Recommend a guidance scale. With --save, also find the three qualities."""
    with _report_folder(asked.get("out"), "tune") as asked["out"]:
        return driftguide.tune(model, reference, **asked)


def explain(
    data: Annotated[
        str, Argument(help="swiss-roll, mixture, or a CSV file of x, y and label.")
    ] = "swiss-roll",
    out: options.Report = None,
    **asked: Unpack[options.Explain],
) -> results.Explanation:
    """Draw the whole method on points in a plane, in under a minute."""
    with _report_folder(out, "explain") as folder:
        return driftguide.explain(folder, data, **asked)


@contextmanager
def _report_folder(out: options.Source | None, command: str) -> Iterator[options.Source]:
    """The folder `out`, or else a new one, which is not left behind empty."""
    from driftguide.support.files import claim_numbered  # `--help` would wait for it.

    if out is not None:
        yield out
        return
    folder = claim_numbered(Path("reports") / command)
    try:
        yield folder
    finally:
        with suppress(OSError):
            os.removedirs(folder)
