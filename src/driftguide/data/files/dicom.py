"""DICOM files, whose frames are read in their modality's units, such as Hounsfield's."""

import hashlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from driftguide.data.files.limits import check_expansion, check_pixels
from driftguide.data.pixels import Pixels, Rescale, Window
from driftguide.support.errors import InputError, first_line
from driftguide.support.extras import import_extra

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_PREAMBLE_BYTES = 128
# These describe the input's pixels, or show them.
_OUTDATED = (
    *("IconImageSequence", "SmallestImagePixelValue", "LargestImagePixelValue"),
    *("ExtendedOffsetTable", "ExtendedOffsetTableLengths"),
)


def is_dicom(content: bytes) -> bool:
    return content.startswith(b"DICM", _PREAMBLE_BYTES)


def dicom_frames(content: bytes, name: str) -> tuple[Pixels, bool]:
    """The frames as N×H×W×C, and whether the lowest value is white."""
    dataset = _read(content, name)
    try:
        stored = dataset.pixel_array
    except (RuntimeError, NotImplementedError) as error:
        raise InputError(f"Cannot unpack a DICOM file: {first_line(error)}. Save it uncompressed.") from error
    frames = stored.reshape(-1, dataset.Rows, dataset.Columns, dataset.SamplesPerPixel)
    return _rescale(dataset).apply(frames), dataset.PhotometricInterpretation == "MONOCHROME1"


def dicom_like(content: bytes, name: str, frames: Sequence[Pixels]) -> bytes:
    """The file with other frames, uncompressed. It is marked as derived, so it never passes for the scan."""
    pydicom = import_extra("pydicom", "medical")
    dataset = _read(content, name)
    stored = _rescale(dataset).undo(np.stack(frames), dataset.pixel_array.dtype.newbyteorder("<"))
    magnitude = 2 ** (dataset.BitsStored - dataset.PixelRepresentation)
    stored = stored.clip(-magnitude * dataset.PixelRepresentation, magnitude - 1).astype(stored.dtype)
    _move(dataset, Window.of((dataset.Rows, dataset.Columns), frames[0].shape))
    dataset.Rows, dataset.Columns = frames[0].shape[:2]
    dataset.add_new("PixelData", "OB" if stored.itemsize == 1 else "OW", stored.tobytes())
    if dataset.SamplesPerPixel == 3:
        dataset.PhotometricInterpretation = "RGB"
        dataset.PlanarConfiguration = 0
    for keyword in _OUTDATED:
        dataset.pop(keyword, None)
    kinds = np.atleast_1d(dataset.get("ImageType") or []).tolist()
    dataset.ImageType = ["DERIVED", "SECONDARY", *kinds[2:]]
    instance = [dataset.get("SOPInstanceUID", ""), hashlib.sha256(dataset.PixelData).hexdigest()]
    dataset.SOPInstanceUID = pydicom.uid.generate_uid(entropy_srcs=instance)
    dataset.SeriesInstanceUID = pydicom.uid.generate_uid(entropy_srcs=[dataset.get("SeriesInstanceUID", "")])
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    written = io.BytesIO()
    pydicom.dcmwrite(written, dataset)
    return written.getvalue()


def _read(content: bytes, name: str) -> Any:
    dataset = import_extra("pydicom", "medical").dcmread(io.BytesIO(content))
    if "PixelData" not in dataset or dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
        raise InputError("A DICOM file must hold gray or colour pixels, as whole numbers without a palette.")
    if missing := {"Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored"} - set(dataset.dir()):
        raise ValueError(f"it has no {min(missing)}")
    check_pixels(name, dataset.Rows, dataset.Columns)
    frame_bytes = dataset.Rows * dataset.Columns * dataset.SamplesPerPixel * dataset.BitsAllocated // 8
    check_expansion(name, len(content), frame_bytes * int(dataset.get("NumberOfFrames") or 1))
    return dataset


def _rescale(dataset: Any) -> Rescale:
    return Rescale(float(dataset.get("RescaleSlope") or 1), float(dataset.get("RescaleIntercept") or 0))


def _move(dataset: Any, window: Window) -> None:
    """Give a resized slice the spacing and the position that keep it in its place in the patient."""
    if window.is_whole:
        return
    if all(map(dataset.get, ("PixelSpacing", "ImagePositionPatient", "ImageOrientationPatient"))):
        across, down = np.reshape(dataset.ImageOrientationPatient, (2, 3))
        shift = np.multiply(window.first_centre, dataset.PixelSpacing) @ [down, across]
        dataset.ImagePositionPatient = [f"{value:.8g}" for value in shift + dataset.ImagePositionPatient]
    for keyword in filter(dataset.get, ("PixelSpacing", "ImagerPixelSpacing")):
        dataset[keyword].value = [f"{value:.8g}" for value in np.multiply(dataset.get(keyword), window.step)]
