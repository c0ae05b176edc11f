"""A model folder's README.md, in the form of the hub's model cards."""

from collections.abc import Iterator
from pathlib import Path

from driftguide.backbones.latents import Encoding
from driftguide.checkpoints.specs import (
    AutoencoderSpec,
    ClassifierSpec,
    DecoderSpec,
    DenoiserSpec,
    LocalDenoiserSpec,
    LocatorSpec,
    RecordingSpec,
    denoiser_spec_type,
)
from driftguide.checkpoints.stored import DECODER_SPEC, LATENTS_SPEC, SPECS
from driftguide.support.files import exists, write_bytes
from driftguide.support.names import listing

Spec = (
    DenoiserSpec
    | LocalDenoiserSpec
    | RecordingSpec
    | ClassifierSpec
    | AutoencoderSpec
    | LocatorSpec
    | DecoderSpec
    | Encoding
)
_CARD = "README.md"
_START = b"<!-- driftguide rewrites the lines between these two marks. -->\n"
_END = b"<!-- Write about the data, the licence and the limits below. -->\n"
_MAX_CLASSES = 30


def write_card(folder: Path) -> None:
    """Describe the models in `folder`. Of an existing README, only the part between our marks changes."""
    paths = [folder / name for name in (*SPECS, DECODER_SPEC, LATENTS_SPEC)]
    kinds: tuple[type[Spec], ...] = (
        denoiser_spec_type(paths[0]),
        ClassifierSpec,
        AutoencoderSpec,
        LocatorSpec,
        DecoderSpec,
        Encoding,
    )
    specs = [kind.read(path) for kind, path in zip(kinds, paths, strict=True) if exists(path)]
    path = folder / _CARD
    text = path.read_bytes() if exists(path) else _empty_card(folder, specs[0])
    before, start, rest = text.partition(_START)
    _, end, after = rest.partition(_END)
    if end:
        lines = [*_usage(specs), *(line for spec in specs for line in _section(spec))]
        write_bytes(path, before + start + "\n".join([*lines, "", ""]).encode() + end + after)


def _empty_card(folder: Path, spec: Spec) -> bytes:
    from huggingface_hub import ModelCardData  # Slow to import, and sampling never needs it.

    tags = ["vae"] if isinstance(spec, AutoencoderSpec) else ["diffusion"]
    task = "time-series-forecasting" if isinstance(spec, RecordingSpec) else None
    if not isinstance(spec, RecordingSpec) and not spec.image.is_series:
        task = "unconditional-image-generation"
    if isinstance(spec, LocatorSpec):
        tags, task = ["anomaly-detection"], "image-segmentation"
    metadata = ModelCardData(library_name="driftguide", pipeline_tag=task, tags=tags).to_yaml()
    heading = f"---\n{metadata}\n---\n\n# {folder.resolve().name}\n\n"
    return heading.encode(errors="replace") + _START + _END


def _usage(specs: list[Spec]) -> list[str]:
    classes = " --class all" if any(dict(spec).get("classes") for spec in specs) else ""
    commands = [] if isinstance(specs[0], LocatorSpec) else [f"driftguide sample MODEL{classes}"]
    if isinstance(specs[-1], LocatorSpec):
        commands.append("driftguide locate IMAGES --model MODEL")
    return ["", "MODEL is this folder, or its id on the hub.", "", "```sh", *commands, "```"]


def _section(spec: Spec) -> list[str]:
    title = type(spec).__name__.removesuffix("Spec")
    rows = [f"| {name} | {value.replace('|', '&#124;')} |" for name, value in _facts(spec)]
    return ["", f"## {title}", "", "| | |", "|---|---|", *rows]


def _facts(spec: Spec) -> Iterator[tuple[str, str]]:
    if isinstance(spec, LocatorSpec):
        yield "Class without defects", spec.sound
        yield "Features", f"`{spec.features}`, whose weights are in this folder, under their own licence"
        yield "Training", "{sound:,} sound and {defective:,} defective images".format(**spec.counts)
        return
    data = spec.profile.layout if isinstance(spec, RecordingSpec) else spec.image
    yield "Data", f"{data}{', cut from larger images' if dict(spec).get('crops') else ''}"
    if classes := dict(spec).get("classes"):
        yield "Classes", listing(classes, _MAX_CLASSES)
    if isinstance(spec, DenoiserSpec):
        yield "Process", f"{spec.schedule.timesteps:,} timesteps, {spec.prediction} prediction"
    if isinstance(spec, ClassifierSpec):
        yield from _classifier_facts(spec)
    if isinstance(spec, Encoding):
        yield "Autoencoder", f"`{spec.repository}@{spec.revision}`" if spec.repository else "In this folder"
    elif training := spec.training:
        yield "Training", f"{training.step:,} steps on {training.images_seen:,} examples"


def _classifier_facts(spec: ClassifierSpec) -> Iterator[tuple[str, str]]:
    yield "Kind", spec.network.kind
    if guided := spec.denoiser or spec.pipeline:
        yield "Guides", f"`{guided}`, which is not in this folder"
    if spec.attributes:
        yield "Attributes", listing([attribute.name for attribute in spec.attributes], _MAX_CLASSES)
    if spec.accuracy_by_noise:
        text = "{accuracy:.1%} on {images:,.0f} clean examples, where chance is {chance:.1%}"
        yield "Held-out accuracy", text.format(**spec.accuracy_by_noise[0])
