"""NIfTI volumes, which are read as their slices along the third axis and any later ones."""

import gzip
import io
import math
from collections.abc import Iterator, Sequence
from typing import IO, Any, cast

import numpy as np

from driftguide.data.files.limits import check_expansion, check_pixels
from driftguide.data.pixels import Pixels, Rescale, Window
from driftguide.support.errors import InputError
from driftguide.support.extras import import_extra

NIFTI_SUFFIXES = (".nii", ".nii.gz")
_GZIP = b"\x1f\x8b"
_NIFTI_2_HEADER_BYTES = 540


def is_nifti(name: str) -> bool:
    return name.lower().endswith(NIFTI_SUFFIXES)


def nifti_slices(content: bytes, name: str) -> Iterator[Pixels]:
    volume = _read(content, name)
    stored = volume.dataobj.get_unscaled().reshape(*volume.shape[:2], 1, -1, order="F")
    return map(_rescale(volume).apply, np.moveaxis(stored, 3, 0))


def nifti_like(content: bytes, name: str, slices: Sequence[Pixels]) -> bytes:
    given = _read(content, name)
    stored = np.concatenate([_rescale(given).undo(pixels, given.get_data_dtype()) for pixels in slices], 2)
    volume = type(given)(stored.reshape(*stored.shape[:2], *given.shape[2:], order="F"), None, given.header)
    volume.header.set_slope_inter(*_rescale(given))
    window = Window.of(given.shape, stored.shape)
    if not window.is_whole:
        to_input = np.diag([*window.step, 1, 1])
        to_input[:2, 3] = window.first_centre
        volume.set_qform(given.header.get_qform() @ to_input, int(given.header["qform_code"]))
        volume.set_sform(given.header.get_sform() @ to_input, int(given.header["sform_code"]))
    return gzip.compress(volume.to_bytes(), 1, mtime=0) if content.startswith(_GZIP) else volume.to_bytes()


def _read(content: bytes, name: str) -> Any:
    nibabel = import_extra("nibabel", "medical")
    file = io.BytesIO(content)
    stream = cast(IO[bytes], gzip.GzipFile(fileobj=file)) if content.startswith(_GZIP) else file
    start = stream.read(4)
    is_second = _NIFTI_2_HEADER_BYTES in (int.from_bytes(start, "little"), int.from_bytes(start, "big"))
    stream.seek(0)
    try:
        volume = (nibabel.Nifti2Image if is_second else nibabel.Nifti1Image).from_stream(stream)
    except (nibabel.spatialimages.HeaderDataError, nibabel.wrapstruct.WrapStructError) as error:
        raise ValueError(f"its header is damaged ({error})") from error
    stored = volume.get_data_dtype()
    if stored.kind not in "uif" or len(volume.shape) < 2:
        raise InputError("A NIfTI file must hold slices of real numbers.")
    check_pixels(name, *volume.shape[:2])
    check_expansion(name, len(content), math.prod(volume.shape) * stored.itemsize)
    return volume


def _rescale(volume: Any) -> Rescale:
    return Rescale(float(volume.dataobj.slope), float(volume.dataobj.inter))
