"""The commands `train` and `train-classifier`."""

import shlex
from pathlib import Path
from typing import Annotated

import driftguide
from driftguide.cli import options as shared
from driftguide.cli.options import option, parse_size, reading_options
from driftguide.cli.output import Result, present, say

_MODEL = "Model"


def train(
    data: shared.DataPath,
    out: Annotated[Path, option(help="The model folder to make, or to resume.", metavar="DIR")],
    steps: shared.Steps = None,
    minutes: Annotated[float | None, option(help="Train this long in all. Default: 20.")] = None,
    family: Annotated[str | None, option(help="ddpm (default), vae or hvae.", panel=_MODEL)] = None,
    size: Annotated[
        str | None,
        option(help="A side, or HEIGHTxWIDTH. Default: the data's, up to 64 (CUDA: 128).", panel=_MODEL),
    ] = None,
    start_from: Annotated[
        str | None, option("--from", help="Fine-tune this model.", panel=_MODEL, metavar="MODEL")
    ] = None,
    preset: Annotated[
        str | None,
        option(help="tiny, cpu, gpu, diffusers or ddpm-cifar10. Default: by the device.", panel=_MODEL),
    ] = None,
    objective: Annotated[str | None, option(help="simple (default), hybrid or bound.", panel=_MODEL)] = None,
    prediction: Annotated[str | None, option(help="v (default), epsilon or x0.", panel=_MODEL)] = None,
    schedule: Annotated[str | None, option(help="linear (default) or cosine.", panel=_MODEL)] = None,
    timesteps: Annotated[
        int | None, option(help="The schedule's length. Default: 1000.", panel=_MODEL)
    ] = None,
    conditional: Annotated[
        bool,
        option("--conditional", help="Learn the labels too, for classifier-free guidance.", panel=_MODEL),
    ] = False,
    flip: shared.Flip = False,
    batch_size: shared.BatchSize = None,
    learning_rate: shared.LearningRate = None,
    seed: shared.Seed = None,
    prefix_labels: shared.PrefixLabels = False,
    label_column: shared.LabelColumn = None,
    class_names: shared.ClassNames = None,
    micro_batch: shared.MicroBatch = None,
    precision: shared.Precision = None,
    save_every: shared.SaveEvery = None,
    save_seconds: shared.SaveSeconds = None,
    preview_every: shared.PreviewEvery = None,
    device: shared.Device = None,
    as_json: shared.Json = False,
) -> None:
    """Train a diffusion model, or a VAE. The same command again resumes it."""
    result = driftguide.train(
        data,
        out,
        steps=steps,
        minutes=minutes,
        family=family,
        size=parse_size(size),
        start_from=start_from,
        preset=preset,
        objective=objective,
        prediction=prediction,
        schedule=schedule,
        timesteps=timesteps,
        conditional=conditional or None,
        flip=flip or None,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
        micro_batch=micro_batch,
        precision=precision,
        save_every=save_every,
        save_seconds=save_seconds,
        preview_every=preview_every,
        device=device,
        **reading_options(prefix_labels, label_column, class_names),
    )
    present(result, as_json, _show_run)


def train_classifier(
    data: shared.DataPath,
    out: Annotated[
        Path, option(help="The model folder to make or resume. It may be MODEL's own.", metavar="DIR")
    ],
    model: Annotated[str, option("--model", help="The model to guide.", metavar="MODEL")],
    steps: shared.Steps = None,
    minutes: Annotated[float | None, option(help="Train this long in all. Default: 5.")] = None,
    kind: Annotated[
        str | None, option(help="convolutional or feature-head. Default: by the label count.")
    ] = None,
    flip: shared.Flip = False,
    batch_size: shared.BatchSize = None,
    learning_rate: shared.LearningRate = None,
    seed: shared.Seed = None,
    prefix_labels: shared.PrefixLabels = False,
    label_column: shared.LabelColumn = None,
    class_names: shared.ClassNames = None,
    micro_batch: shared.MicroBatch = None,
    precision: shared.Precision = None,
    save_every: shared.SaveEvery = None,
    save_seconds: shared.SaveSeconds = None,
    preview_every: shared.PreviewEvery = None,
    device: shared.Device = None,
    as_json: shared.Json = False,
) -> None:
    """Train a noise-aware classifier, so that a model samples by class. The same command resumes it."""
    result = driftguide.train_classifier(
        data,
        model,
        out,
        steps=steps,
        minutes=minutes,
        kind=kind,
        flip=flip or None,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
        micro_batch=micro_batch,
        precision=precision,
        save_every=save_every,
        save_seconds=save_seconds,
        preview_every=preview_every,
        device=device,
        **reading_options(prefix_labels, label_column, class_names),
    )
    present(result, as_json, _show_run)


def distil(
    model: shared.ModelName,
    classifier: Annotated[str, option(help="An image classifier's hub id or folder.", metavar="NAME")],
    out: Annotated[Path, option(help="The model folder to make, or to resume.", metavar="DIR")],
    classes: Annotated[
        list[str] | None,
        option("--class", help="Keep this class, and pool the rest. Repeat it.", metavar="NAME"),
    ] = None,
    n: Annotated[int | None, option("-n", help="Samples to learn from. Default: 1,500.")] = None,
    data: Annotated[Path | None, option(help="Learn from these images instead. They need no labels.")] = None,
    steps: shared.Steps = None,
    minutes: Annotated[float | None, option(help="Train this long, after sampling. Default: 15.")] = None,
    kind: Annotated[str | None, option(help="convolutional, or feature-head for a large teacher.")] = None,
    label_column: shared.LabelColumn = None,
    flip: shared.Flip = False,
    seed: shared.Seed = None,
    device: shared.Device = None,
    as_json: shared.Json = False,
) -> None:
    """Make an ordinary classifier noise-aware, on the model's own samples. The same command resumes it."""
    result = driftguide.distil(
        model,
        classifier,
        out,
        classes=classes,
        n=n,
        data=data,
        label_column=label_column,
        steps=steps,
        minutes=minutes,
        kind=kind,
        flip=flip or None,
        seed=seed,
        device=device,
    )
    present(result, as_json, _show_run)


def _show_run(result: Result) -> None:
    from driftguide.cli.tables import show_accuracy

    show_accuracy(result.get("accuracy_by_noise", []))
    say(f"Saved step {result['step']:,}, with the loss {result['loss']:.4f}, in {result['out']}")
    say(
        f"Try: driftguide sample {shlex.quote(result['out'])}" + (" --class all" if result["classes"] else "")
    )
