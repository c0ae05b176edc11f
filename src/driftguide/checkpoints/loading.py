"""Loading the denoiser and the classifier that a user names."""

import os
from typing import NamedTuple

from driftguide import options
from driftguide.aims.classifiers import OrdinaryClassifier
from driftguide.checkpoints.hub_classifier import holds_hub_classifier, read_hub_classifier
from driftguide.checkpoints.locator import StoredLocator, read_locator
from driftguide.checkpoints.openai_flags import Flags
from driftguide.checkpoints.openai_format import has_preset, is_openai_file, read_openai
from driftguide.checkpoints.recordings import StoredRecordings
from driftguide.checkpoints.sources import (
    AnyDenoiser,
    holds_autoencoder,
    holds_recordings,
    locate,
    read_classifier,
    read_denoiser,
)
from driftguide.checkpoints.stored import StoredAutoencoder, StoredClassifier
from driftguide.guidance.clean import CleanClassifier
from driftguide.options import Source
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import user_path

AnyClassifier = StoredClassifier | OrdinaryClassifier


class Parts(NamedTuple):
    model: AnyDenoiser | StoredAutoencoder | StoredRecordings
    classifier: AnyClassifier | None = None
    locator: StoredLocator | None = None


def load_parts(model: Source, asked: options.Parts) -> Parts:
    """The model, with the classifier that was asked for or else its own."""
    classifier = asked.get("classifier")
    flags = _openai_flags(asked.get("preset"), asked.get("flags"), model, classifier)
    if classifier is not None:
        return Parts(_denoiser(model, flags), load_classifier(classifier, flags))
    if is_openai_file(user_path(model)):
        return Parts(_denoiser(model, flags))
    location = locate(model)
    if holds_autoencoder(location.folder):
        return Parts(StoredAutoencoder.read(location.folder))
    if holds_recordings(location.folder):
        return Parts(StoredRecordings.read(location.folder))
    denoiser = read_denoiser(*location)
    own = read_classifier(location.folder)
    if own and own.spec.denoiser_digest and own.spec.denoiser_digest != denoiser.digest:
        log.warning(
            f"The denoiser in {model} has changed since its classifier was trained, so that is left out. "
            "The same `driftguide train-classifier` command fits it again."
        )
        own = None
    return Parts(denoiser, own, read_locator(location.folder))


def load_denoiser(model: Source, asked: options.OpenAIFiles) -> AnyDenoiser:
    return _denoiser(model, _openai_flags(asked.get("preset"), asked.get("flags"), model))


def load_classifier(source: object, flags: Flags | None = None) -> AnyClassifier:
    if isinstance(source, CleanClassifier):
        return OrdinaryClassifier(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError("Give a network of your own as `driftguide.CleanClassifier(network, classes)`.")
    path = user_path(source)
    found: object
    if is_openai_file(path):
        found = read_openai(path, None if has_preset(path) else flags)
    elif holds_hub_classifier(path):
        return OrdinaryClassifier(read_hub_classifier(str(path)))
    else:
        folder, reference, _ = locate(source)
        if reference and holds_hub_classifier(folder):
            return OrdinaryClassifier(read_hub_classifier(reference.repository, reference.revision, folder))
        found = read_classifier(folder)
    if not isinstance(found, StoredClassifier):
        raise InputError(f"{source} holds no classifier. Make one with `driftguide train-classifier`.")
    return found


def _denoiser(model: Source, flags: Flags | None) -> AnyDenoiser:
    path = user_path(model)
    denoiser = read_openai(path, flags) if is_openai_file(path) else read_denoiser(*locate(model))
    if isinstance(denoiser, StoredClassifier):
        raise InputError(f"{path} is a classifier. Give it as `classifier`, with the model that it guides.")
    return denoiser


def _openai_flags(preset: str | None, flags: str | None, *sources: object) -> Flags | None:
    """The flags of a preset or of a text, if either is given. One of the `sources` must then need them."""
    if preset is None and flags is None:
        return None
    if preset is not None and flags is not None:
        raise InputError("Give either `preset` or `flags`, not both.")
    paths = [user_path(source) for source in sources if isinstance(source, str | os.PathLike)]
    if not any(map(is_openai_file, paths)):
        raise InputError(f"`preset` and `flags` describe an OpenAI .pt file, and {sources[0]} is none.")
    return Flags.from_text(flags or "") if preset is None else Flags.of_preset(preset)
