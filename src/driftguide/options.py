"""Every option, declared once with its type, bounds and help.

The flags, the Python keywords, the checks and the manual's tables are all made from this. Options come in
groups, and a command takes the groups that apply to it. `--help` imports this module, so it stays light.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from driftguide.support.declarations import Option
from driftguide.support.errors import InputError

Source = str | os.PathLike[str]
ClassNames = str | int | Sequence[str | int] | None
MAX_COUNT = 10**9

_count = partial(Option, min=1, max=MAX_COUNT)
_folder = partial(Option, metavar="DIR", flag_type=Path)
_class = partial(Option, flag="--class", metavar="NAME", flag_type=list[str])
_aim = partial(Option, section="More aims")
_guidance = partial(Option, section="For experts: the parts of guidance")
_sampler = partial(Option, section="For experts: the sampler")
_output = partial(Option, section="Output and arithmetic")
_reading = partial(Option, section="Reading data")
_recording = partial(Option, section="Recordings")
_defects = partial(Option, section="Defects")
_network = partial(Option, section="Model")
_run = partial(Option, section="Saving and hardware")
_openai = partial(Option, section="OpenAI checkpoints")


def _split_names(text: str) -> list[str]:
    """Names with commas between them, or on lines of their own, in which case they may hold commas."""
    text = text.strip()
    return [name.strip() for name in text.split("\n" if "\n" in text else ",")]


def _parse_size(text: str) -> tuple[int, int]:
    sides = [side.strip() for side in text.lower().replace("×", "x").split("x")]
    if len(sides) > 2 or not all(side.isdecimal() and int(side) for side in sides):
        raise InputError(f"`size` must be a side such as 32, or two such as 16x24, not '{text}'.")
    return int(sides[0]), int(sides[-1])


_names = partial(Option, flag_type=str, parse=_split_names, metavar="NAMES")
_seed = partial(Option, min=0, max=2**64 - 1)
_strength = partial(_guidance, min=0, max=10**6)

# Python also takes these by position.
Classes = Annotated[ClassNames, _class("A class, or 'all'. Several take turns over the images.")]
SoundClass = Annotated[
    str | int | None,
    Option(
        "The class without defects. Default: the locator's own.",
        flag="--class",
        metavar="NAME",
        flag_type=str,
    ),
]
Count = Annotated[int | None, _count("Images in all. Default: 16, or more to even out classes.", flag="-n")]
Results = Annotated[Source | None, _folder("Default: the next free folder under samples/.")]
Report = Annotated[
    Source | None, _folder("For the report. Default: a new one under reports/; in Python, none.")
]
Size = Annotated[
    int | tuple[int, int] | None,
    Option(
        "A side, or HEIGHTxWIDTH. Default: the data's; `train` shrinks it.", flag_type=str, parse=_parse_size
    ),
]
Targets = Annotated[
    Mapping[str, Any] | Sequence[str] | str | None,
    Option(
        "An attribute's value. Several combine; the same one again takes turns.",
        flag="--target",
        metavar="NAME=VALUE",
        flag_type=list[str],
    ),
]
Horizon = Annotated[int | None, _count("Steps to forecast. Default: the model's window.")]
ModelFolder = Annotated[Source, _folder("The model folder to make, or to resume.")]
_FromDate = Annotated[
    Any,
    _recording(
        "The first date or step. Default: any of the data's; in a forecast, the next.",
        flag_type=str,
        metavar="DATE",
    ),
]
AugmentFolder = Annotated[Source, _folder("The folder for the copy and its model, or the one to resume.")]
StartFrom = Annotated[
    Source | None, _network("Fine-tune this model.", flag="--from", metavar="MODEL", flag_type=str)
]
_Quality = Annotated[Literal["fast", "balanced", "best"] | None, Option("Trade speed for quality.")]
_Steps = Annotated[int | None, _sampler("Steps that run the whole network.", min=1)]
_Progress = Annotated[
    Callable[[int, int], None] | None,
    Option("Called with the steps done and their count. Raise in it to cancel.", python_only=True),
]
_Decimal = Annotated[
    Literal["point", "comma"] | None, _reading("A table's decimal mark, where 1,116 leaves that open.")
]


class Hardware(TypedDict, total=False):
    device: Annotated[Any, Option("cpu, cuda, cuda:1 or mps. Default: the fastest present.", flag_type=str)]


class OpenAIFiles(TypedDict, total=False):
    preset: Annotated[str | None, _openai("The file's published name, if it is renamed.")]
    flags: Annotated[str | None, _openai("The flags of OpenAI's scripts, as one string.")]


class Parts(OpenAIFiles, total=False):
    classifier: Annotated[
        Source | Callable[..., Any] | None,
        Option("Another model, an OpenAI classifier, or an image classifier.", flag_type=str),
    ]


class Loading(Parts, Hardware, total=False):
    pass


class Reading(TypedDict, total=False):
    labels_from: Annotated[
        Source | None, _reading("If labels conflict: 'folders', or a file.", flag_type=str)
    ]
    label_column: Annotated[
        str | int | Sequence[str | int] | None,
        _reading(
            "The column of labels, by name or number. Repeat it for several attributes.", flag_type=list[str]
        ),
    ]
    numeric: Annotated[
        str | Sequence[str] | None, _reading("A column that holds numbers. Repeat it.", flag_type=list[str])
    ]
    signals: Annotated[bool | None, _reading("Read rows, or arrays of (N, L) or (N, C, L), as series.")]
    channels: Annotated[
        int | None, _reading("An array's channels, where its shape leaves that open.", min=1, max=512)
    ]
    series_columns: Annotated[
        str | Sequence[str] | None,
        _reading("A table's steps, as FIRST:LAST. Repeat it for several channels.", flag_type=list[str]),
    ]
    decimal: _Decimal
    prefix_labels: Annotated[bool | None, _reading("Take classes from file names such as cat_1.png.")]
    case_sensitive: Annotated[bool | None, _reading("Keep classes such as A and a, or 01 and 1, apart.")]
    class_names: Annotated[Sequence[str] | None, _names("Names for labels 0, 1, 2.", section="Reading data")]


class RecordingReading(TypedDict, total=False):
    time_column: Annotated[str | None, _recording("The column of dates or steps.", metavar="NAME")]
    id_column: Annotated[
        str | Sequence[str] | None,
        _recording("A column that names each row's recording. Repeat it for several.", flag_type=list[str]),
    ]
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None,
        _recording("The order of day, month and year, where that is open."),
    ]
    decimal: _Decimal


class Batching(TypedDict, total=False):
    seed: Annotated[int, _seed("The same seed gives the same result.", default=0)]
    batch_size: Annotated[
        int | None, _output("Images at once. It changes only the rounding.", min=1, max=MAX_COUNT)
    ]


class StepSettings(TypedDict, total=False):
    """The settings of a step, in sampling and in editing. `inspect MODEL` shows the defaults."""

    cap: Annotated[float | None, _strength("Limit each step's push, in units of its noise. 0 is no limit.")]
    directions: Annotated[
        float | None, _strength("The weight of class directions inside the network. 0 is none.")
    ]
    interval: Annotated[
        tuple[int, int] | None, _guidance("Guide only at these timesteps.", metavar="LOW HIGH")
    ]
    cfg_scale: Annotated[float | None, _strength("Classifier-free guidance, for labels and prompts.")]
    through_denoiser: Annotated[
        bool | None,
        _guidance(
            "For a classifier that never saw noise: take its gradient through the denoiser.",
            flag="--through-denoiser/--not-through-denoiser",
        ),
    ]
    sampler: Annotated[
        str | Callable[..., Any] | None,
        _sampler("dpmpp-sde, dpmpp, ddim, ddpm or smc. Python also takes your own.", flag_type=str),
    ]
    quality: _Quality
    steps: _Steps
    grid: Annotated[Literal["uniform", "quadratic", "log-snr"] | None, _sampler("How steps are spaced.")]
    eta: Annotated[float | None, _sampler("ddim, dpmpp-sde: the share of fresh noise.", min=0, max=1)]
    form: Annotated[Literal["score", "mean-shift"] | None, _sampler("ddpm: how guidance is applied.")]
    variance: Annotated[Literal["small", "large", "learned"] | None, _sampler("ddpm, smc: a step's noise.")]
    clip: Annotated[bool | None, _sampler("Clip the predicted image to its range.", flag="--clip/--no-clip")]


class SamplingSettings(StepSettings, total=False):
    """The settings of a step, and those that apply only to sampling from noise."""

    autoguidance: Annotated[
        float | None,
        _sampler("Stress what the network adds to a Gaussian's guess. 0 is none.", min=0, max=10),
    ]
    snapshot_guidance: Annotated[
        float | None,
        _sampler("Stress what training added to the model's snapshot. It doubles the calls.", min=0, max=10),
    ]
    span: Annotated[tuple[int, int] | None, _sampler("The grid's end timesteps.", metavar="LOW HIGH")]
    respacing: Annotated[str | None, _sampler("OpenAI's timesteps: 250, ddim25 or 10,15,20.")]
    times: Annotated[
        Sequence[float] | None,
        _sampler(
            "The model's own times to step from, falling: 999,500,100.",
            flag_type=str,
            parse=_split_names,
            metavar="T,T,...",
        ),
    ]
    sketch_steps: Annotated[int | None, _sampler("Steps above the span, with no network.", min=0, max=100)]
    polish_steps: Annotated[int | None, _sampler("Last steps, with a tenth of the network.", min=0, max=100)]
    particles: Annotated[int | None, _sampler("smc: particles for each image.", min=1, max=256)]


class Arithmetic(TypedDict, total=False):
    precision: Annotated[
        Literal["auto", "float32", "bfloat16", "int8"] | None,
        _output("The network's arithmetic. auto, the default, is the fastest here that passes a check."),
    ]


class Generating(Batching, Arithmetic, Reading, total=False):
    like: Annotated[
        Any,
        Option(
            "Steer by these example images. Labelled data gives classes.",
            metavar="DATA",
            flag_type=list[Path],
        ),
    ]
    targets: Targets
    prompt: Annotated[str | None, Option("For a model that reads text: what to make.", metavar="TEXT")]
    negative_prompt: Annotated[str | None, _aim("What to steer away from, in words.", metavar="TEXT")]
    guidance: Annotated[
        float | None,
        Option(
            "How hard to steer. 0 is unguided, 1 the default, and more is surer and less varied.",
            min=0,
            max=100,
            metavar="G",
        ),
    ]
    scale: Annotated[float | None, _strength("The weight of the classifier's gradient. 0 is unguided.")]
    blend: Annotated[
        Mapping[str, float] | Sequence[str] | None,
        _aim("Be this class as well. Repeat it.", metavar="NAME[=WEIGHT]", flag_type=list[str]),
    ]
    avoid: Annotated[ClassNames, _aim("Steer away from a class.", metavar="NAME", flag_type=list[str])]
    guide: Annotated[Any, Option("Your own guide, or a list of (guide, weight).", python_only=True)]
    aims: Annotated[Sequence[Any] | None, Option("Your own `Aim`s.", python_only=True)]
    progress: _Progress


class Sampling(Generating, SamplingSettings, total=False):
    trajectory: Annotated[bool | None, _output("Also draw how the first images come out of noise.")]


class Streaming(Generating, SamplingSettings, total=False):
    pass


class FromImages(Generating, StepSettings, total=False):
    n: Annotated[int | None, _count("Results for each input. Default: 1.", flag="-n")]
    size: Annotated[
        int | tuple[int, int] | None,
        Option(
            "Crop and resize the inputs to a side, or HEIGHTxWIDTH, first.", flag_type=str, parse=_parse_size
        ),
    ]


class Restoring(FromImages, total=False):
    upscale: Annotated[int | None, Option("Enlarge by this factor.", min=2, max=32, metavar="K")]
    deblur: Annotated[
        float | None,
        Option("Undo a Gaussian blur of this deviation, in pixels.", above=0, max=32, metavar="SIGMA"),
    ]
    denoise: Annotated[bool | None, Option("Remove noise.")]
    operator: Annotated[
        Any, Option("What made the measurements from images. It is differentiable.", python_only=True)
    ]
    noise: Annotated[
        float | None,
        Option(
            "The noise's deviation, as a share of the range. Default: estimated; none when enlarging.",
            min=0,
            max=1,
        ),
    ]


class Flagging(TypedDict, total=False):
    false_alarms: Annotated[
        float | None,
        _defects(
            "The share of sound images that may be flagged. Default: 0.05.", above=0, max=1, metavar="SHARE"
        ),
    ]


class Locate(Flagging, Arithmetic, Hardware, total=False):
    progress: _Progress


class Editing(FromImages, Flagging, total=False):
    mask: Annotated[Any, Option("An image that is white where to paint.", metavar="FILE", flag_type=Path)]
    method: Annotated[
        Literal["invert", "noise"] | None,
        Option("How an edit starts. Default: invert; noise with a mask or several results."),
    ]
    strength: Annotated[
        float | None,
        Option("The share of the image given up. Default: 0.75, or 1 with a mask.", above=0, max=1),
    ]
    keep: Annotated[
        bool | None, Option("Leave alone what already has the class. Default: on.", flag="--keep/--no-keep")
    ]
    source_class: Annotated[
        str | int | None, Option("For a conditional model: the images' class now.", flag_type=str)
    ]
    reconstruction_error: Annotated[
        bool | None, Option("Also run the same steps unguided, and report what they alone change.")
    ]


class Writing(TypedDict, total=False):
    npz: Annotated[bool | None, _output("Also write samples.npz, in OpenAI's layout.")]


class SamplingTo(Sampling, Writing, total=False):
    pass


class Drawing(Batching, total=False):
    """The options of every job of a model of recordings."""

    quality: _Quality
    steps: _Steps
    progress: _Progress


class Scenarios(Drawing, total=False):
    targets: Targets
    length: Annotated[
        int | None, _recording("Steps in each recording. Default: the window.", min=1, max=MAX_COUNT)
    ]
    from_date: _FromDate


class Filling(Drawing, RecordingReading, total=False):
    n: Annotated[int | None, _count("Samples. Default: 100 of a future, and 40 of a gap.", flag="-n")]


class Forecasting(Filling, total=False):
    targets: Targets
    from_date: _FromDate
    backtest: Annotated[bool | None, Option("Also score held-out time, beside two plain forecasters.")]


class Forecast(Forecasting, Hardware, total=False):
    pass


class Sample(SamplingTo, Scenarios, Loading, total=False):
    pass


class Edit(Editing, RecordingReading, Writing, Loading, total=False):
    pass


class Restore(Restoring, Writing, Loading, total=False):
    pass


class Budget(TypedDict, total=False):
    """The training options that may change when a run is resumed."""

    steps: Annotated[int | None, _count("Train up to this step.")]
    minutes: Annotated[
        float | None,
        Option("Train this long. Default: until it has learned enough.", above=0, max=10**7),
    ]
    micro_batch: Annotated[int | None, _run("Images in memory at once. Lower it to save memory.", min=1)]
    precision: Annotated[
        Literal["auto", "float32", "bfloat16", "float16"],
        _run("auto is the fastest here, and stays when a run resumes.", default="auto"),
    ]
    save_every: Annotated[int | None, _run("Also save after every N steps.", min=1, metavar="N")]
    save_seconds: Annotated[float, _run("Seconds between checkpoints.", above=0, default=60)]
    preview_every: Annotated[
        int | None, _run("Steps between previews; 0: at the end. Default: 5 minutes.", min=0, metavar="N")
    ]


class Learning(TypedDict, total=False):
    """The training options that a run keeps in its recipe."""

    batch_size: Annotated[int | None, Option("Images a step, over all processes.", min=1, max=65536)]
    learning_rate: Annotated[float | None, Option("The peak learning rate.", above=0, max=1000)]
    seed: Annotated[int | None, _seed("Default: 0, or the run's own.")]


class Optimising(Learning, total=False):
    flip: Annotated[bool | None, Option("Mirror images at random. Not for text or X-rays.")]


class Windowing(RecordingReading, total=False):
    window: Annotated[
        int | None,
        _recording(
            "Learn from windows of this many steps. Default: a day, or the like.", min=2, max=MAX_COUNT
        ),
    ]


class TrainOnRecordings(Budget, Learning, Windowing, Hardware, total=False):
    pass


class DenoiserChoices(TypedDict, total=False):
    start_from: StartFrom
    autoencoder: Annotated[
        Source | None,
        _network("Learn on the latents of this diffusers autoencoder.", metavar="ID", flag_type=str),
    ]
    crop: Annotated[
        int | None,
        _network("Learn from squares of this side, at the images' own resolution.", min=8, max=1024),
    ]
    preset: Annotated[
        Literal["tiny", "cpu", "gpu", "diffusers", "ddpm-cifar10"] | None,
        _network("The network and its recipe. Default: by the device."),
    ]
    objective: Annotated[Literal["simple", "hybrid", "bound"] | None, _network("The loss. Default: simple.")]
    prediction: Annotated[Literal["v", "epsilon", "x0"] | None, _network("The output. Default: v.")]
    schedule: Annotated[Literal["linear", "cosine"] | None, _network("The betas. Default: linear.")]
    timesteps: Annotated[int | None, _network("The schedule's length. Default: 1000.")]
    conditional: Annotated[
        bool | None,
        _network("Learn the labels too. Default: as the base model.", flag="--conditional/--no-conditional"),
    ]


class Train(Budget, Optimising, DenoiserChoices, Reading, Windowing, Hardware, total=False):
    family: Annotated[Literal["ddpm", "vae", "hvae"] | None, _network("The kind of model. Default: ddpm.")]
    size: Size


class ClassifierChoices(Optimising, total=False):
    kind: Annotated[
        Literal["convolutional", "feature-head", "patches"] | None,
        Option("The classifier. Default: by the model, the number of labels, or the teacher's size."),
    ]


class Defects(TypedDict, total=False):
    sound: Annotated[
        str | int | None,
        _defects(
            "The class without defects. Default: the one named good, ok or the like.",
            metavar="NAME",
            flag_type=str,
        ),
    ]
    features: Annotated[
        str | None, _defects("A DINOv2 model's hub id or folder. Default: facebook/dinov2-small.")
    ]


class LocatorChoices(Defects, total=False):
    effort: Annotated[
        float, Option("The share of the usual work. Lower it for a trial.", above=0, max=1, default=1)
    ]
    seed: Annotated[int, _seed("The same seed gives the same result.", default=0)]


class TrainLocator(LocatorChoices, Reading, Hardware, total=False):
    pass


class ClassifierTraining(Budget, ClassifierChoices, Reading, OpenAIFiles, Hardware, total=False):
    pass


class TrainClassifier(ClassifierTraining, Defects, total=False):
    pass


class Distil(ClassifierTraining, total=False):
    classes: Annotated[ClassNames, _class("Keep this class, and pool the rest. Default: all that occur.")]
    n: Annotated[int | None, _count("Samples to learn from. Default: 1500.", flag="-n")]
    data: Annotated[Any, Option("Learn from these images instead. They need no labels.", flag_type=Path)]


class Augmenting(TypedDict, total=False):
    model: Annotated[
        Source | None, Option("Sample with this model. Default: train one.", metavar="MODEL", flag_type=str)
    ]
    start_from: StartFrom
    size: Size
    steps: Annotated[int | None, _count("Train the model this many steps. Default: a short run.")]
    minutes: Annotated[
        float | None,
        Option("Train the model this long, and its classifier a quarter more.", above=0, max=10**7),
    ]
    guidance: Annotated[
        float, Option("How hard to steer to the class.", above=0, max=100, default=1, metavar="G")
    ]
    subject_column: Annotated[
        str | None,
        Option("Keep the items of each subject or run in this column in one fold.", metavar="NAME"),
    ]
    seed: Annotated[int, _seed("The same seed gives the same result.", default=0)]


class Augment(Augmenting, Reading, Hardware, total=False):
    classes: Annotated[ClassNames, _class("Fill up this class. Default: those under half the largest.")]


class Convert(Parts, total=False):
    to: Annotated[Literal["driftguide", "diffusers"], Option("The format to write.", default="driftguide")]
    class_names: Annotated[Sequence[str] | None, _names("Names for the classes, in their order.")]


class Inspect(Reading, RecordingReading, Parts, total=False):
    size: Size


class Measuring(Batching, Reading, Hardware, total=False):
    out: Report
    split: Annotated[
        str | None, Option("The real images to use. Default: train; for a likelihood, held-out ones.")
    ]


class Comparing(Measuring, total=False):
    features: Annotated[
        Any,
        Option("inception, or dinov2-small, -base, -large or -giant.", default="dinov2-small", flag_type=str),
    ]


class Evaluate(Comparing, RecordingReading, total=False):
    reference_count: Annotated[
        int | None, _count("Real images to draw. Default: 2000, or as many as samples.")
    ]
    judge: Annotated[Any, Option("Fit the judge of classes on these images instead.", flag_type=Path)]
    ignore_classes: Annotated[bool | None, Option("Treat the samples as unlabelled.")]


class Likelihood(Measuring, OpenAIFiles, total=False):
    n: Annotated[int, _count("How many random images.", flag="-n", default=200)]
    terms: Annotated[int | str, Option("Terms drawn for each image, or 'all'.", default=8, flag_type=str)]
    variance: Annotated[
        Literal["small", "large", "learned"] | None, Option("The reverse step's. Default: learned, or large.")
    ]
    per_image: Annotated[bool | None, Option("Also give each image's bound.")]


class Tune(Comparing, SamplingSettings, Arithmetic, Parts, total=False):
    classes: Annotated[ClassNames, _class("Tune for this class. Default: all.")]
    targets: Targets
    prompt: Annotated[str | None, Option("For a model that reads text: what to make.", metavar="TEXT")]
    scales: Annotated[
        Sequence[float] | None,
        Option("A scale to try. Default: five around the model's.", flag="--scale", flag_type=list[float]),
    ]
    n: Annotated[int, Option("Images at each scale.", flag="-n", default=80, min=4, max=200_000)]
    save: Annotated[Source | None, _folder("Store the result in this model folder: its own, or a new one.")]


class Explain(TypedDict, total=False):
    label: Annotated[str | None, Option("Guide towards this class. Default: the second.", flag="--class")]
    steps: Annotated[int, _count("Training steps.", default=2400)]
    seed: Annotated[int, _seed("The same seed gives the same pictures.", default=0)]
