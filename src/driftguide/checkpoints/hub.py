"""Fetching a model from the Hugging Face hub, through its cache."""

from contextlib import AbstractContextManager, suppress
from itertools import product
from pathlib import Path

from huggingface_hub import snapshot_download

from driftguide.checkpoints import diffusers_files as files
from driftguide.checkpoints import stored
from driftguide.checkpoints.diffusers_files import CONFIG, FORMS, INDEX, SCHEDULER, SHARD, WeightsForm
from driftguide.checkpoints.pipeline_files import has_components
from driftguide.checkpoints.specs import HubReference
from driftguide.support.errors import InputError, as_input_error

CIFAR10 = HubReference(
    repository="google/ddpm-cifar10-32", revision="267b167dc01f0e4e61923ea244e8b988f84deb80"
)

_STEMS = ("diffusion_pytorch_model", "model", "pytorch_model")
_DESCRIPTIONS = [INDEX, CONFIG, SCHEDULER, f"*/{CONFIG}", f"scheduler/{SCHEDULER}", *stored.SPECS]


def download(repository: str, revision: str | None = None) -> tuple[Path, HubReference]:
    """The model's folder in the cache, and the exact revision that it holds."""
    if revision is None and repository == CIFAR10.repository:
        revision = CIFAR10.revision
    with _downloading(repository):
        folder = _cached(repository, revision) or _snapshot(repository, revision)
    return folder, HubReference(repository=repository, revision=folder.name)


def _downloading(repository: str) -> AbstractContextManager[None]:
    remedy = (
        "Check the name and the connection and try again. Without a connection, run `hf download "
        f"{repository} --local-dir DIR` elsewhere and give that folder, or use the built-in model 'fashion', "
        "which needs no download."
    )
    # The client's transports raise errors of their own, with no common base.
    return as_input_error(f"Cannot download '{repository}' from the Hugging Face hub", remedy, Exception)


def _cached(repository: str, revision: str | None) -> Path | None:
    """The cached copy of that very commit, if it has the plain weights. It then needs no request."""
    with suppress(OSError):
        wanted = _wanted(FORMS[0])
        folder = Path(
            snapshot_download(repository, revision=revision, allow_patterns=wanted, local_files_only=True)
        )
        described = files.is_pipeline(folder) and files.scheduler_file(folder).is_file()
        # A variant such as fp16 may be here only because better weights were never fetched.
        plain = (form for form in FORMS if not form.variant)
        if folder.name == revision and described and any(_holds(folder, form) for form in plain):
            return folder
    return None


def _snapshot(repository: str, revision: str | None) -> Path:
    """Fetch a model's descriptions, and the first form of its weights that the repository has."""
    folder = Path(snapshot_download(repository, revision=revision, allow_patterns=_DESCRIPTIONS))
    if has_components(folder):
        return folder
    for form in FORMS:
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=_wanted(form)))
        if not files.is_pipeline(folder) or _holds(folder, form):
            break
    return folder


def fetch_weights(folder: Path, reference: HubReference | None, component: str, *, half: bool) -> str | None:
    """Fetch one form of a component's weights, and return its variant. `half` prefers to download fp16."""
    variants = ("fp16", None) if half and reference else (None, "fp16")
    for suffix, variant in product(("safetensors", "bin"), variants):
        infix = f".{variant}" if variant else ""
        weights = [f"{stem}{infix}{shard}.{suffix}" for stem in _STEMS for shard in ("", SHARD)]
        _fetch(reference, component, ["*.json", *weights])
        if any(any((folder / component).glob(name)) for name in weights):
            return variant
    raise InputError(f"The {component} of {reference or folder} has no weights. Download or copy it again.")


def fetch_files(reference: HubReference | None, component: str) -> None:
    """Fetch a component that has no weights, such as a tokenizer."""
    _fetch(reference, component, ["*.json", "*.txt", "*.model"])


def _fetch(reference: HubReference | None, component: str, names: list[str]) -> None:
    if reference:
        patterns = [f"{component}/{name}" for name in names]
        with _downloading(reference.repository):
            snapshot_download(reference.repository, revision=reference.revision, allow_patterns=patterns)


def _wanted(form: WeightsForm) -> list[str]:
    """The patterns of all the files of a model on pixels, with its U-Net's weights in that form."""
    ours = [*stored.WEIGHT_FILES, stored.DIRECTIONS, stored.SNAPSHOT]
    return [*_DESCRIPTIONS, *ours, *form.patterns, *(f"unet/{name}" for name in form.patterns)]


def _holds(folder: Path, form: WeightsForm) -> bool:
    weights = form.find(files.unet_folder(folder))
    return weights is not None and files.is_complete(weights)
