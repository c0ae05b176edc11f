"""From what a user calls a model (a built-in name, a folder, a file or a hub id) to its parts."""

import os
import re
from dataclasses import replace
from pathlib import Path

from driftguide.checkpoints import hub
from driftguide.checkpoints.diffusers_format import WEIGHTS, is_pipeline, read_pipeline
from driftguide.checkpoints.openai_format import is_openai_file
from driftguide.checkpoints.specs import ClassifierSpec, HubReference
from driftguide.checkpoints.stored import (
    AUTOENCODER_SPEC,
    CLASSIFIER_SPEC,
    DENOISER_SPEC,
    SPECS,
    WEIGHT_FILES,
    StoredClassifier,
    StoredDenoiser,
)
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import exists, read_json

Source = str | os.PathLike[str]
BUILT_IN = ("cifar10", "fashion")
_BUILT_IN_FOLDER = Path(__file__).parents[1] / "builtin"
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?", re.ASCII)


def holds_denoiser(folder: Path) -> bool:
    return (folder / DENOISER_SPEC).is_file() or is_pipeline(folder)


def holds_autoencoder(folder: Path) -> bool:
    return (folder / AUTOENCODER_SPEC).is_file()


def holds_model(folder: Path) -> bool:
    return is_pipeline(folder) or any((folder / name).is_file() for name in SPECS)


def names_a_model(source: Source) -> bool:
    """Whether `source` is meant as a model, and not as data."""
    if exists(path := Path(source).expanduser()):
        return is_openai_file(path) or _model_folder(path) is not None
    return isinstance(source, str) and (source.lower() in BUILT_IN or _hub_id(source) is not None)


def locate(source: Source) -> tuple[Path, HubReference | None]:
    """The folder of a model, downloaded if need be."""
    path = Path(source).expanduser()
    present = exists(path)
    built_in = isinstance(source, str) and source.lower() in BUILT_IN
    if present and (folder := _model_folder(path)):
        if built_in:
            log.warning(f"Using the folder {path.absolute()}, not the built-in model of the same name.")
        return folder, None
    if built_in:
        return _BUILT_IN_FOLDER / str(source).lower(), None
    if not present and isinstance(source, str) and (match := _hub_id(source)):
        return hub.download(match[1], match[2])
    raise InputError(
        f"{source} {'is not a model' if present else 'does not exist'}. Give {' or '.join(BUILT_IN)}, a "
        "folder that driftguide has trained into, a diffusers pipeline, an OpenAI .pt file, or a hub id."
    )


def read_denoiser(folder: Path, reference: HubReference | None = None) -> StoredDenoiser:
    """The denoiser in `folder`, or the one on the hub that its classifier refers to."""
    if holds_autoencoder(folder):
        raise not_a_denoiser(reference or folder)
    if not holds_denoiser(folder) and (folder / CLASSIFIER_SPEC).is_file():
        if (elsewhere := ClassifierSpec.read(folder / CLASSIFIER_SPEC).denoiser) is None:
            raise InputError(f"{folder} has a classifier but no {DENOISER_SPEC}. Give it as --classifier.")
        folder, reference = hub.download(elsewhere.repository, elsewhere.revision)
    if not holds_denoiser(folder):
        raise InputError(f"{reference or folder} holds no diffusers pipeline and no driftguide denoiser.")
    denoiser = StoredDenoiser.read(folder) if (folder / DENOISER_SPEC).is_file() else read_pipeline(folder)
    if reference == hub.CIFAR10:
        denoiser = denoiser.described(**read_json(_BUILT_IN_FOLDER / "cifar10" / "measured.json"))
    return replace(denoiser, hub=reference)


def not_a_denoiser(name: object) -> InputError:
    return InputError(
        f"{name} is a VAE: it makes an image in one step, so it has no denoiser to guide or build on. "
        "Use a DDPM, which `driftguide train` makes without --family."
    )


def read_classifier(folder: Path) -> StoredClassifier | None:
    return StoredClassifier.read(folder) if (folder / CLASSIFIER_SPEC).is_file() else None


def _model_folder(path: Path) -> Path | None:
    if (
        path.name in (*SPECS, *WEIGHT_FILES)
        or path.name.startswith(WEIGHTS)
        or path.name == "model_index.json"
    ):
        path = path.parent
    if path.name == "unet" and is_pipeline(path.parent):
        return path.parent
    return path if path.is_dir() and holds_model(path) else None


def _hub_id(text: str) -> re.Match[str] | None:
    # A mistyped `runs/pets` is a missing folder. Its name must not be sent to the hub.
    return None if exists(text.partition("/")[0]) else _HUB_ID.fullmatch(text)
