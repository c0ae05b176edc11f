"""Files of named tensors. Reading one never runs code from it."""

import hashlib
import pickle
import zipfile
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from driftguide.support.errors import InputError, as_input_error, out_of_memory
from driftguide.support.files import write_bytes

Tensors = dict[str, Tensor]
OWN_NETWORK_REMEDY = (
    "From Python, load the weights into your own network, and give that to `driftguide.wrap` or "
    "`driftguide.CleanClassifier`."
)
_GET_AGAIN = "Download or copy it again."
_LFS_POINTER = b"version https://git-lfs"
_WRAPPERS = ("_orig_mod", "module")


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(plain))


def check_weights_file(path: Path) -> None:
    """Refuse a file that is not damaged, and yet gives no weights."""
    if not path.is_file():
        raise InputError(f"The weights file {path} is missing. {_GET_AGAIN}")
    with as_input_error(f"Cannot read {path}", "Check its permissions.", OSError), path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
    if start == _LFS_POINTER:
        raise InputError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder.")
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):
            raise InputError(
                f"{path} is TorchScript, which holds code, so it was not read. From Python, give the result "
                "of `torch.jit.load` to `driftguide.CleanClassifier` or `driftguide.wrap`."
            )


def read_tensors(path: Path) -> Tensors:
    """Read a safetensors file, or a state dict that torch saved."""
    check_weights_file(path)
    damaged = f"The weights file {path} is truncated or damaged"
    faults = (SafetensorError, OSError, RuntimeError, EOFError, LookupError, ValueError)
    try:
        with memory_for_weights(path), as_input_error(damaged, _GET_AGAIN, *faults):
            if path.suffix == ".safetensors":
                return safetensors.torch.load_file(path)
            tensors = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is damaged or holds more than tensors, and could run code, so it was not read. "
            f"Save a diffusers or OpenAI network's state dict alone. {OWN_NETWORK_REMEDY}"
        ) from error
    if isinstance(tensors, dict) and "param_groups" in tensors:
        raise InputError(
            f"{path} holds an optimiser's state, not a model. Give the ema or model file beside it."
        )
    if not isinstance(tensors, dict) or not all(isinstance(value, Tensor) for value in tensors.values()):
        raise InputError(
            f"{path} holds more than a network's tensors, as a trainer's file does. {OWN_NETWORK_REMEDY} "
            "An OpenAI network needs no code, once its state dict is saved alone."
        )
    return tensors


def memory_for_weights(owner: object) -> AbstractContextManager[None]:
    return out_of_memory(f"the weights of {owner}. Close other programs, or choose a smaller model")


def without_wrappers(tensors: Mapping[str, Tensor]) -> Tensors:
    """Undo what `torch.compile`, `DistributedDataParallel` and `AveragedModel` add to a state dict."""
    return {
        ".".join(part for part in str(name).split(".") if part not in _WRAPPERS): value
        for name, value in tensors.items()
        if name != "n_averaged"
    }


def digest(tensors: Mapping[str, Tensor]) -> str:
    """A short hash of the tensors' names and exact values."""
    hashed = hashlib.sha256()
    for name in sorted(tensors):
        hashed.update(name.encode())
        hashed.update(tensors[name].detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()[:16]


def parameter_count(network: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in network.parameters())


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    """The tensors under `prefix`, without it: the inverse of `prefixed`."""
    start = f"{prefix}."
    return {name.removeprefix(start): value for name, value in tensors.items() if name.startswith(start)}
