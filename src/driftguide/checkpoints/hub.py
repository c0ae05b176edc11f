"""Fetching a model from the Hugging Face hub, through its cache."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import snapshot_download

from driftguide.checkpoints import stored
from driftguide.checkpoints.diffusers_format import WEIGHTS, PipelineFiles
from driftguide.checkpoints.specs import HubReference
from driftguide.support.errors import InputError, first_line

CIFAR10 = HubReference(
    repository="google/ddpm-cifar10-32", revision="267b167dc01f0e4e61923ea244e8b988f84deb80"
)

_DESCRIPTIONS = [
    "model_index.json",
    "config.json",
    "scheduler_config.json",
    "unet/config.json",
    "scheduler/scheduler_config.json",
    *stored.SPECS,
]


def download(repository: str, revision: str | None = None) -> tuple[Path, HubReference]:
    """The model's folder in the cache, and the exact revision that it holds."""
    if revision is None and repository == CIFAR10.repository:
        revision = CIFAR10.revision
    try:
        folder = _snapshot(repository, revision, ".safetensors")
        if PipelineFiles.in_folder(folder).config.is_file() and not _has_weights(folder):
            folder = _snapshot(repository, revision, ".bin")
    except Exception as error:  # The client's transports raise errors of their own, with no common base.
        reason = first_line(error)
        raise InputError(
            f"Cannot download '{repository}' from the Hugging Face hub ({reason}). Check the name and the "
            f"connection and try again. Without a connection, run `hf download {repository} --local-dir DIR` "
            "elsewhere and give that folder, or use the built-in model 'fashion', which needs no download."
        ) from error
    return folder, HubReference(repository=repository, revision=folder.name)


def _snapshot(repository: str, revision: str | None, suffix: str) -> Path:
    weights = [WEIGHTS + suffix, f"unet/{WEIGHTS}{suffix}", *stored.WEIGHT_FILES]
    wanted = _DESCRIPTIONS + weights
    # A commit never changes, so a whole cached copy of one needs no request.
    with suppress(OSError):
        cached = Path(
            snapshot_download(repository, revision=revision, allow_patterns=wanted, local_files_only=True)
        )
        if cached.name == revision and all(path.is_file() for path in PipelineFiles.in_folder(cached)):
            return cached
    return Path(snapshot_download(repository, revision=revision, allow_patterns=wanted))


def _has_weights(folder: Path) -> bool:
    return PipelineFiles.in_folder(folder).weights.is_file()
