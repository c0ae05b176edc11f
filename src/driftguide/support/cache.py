"""Tensors that are slow to compute, kept between runs. The cache may be deleted at any time."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from driftguide.support.errors import InputError
from driftguide.support.tensors import Tensors, read_tensors, write_tensors


def key_of(*described: object) -> str:
    return hashlib.sha256(repr(described).encode()).hexdigest()[:32]


def cache_folder(kind: str) -> Path:
    return Path(os.environ.get("DRIFTGUIDE_CACHE") or user_cache_path("driftguide")) / kind


def cached(kind: str, key: str, compute: Callable[[], Tensors]) -> Tensors:
    """The tensors stored under `key`, or else those of `compute`, which are then stored.

    `key` must name all that the result depends on. A damaged or read-only cache only costs time.
    """
    path = cache_folder(kind) / f"{key}.safetensors"
    with suppress(InputError):
        return {name: tensor.clone() for name, tensor in read_tensors(path).items()}
    tensors = compute()
    with suppress(InputError):
        write_tensors(path, tensors)
    return tensors
