"""The options that several commands share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from driftguide.support.errors import InputError
from driftguide.support.files import claim_numbered


def option(*names: str, help: str, panel: str | None = None, metavar: str | None = None) -> Any:
    """None stands for a default that depends on the model or the data, so the help text states it."""
    return typer.Option(*names, help=help, rich_help_panel=panel, metavar=metavar, show_default=False)


DATA, RUN, GUIDANCE, SAMPLER = "Reading data", "Saving and hardware", "Guidance", "Sampler"
OPENAI = "OpenAI checkpoints"

Json = Annotated[bool, option("--json", help="Print the result as one JSON object.")]
Device = Annotated[str | None, option(help="cpu, cuda, cuda:1 or mps. Default: the fastest present.")]
DataPath = Annotated[
    Path,
    typer.Argument(metavar="DATA", help="A folder, zip, CSV, .npy, .npz, IDX, CIFAR or Parquet data set."),
]
PrefixLabels = Annotated[
    bool, option("--prefix-labels", help="Take classes from names like cat_1.png.", panel=DATA)
]
LabelColumn = Annotated[str | None, option(help="The column of labels in a CSV or Parquet file.", panel=DATA)]
ClassNames = Annotated[str | None, option(help="Names for the labels 0, 1, 2 …, with commas.", panel=DATA)]

ModelName = Annotated[
    str, typer.Argument(metavar="MODEL", help="cifar10, fashion, a folder, a checkpoint file or a hub id.")
]
Report = Annotated[Path | None, option(help="Default: the next free folder under reports/.", metavar="DIR")]
FixedSeed = Annotated[int, option(help="Default: 0.")]
AtOnce = Annotated[int | None, option(help="Images at once. It does not change the result.")]
Classifier = Annotated[
    str | None,
    option(
        help="Another model, an OpenAI classifier, or an image classifier from the hub.",
        panel=GUIDANCE,
        metavar="NAME",
    ),
]
Blend = Annotated[
    list[str] | None,
    option(help="Be this class as well. Repeat it.", panel=GUIDANCE, metavar="NAME[=WEIGHT]"),
]
Avoid = Annotated[
    list[str] | None, option(help="Steer away from this class.", panel=GUIDANCE, metavar="NAME")
]
Scale = Annotated[float | None, option(help="The strength of the classifier. 0 is unguided.", panel=GUIDANCE)]
CfgScale = Annotated[
    float | None,
    option(help="Classifier-free guidance, for --conditional models. Default: 2.", panel=GUIDANCE),
]
Results = Annotated[Path | None, option(help="Default: the next free folder under samples/.", metavar="DIR")]
OpenAIPreset = Annotated[
    str | None, option(help="The file's published name, if it is renamed.", panel=OPENAI)
]
OpenAIFlags = Annotated[str | None, option(help="The flags of OpenAI's scripts, in quotes.", panel=OPENAI)]
Cap = Annotated[
    float | None, option(help="Limit each step's push, in units of its noise. 0 is no limit.", panel=GUIDANCE)
]
Sampler = Annotated[str | None, option(help="dpmpp-sde (default), dpmpp, ddim, ddpm or smc.", panel=SAMPLER)]
SamplingSteps = Annotated[int | None, option(help="Steps, each one call of the network.", panel=SAMPLER)]

Steps = Annotated[int | None, option(help="Train up to this step.")]
Flip = Annotated[bool, option("--flip", help="Mirror images at random. Not for text or X-rays.")]
BatchSize = Annotated[int | None, option(help="Images a step, over all processes.")]
LearningRate = Annotated[float | None, option(help="The peak learning rate.")]
Seed = Annotated[int | None, option(help="Default: 0.")]
MicroBatch = Annotated[
    int | None, option(help="Images in memory at once. Lower it to save memory.", panel=RUN)
]
Precision = Annotated[
    str | None, option(help="float32, bfloat16 or float16. Default: 16 bits on CUDA.", panel=RUN)
]
SaveEvery = Annotated[int | None, option(help="Also save after every N steps.", panel=RUN, metavar="N")]
SaveSeconds = Annotated[float | None, option(help="Seconds between checkpoints. Default: 60.", panel=RUN)]
PreviewEvery = Annotated[
    int | None,
    option(
        help="Steps between previews and plots; 0: only at the end. Default: 5 minutes.",
        panel=RUN,
        metavar="N",
    ),
]


def reading_options(prefix_labels: bool, label_column: str | None, class_names: str | None) -> dict[str, Any]:
    return {
        "prefix_labels": prefix_labels,
        "label_column": label_column,
        "class_names": split_names(class_names),
    }


def split_names(text: str | None) -> list[str] | None:
    """Names with commas between them, or on lines of their own, in which case they may hold commas."""
    if text is None:
        return None
    return [name.strip() for name in text.strip().split("\n" if "\n" in text.strip() else ",")]


def parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    sides = [side.strip() for side in text.lower().replace("×", "x").split("x")]
    if len(sides) > 2 or not all(side.isdecimal() and int(side) for side in sides):
        raise InputError(
            f"--size must be a side such as 32, or height and width such as 16x24, not '{text}'."
        )
    return int(sides[0]), int(sides[-1])


@contextmanager
def report_folder(out: Path | None, command: str) -> Iterator[Path]:
    """`out`, or else a new folder, which is not left behind empty."""
    if out is not None:
        yield out
        return
    folder = claim_numbered(Path("reports") / command)
    try:
        yield folder
    finally:
        with suppress(OSError):
            os.removedirs(folder)
