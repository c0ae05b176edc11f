"""Finding a model by what a user calls it: a built-in name, a folder, a file or a hub id."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from driftguide.backbones.autoencoder import not_a_denoiser
from driftguide.checkpoints import hub, stored
from driftguide.checkpoints.diffusers_files import INDEX, is_pipeline, is_weights_file, pipeline_around
from driftguide.checkpoints.diffusers_format import read_pipeline
from driftguide.checkpoints.latents import StoredLatents
from driftguide.checkpoints.measured import BUILT_IN_FOLDER
from driftguide.checkpoints.openai_format import is_openai_file
from driftguide.checkpoints.pipeline_files import has_components
from driftguide.checkpoints.pipelines import StoredPipeline
from driftguide.checkpoints.specs import (
    ClassifierSpec,
    HubReference,
    LocalDenoiserSpec,
    RecordingSpec,
    denoiser_spec_type,
)
from driftguide.checkpoints.stored import (
    CLASSIFIER_SPEC,
    DENOISER_SPEC,
    StoredClassifier,
    StoredDenoiser,
    StoredLocalDenoiser,
)
from driftguide.options import Source
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import exists, user_path

AnyDenoiser = StoredDenoiser | StoredLocalDenoiser | StoredPipeline
BUILT_IN = ("cifar10", "fashion", "photo")


class Location(NamedTuple):
    folder: Path
    hub: HubReference | None = None
    part: Path | None = None
    """The U-Net or the weights of a diffusers pipeline, where the user has named one."""


def holds_denoiser(folder: Path) -> bool:
    return (folder / DENOISER_SPEC).is_file() or is_pipeline(folder) or has_components(folder)


def holds_autoencoder(folder: Path) -> bool:
    return (folder / stored.AUTOENCODER_SPEC).is_file()


def holds_recordings(folder: Path) -> bool:
    return denoiser_spec_type(folder / DENOISER_SPEC) is RecordingSpec


def not_of_images(model: object) -> InputError:
    return InputError(
        f"{model} is a model of recordings, which can only sample, edit and forecast. Choose another model."
    )


def holds_model(folder: Path) -> bool:
    return holds_denoiser(folder) or any((folder / name).is_file() for name in stored.SPECS)


def holds_only_a_locator(folder: Path) -> bool:
    present = [name for name in stored.SPECS if (folder / name).is_file()]
    return present == [stored.LOCATOR_SPEC] and not holds_denoiser(folder)


def names_a_model(source: Source) -> bool:
    """Whether `source` is meant as a model, and not as data."""
    if exists(path := user_path(source)):
        return is_openai_file(path) or _on_disk(path) is not None
    return isinstance(source, str) and (source.lower() in BUILT_IN or hub.hub_id(source) is not None)


def locate(source: Source) -> Location:
    """The folder of a model, downloaded if need be."""
    path = user_path(source)
    present = exists(path)
    built_in = isinstance(source, str) and source.lower() in BUILT_IN
    if present and (location := _on_disk(path)):
        if built_in:
            log.warning(f"Using the folder {path.absolute()}, not the built-in model of the same name.")
        return location
    if built_in:
        return Location(BUILT_IN_FOLDER / str(source).lower())
    if not present and (match := hub.hub_id(source)):
        return Location(*hub.download(match[1], match[2]))
    raise InputError(
        f"{source} {'is not a model' if present else 'does not exist'}. Give {', '.join(BUILT_IN)}, a "
        "folder that driftguide has trained into, a diffusers pipeline, an OpenAI .pt file, or a hub id. "
        "From Python, `driftguide.wrap` takes any other network."
    )


def read_denoiser(
    folder: Path, reference: HubReference | None = None, part: Path | None = None
) -> AnyDenoiser:
    """The denoiser in `folder`, or the one that its classifier refers to."""
    if holds_autoencoder(folder):
        raise not_a_denoiser(reference or folder)
    if holds_recordings(folder):
        raise not_of_images(reference or folder)
    if not holds_denoiser(folder) and (folder / CLASSIFIER_SPEC).is_file():
        folder, reference, part = _denoiser_of_classifier(folder)
    if has_components(folder):
        return StoredPipeline.read(folder, reference)
    if part:
        return read_pipeline(folder, part)
    if holds_only_a_locator(folder):
        raise InputError(
            f"{reference or folder} holds only a locator, which `driftguide locate` takes. For other jobs, "
            "add a denoiser with `driftguide train` and its `crop`."
        )
    if not holds_denoiser(folder):
        raise InputError(f"{reference or folder} holds no diffusers pipeline and no driftguide denoiser.")
    if denoiser_spec_type(folder / DENOISER_SPEC) is LocalDenoiserSpec:
        return replace(StoredLocalDenoiser.read(folder), hub=reference)
    if not (folder / DENOISER_SPEC).is_file():
        return replace(read_pipeline(folder), hub=reference)
    return replace(StoredDenoiser.read(folder), hub=reference, codec=_read_codec(folder))


def _read_codec(folder: Path) -> stored.StoredCodec | None:
    if (folder / stored.LATENTS_SPEC).is_file():
        return StoredLatents.read(folder)
    return stored.StoredDecoder.read(folder) if (folder / stored.DECODER_SPEC).is_file() else None


def _denoiser_of_classifier(folder: Path) -> Location:
    """The latent pipeline or the hub model that the classifier in `folder` was trained for."""
    spec = ClassifierSpec.read(folder / CLASSIFIER_SPEC)
    if spec.pipeline:
        if not has_components(folder / spec.pipeline):
            raise InputError(
                f"The pipeline of {folder} is no longer at {spec.pipeline}. Give that as the model, and this "
                "as `classifier`."
            )
        return Location((folder / spec.pipeline).resolve())
    if spec.denoiser is None:
        raise InputError(f"{folder} has a classifier but no {DENOISER_SPEC}. Give it as `classifier`.")
    return Location(*hub.download(spec.denoiser.repository, spec.denoiser.revision))


def read_classifier(folder: Path) -> StoredClassifier | None:
    return StoredClassifier.read(folder) if (folder / CLASSIFIER_SPEC).is_file() else None


def _on_disk(path: Path) -> Location | None:
    """The model that `path` is, or that it is a file or the U-Net of."""
    if path.name in (*stored.SPECS, *stored.WEIGHT_FILES, INDEX):
        path = path.parent
    part = path if is_weights_file(path) else None
    folder = path.parent if part else path
    if pipeline := pipeline_around(folder):
        return Location(pipeline, part=path)
    found = is_pipeline(folder) if part else folder.is_dir() and holds_model(folder)
    return Location(folder, part=part) if found else None
