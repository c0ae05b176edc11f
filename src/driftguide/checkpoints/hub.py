"""Fetching a model from the Hugging Face hub, through its cache."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from driftguide.checkpoints import diffusers_files as files
from driftguide.checkpoints import stored
from driftguide.checkpoints.diffusers_files import CONFIG, FORMS, INDEX, SCHEDULER, WeightsForm
from driftguide.checkpoints.pipeline_files import has_components
from driftguide.checkpoints.specs import HubReference
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.files import exists
from driftguide.support.hub_errors import from_hub

CIFAR10 = HubReference(
    repository="google/ddpm-cifar10-32", revision="267b167dc01f0e4e61923ea244e8b988f84deb80"
)

_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?", re.ASCII)
_COMMIT = re.compile("[0-9a-f]{40}")
_DESCRIPTIONS = [INDEX, CONFIG, SCHEDULER, f"*/{CONFIG}", f"scheduler/{SCHEDULER}", *stored.SPECS]


def hub_id(source: object) -> re.Match[str] | None:
    """The repository and the revision that a text names, if it has the form of a hub id."""
    # A mistyped `runs/pets` is a missing folder. Its name must not be sent to the hub.
    if not isinstance(source, str) or exists(source.partition("/")[0]):
        return None
    return _HUB_ID.fullmatch(source)


def describe(repository: str, revision: str | None) -> tuple[Path, HubReference]:
    """As `download`, with no weights."""
    folder = _fetch(repository, revision, _DESCRIPTIONS)
    return folder, HubReference(repository=repository, revision=folder.name)


def download(repository: str, revision: str | None = None) -> tuple[Path, HubReference]:
    """The model's folder in the cache, and the exact revision that it holds."""
    if revision is None and repository == CIFAR10.repository:
        revision = CIFAR10.revision
    cached = _cached(repository, revision) if revision else None
    folder = cached or _snapshot(repository, revision)
    return folder, HubReference(repository=repository, revision=folder.name)


def snapshot_download(repository: str, *, revision: str | None, allow_patterns: list[str]) -> str:
    import huggingface_hub  # Its client is slow to import, and a cached model never needs it.

    return huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=allow_patterns)


def _fetch(repository: str, revision: str | None, patterns: list[str]) -> Path:
    remedy = (
        "Check the connection, and that HF_HUB_OFFLINE is not set. Without a connection, run `hf download "
        f"{repository} --local-dir DIR` elsewhere and give that folder, or use the built-in model 'fashion', "
        "which needs no download."
    )
    with from_hub(repository, f"Cannot download '{repository}' from the Hugging Face hub", remedy):
        return Path(snapshot_download(repository, revision=revision, allow_patterns=patterns))


def _cached(repository: str, revision: str) -> Path | None:
    """The cached copy of that very commit, if it has the plain weights. It then needs no request."""
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots", revision)
    if not (
        _COMMIT.fullmatch(revision) and files.is_pipeline(folder) and files.scheduler_file(folder).is_file()
    ):
        return None
    # A variant such as fp16 may be here only because better weights were never fetched.
    plain = (form for form in FORMS if not form.variant)
    return folder if any(form.is_in(files.unet_folder(folder)) for form in plain) else None


def _snapshot(repository: str, revision: str | None) -> Path:
    """Fetch a model's descriptions, and the first form of its weights that the repository has."""
    folder = _fetch(repository, revision, _DESCRIPTIONS)
    if has_components(folder):
        return folder
    commit = folder.name
    if not files.is_pipeline(folder):
        return _fetch(repository, commit, _wanted(FORMS[0]))
    _first_form(FORMS, files.unet_folder(folder), lambda form: _fetch(repository, commit, _wanted(form)))
    return folder


def fetch_weights(
    folder: Path, reference: HubReference | None, component: str, forms: Sequence[WeightsForm]
) -> WeightsForm:
    """Fetch the first of those forms of a component's weights that there is."""
    found = _first_form(
        forms, folder / component, lambda form: _fetch_part(reference, component, [CONFIG, *form.patterns])
    )
    if found is None:
        raise InputError(
            f"The {component or 'network'} of {reference or folder} has no weights, or lacks a shard of "
            "them. Download or copy it again."
        )
    return found


def fetch_files(reference: HubReference | None, component: str) -> None:
    """Fetch a component that has no weights, such as a tokenizer."""
    _fetch_part(reference, component, ["*.json", "*.txt", "*.model"])


def _fetch_part(reference: HubReference | None, component: str, names: list[str]) -> None:
    if reference:
        _fetch(
            reference.repository, reference.revision, [str(PurePosixPath(component, name)) for name in names]
        )


def _first_form(
    forms: Sequence[WeightsForm], folder: Path, fetch: Callable[[WeightsForm], object]
) -> WeightsForm | None:
    """The first form that `fetch` brings into `folder`. If the hub fails, the first that is there already."""
    for form in forms:
        try:
            fetch(form)
        except InputError:
            cached = next((other for other in forms if other.is_in(folder)), None)
            if cached is None:
                raise
            log.info(f"The hub gave no other weights, so the cached {cached.entries[-1]} is used.")
            return cached
        if form.is_in(folder):
            return form
    return None


def _wanted(form: WeightsForm) -> list[str]:
    """The patterns of all the files of a model on pixels, with its U-Net's weights in that form."""
    ours = [*stored.WEIGHT_FILES, stored.DIRECTIONS, stored.SNAPSHOT, *stored.CODEC_FILES]
    return [*_DESCRIPTIONS, *ours, *form.patterns, *(f"unet/{name}" for name in form.patterns)]
