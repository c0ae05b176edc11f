"""CIFAR-10 and CIFAR-100 batches, binary or pickled. No code named by a pickle is ever run."""

import io
import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftguide.data.arrays.pixel_arrays import ArrayImages
from driftguide.data.files.spool import DiskArray
from driftguide.data.files.tree import Tree, reading
from driftguide.data.labels.classes import labels_from_array
from driftguide.data.parts import Part
from driftguide.support.errors import InputError

_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
NAME_FILES = ("batches.meta", "meta", "batches.meta.txt", "fine_label_names.txt")
_PIXELS = 3 * 32 * 32


def is_cifar(name: str) -> bool:
    return _BATCH.fullmatch(name.rpartition("/")[2]) is not None


def read_cifar(tree: Tree, names: Sequence[str]) -> Iterator[Part]:
    for name in names:
        file_name = name.rpartition("/")[2]
        folder = name.removesuffix(file_name)
        listed = [folder + other for other in NAME_FILES if folder + other in tree]
        classes = _class_names(tree, listed[0]) if listed else []
        with reading(tree.describe(name), "a CIFAR batch"):
            content = tree.read(name)
            # CIFAR-100's files are `train` and `test`, and its records start with a coarse label.
            pixels, numbers = (
                _records(content, 1 if "batch" in file_name else 2)
                if name.endswith(".bin")
                else _batch(content, name)
            )
            if len(pixels) != len(numbers) * _PIXELS:
                raise ValueError(f"its pixels are not those of {len(numbers)} colour images of 32×32")
            array = DiskArray.spooled(io.BytesIO(pixels), np.dtype(np.uint8), (len(numbers), 3, 32, 32))
        split = "test" if file_name.startswith("test") else "train"
        read_labels = partial(labels_from_array, numbers, name, classes)
        yield Part(ArrayImages(file_name, array), [split] * len(numbers), read_labels, file=name)


def _records(content: bytes, label_bytes: int) -> tuple[bytes, NDArray[Any]]:
    if len(content) % (label_bytes + _PIXELS):
        raise ValueError(f"its size is not a multiple of {label_bytes + _PIXELS} bytes")
    records = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + _PIXELS)
    return records[:, label_bytes:].tobytes(), records[:, label_bytes - 1]


def _batch(content: bytes, name: str) -> tuple[bytes, NDArray[Any]]:
    batch = _unpickle(content, name)
    data = batch.get("data")
    numbers = batch.get("labels", batch.get("fine_labels"))
    if not isinstance(data, _Inert) or not isinstance(numbers, list | _Inert):
        raise ValueError("it has no array 'data' with a list of 'labels'")
    if isinstance(numbers, list):
        numbers = [number.array().item() if isinstance(number, _Inert) else number for number in numbers]
    return data.array().tobytes(), numbers.array() if isinstance(numbers, _Inert) else np.array(numbers)


def _class_names(tree: Tree, name: str) -> list[str]:
    with reading(tree.describe(name), "CIFAR's class names"):
        if name.endswith(".txt"):
            return tree.read(name).decode("utf-8-sig").split()
        meta = _unpickle(tree.read(name), name)
        return [_text(text) for text in meta.get("label_names", meta.get("fine_label_names", []))]


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


class _Inert:
    """Stands in for NumPy's constructors, and only records what the pickle passes to them."""

    passed: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.passed = arguments

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, tuple) and any(isinstance(item, _Inert) for item in state):
            self.passed = state

    def array(self) -> NDArray[Any]:
        """The flat whole numbers that the pickle meant to build, read from its raw bytes."""
        types = [_text(item.passed[0]) for item in self.passed if isinstance(item, _Inert) and item.passed]
        buffers = [item for item in self.passed if isinstance(item, bytes | bytearray)]
        fortran = any(item is True or (isinstance(item, str) and item == "F") for item in self.passed)
        if not (buffers and types and re.fullmatch(r"[ui][1248]", types[0])) or fortran:
            raise ValueError("it holds an array that is not of whole numbers in row order")
        return np.frombuffer(buffers[-1], types[0])


def pickled_batch(content: bytes, name: str) -> dict[Any, Any]:
    """A batch under its own keys, with flat arrays and plain numbers, so that it can be pickled again."""

    def built(value: Any) -> Any:
        if isinstance(value, list):
            return [item.array().item() if isinstance(item, _Inert) else item for item in value]
        return value.array() if isinstance(value, _Inert) else value

    return {key: built(value) for key, value in _unpickle(content, name, lambda key: key).items()}


def _unpickle(content: bytes, name: str, as_key: Callable[[Any], Any] = _text) -> dict[Any, Any]:
    class DataOnly(pickle.Unpickler):
        def find_class(self, module: str, attribute: str) -> Any:
            of_numpy = attribute in ("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar")
            if module.partition(".")[0] == "numpy" and of_numpy:
                return _Inert
            if (module, attribute) == ("_codecs", "encode"):  # How protocol 2 writes bytes.
                return lambda text, _: str(text).encode("latin1")
            raise InputError(f"{name} is a pickle that would run {module}.{attribute}, so it was not read.")

    try:
        loaded = DataOnly(io.BytesIO(content), encoding="bytes").load()
        return {as_key(key): value for key, value in loaded.items()}
    except (pickle.UnpicklingError, AttributeError, TypeError, LookupError, MemoryError) as error:
        raise ValueError(f"it is not a pickled dictionary ({error})") from error
