"""Fetching a model from the Hugging Face hub, through its cache."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

from huggingface_hub import snapshot_download

from driftguide.checkpoints import stored
from driftguide.checkpoints.diffusers_files import (
    FORMS,
    WeightsForm,
    is_pipeline,
    is_whole,
    scheduler_file,
    unet_folder,
)
from driftguide.checkpoints.pipeline_files import has_components
from driftguide.checkpoints.specs import HubReference
from driftguide.support.errors import InputError, first_line

CIFAR10 = HubReference(
    repository="google/ddpm-cifar10-32", revision="267b167dc01f0e4e61923ea244e8b988f84deb80"
)

_STEMS = ("diffusion_pytorch_model", "model", "pytorch_model")
_DESCRIPTIONS = [
    "model_index.json",
    "config.json",
    "scheduler_config.json",
    "*/config.json",
    "scheduler/scheduler_config.json",
    *stored.SPECS,
]


def download(repository: str, revision: str | None = None) -> tuple[Path, HubReference]:
    """The model's folder in the cache, and the exact revision that it holds."""
    if revision is None and repository == CIFAR10.repository:
        revision = CIFAR10.revision
    with _downloading(repository):
        folder = _cached(repository, revision) or _snapshot(repository, revision)
    return folder, HubReference(repository=repository, revision=folder.name)


@contextmanager
def _downloading(repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client's transports raise errors of their own, with no common base.
        reason = first_line(error)
        raise InputError(
            f"Cannot download '{repository}' from the Hugging Face hub ({reason}). Check the name and the "
            f"connection and try again. Without a connection, run `hf download {repository} --local-dir DIR` "
            "elsewhere and give that folder, or use the built-in model 'fashion', which needs no download."
        ) from error


def _cached(repository: str, revision: str | None) -> Path | None:
    """A commit never changes, so a whole copy of one needs no request. A variant may stand for better."""
    with suppress(OSError):
        wanted = _wanted(FORMS[0])
        folder = Path(
            snapshot_download(repository, revision=revision, allow_patterns=wanted, local_files_only=True)
        )
        described = folder.name == revision and is_pipeline(folder) and scheduler_file(folder).is_file()
        if described and any(_holds(folder, form) for form in FORMS if not form.variant):
            return folder
    return None


def _snapshot(repository: str, revision: str | None) -> Path:
    """A repository may hold its weights several times. Only the first form that it has is fetched."""
    folder = Path(snapshot_download(repository, revision=revision, allow_patterns=_DESCRIPTIONS))
    if has_components(folder):
        return folder
    for form in FORMS:
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=_wanted(form)))
        if not is_pipeline(folder) or _holds(folder, form):
            break
    return folder


def fetch_weights(folder: Path, reference: HubReference | None, component: str, *, half: bool) -> str | None:
    """Of one component, in one form. Return its variant. A network in 16 bits takes such a file."""
    for suffix, variant in product(
        ("safetensors", "bin"), ("fp16", None) if half and reference else (None, "fp16")
    ):
        weights = [
            f"{stem}{'.fp16' if variant else ''}{shard}.{suffix}"
            for stem in _STEMS
            for shard in ("", "-?????-of-?????")
        ]
        if reference:
            _fetch(reference, [f"{component}/{name}" for name in ("*.json", *weights)])
        if any(any((folder / component).glob(name)) for name in weights):
            return variant
    raise InputError(f"The {component} of {reference or folder} has no weights. Download or copy it again.")


def fetch_files(reference: HubReference | None, component: str) -> None:
    """Of a component that has no weights, such as a tokenizer."""
    if reference:
        _fetch(reference, [f"{component}/*.{suffix}" for suffix in ("json", "txt", "model")])


def _fetch(reference: HubReference, patterns: list[str]) -> None:
    with _downloading(reference.repository):
        snapshot_download(reference.repository, revision=reference.revision, allow_patterns=patterns)


def _wanted(form: WeightsForm) -> list[str]:
    return [
        *_DESCRIPTIONS,
        *stored.WEIGHT_FILES,
        stored.DIRECTIONS,
        stored.SNAPSHOT,
        *form.patterns,
        *(f"unet/{name}" for name in form.patterns),
    ]


def _holds(folder: Path, form: WeightsForm) -> bool:
    weights = form.find(unet_folder(folder))
    return weights is not None and is_whole(weights)
