"""Every form of image file, each written and read by a library of its own and not by driftguide."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import imagecodecs
import nibabel
import numpy as np
import pydicom
import tifffile
from PIL import Image


class FileForm(NamedTuple):
    suffix: str
    dtype: str
    channels: int
    write: Callable
    read: Callable
    span: tuple = (0, 255)
    items: int = 1
    """Values are H×W×C, or N×H×W×C if there are several items."""


def squeezed(values):
    return values[..., 0] if values.shape[-1] == 1 else values


def by_pillow(path, values, **options):
    Image.fromarray(squeezed(values)).save(path, **options)


def from_pillow(path):
    with Image.open(path) as image:
        return np.atleast_3d(np.asarray(image))


def by_libpng(path, values):
    path.write_bytes(imagecodecs.png_encode(squeezed(values)))


def from_libpng(path):
    return np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))


def by_tifffile(path, values, **options):
    colours = "rgb" if values.shape[-1] in (3, 4) else "minisblack"
    layout = {"planarconfig": "contig"} if values.shape[-1] > 1 else {}
    tifffile.imwrite(path, squeezed(values), **{"photometric": colours} | layout | options)


def by_planes(path, values):
    tifffile.imwrite(path, np.moveaxis(values, 2, 0), photometric="minisblack", planarconfig="separate")


def by_pydicom(path, values, intercept=-1024, photometric="MONOCHROME2"):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.CTImageStorage
    dataset.SeriesInstanceUID = "1.2.3"
    dataset.PatientID = "phantom"
    dataset.PixelSpacing = [0.5, 0.75]
    dataset.ImagePositionPatient = [10, 20, 30]
    dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    dataset.RescaleSlope, dataset.RescaleIntercept = 1, intercept
    dataset.set_pixel_data(squeezed(values), photometric, 8 * values.itemsize)
    dataset.save_as(path, enforce_file_format=True)


def by_pydicom_packed(path, values):
    by_pydicom(path, values)
    dataset = pydicom.dcmread(path)
    dataset.compress(pydicom.uid.RLELossless)
    dataset.save_as(path)


AFFINE = np.array([[0, -0.75, 0, 10], [0.5, 0, 0, 20], [0, 0, 3, 30], [0, 0, 0, 1]])


def by_nibabel(path, values, scaling=(None, None)):
    volume = nibabel.Nifti1Image(np.moveaxis(values[..., 0], 0, 2), AFFINE)
    volume.header.set_slope_inter(*scaling)
    volume.to_filename(path)


def from_nibabel(path):
    return np.moveaxis(np.asarray(nibabel.load(path).dataobj.get_unscaled()), 2, 0)[..., None]


def gray(read):
    return lambda path: read(path)[..., None]


def save_squeezed(path, values):
    np.save(path, squeezed(values))


def save_channels_first(path, values):
    np.save(path, np.moveaxis(values, -1, -3))


def load_channels_first(path):
    return np.moveaxis(np.load(path), -3, -1)


def save_slice(path, values):
    np.savez(path, image=values[..., 0], label=np.zeros(values.shape[:2], np.uint8))


DEEP = (0, 65535)
HOUNSFIELD = (-1100, 1900)
from_tiff = tifffile.imread
from_dicom = pydicom.pixels.pixel_array
PICTURES = {
    **{f"png of {count}": FileForm(".png", "u1", count, by_pillow, from_pillow) for count in (1, 2, 3, 4)},
    **{f"deep png of {n}": FileForm(".png", "u2", n, by_libpng, from_libpng, DEEP) for n in (1, 2, 3, 4)},
    "offset png": FileForm(".PNG", "u2", 1, by_libpng, from_libpng, (31744, 34800)),
    "bilevel png": FileForm(".png", "bool", 1, by_pillow, from_pillow, (0, 1)),
    "bmp": FileForm(".bmp", "u1", 3, by_pillow, from_pillow),
    "pgm": FileForm(".pgm", "u1", 1, by_pillow, from_pillow),
    "webp": FileForm(".webp", "u1", 4, partial(by_pillow, lossless=True, exact=True), from_pillow),
    "tiff": FileForm(".tif", "u1", 3, partial(by_tifffile, compression="lzw"), from_tiff),
    "deep tiff": FileForm(".tiff", "u2", 3, by_tifffile, from_tiff, DEEP),
    "signed tiff": FileForm(".tif", "i2", 1, by_tifffile, gray(from_tiff), HOUNSFIELD),
    "float tiff": FileForm(".tif", "f4", 1, by_tifffile, gray(from_tiff), HOUNSFIELD),
    "big-endian tiff": FileForm(".tif", "u2", 1, partial(by_tifffile, byteorder=">"), gray(from_tiff), DEEP),
    "white is zero": FileForm(".tif", "u1", 1, partial(by_tifffile, photometric=0), gray(from_tiff)),
    "deep white is zero": FileForm(
        ".tif", "u2", 1, partial(by_tifffile, photometric=0), gray(from_tiff), DEEP
    ),
    "bilevel tiff": FileForm(
        ".tif", "bool", 1, partial(by_pillow, compression="group4"), from_pillow, (0, 1)
    ),
    "gray tiff with alpha": FileForm(".tif", "u1", 2, by_pillow, from_tiff),
    "tiff with alpha": FileForm(".tif", "u1", 4, by_pillow, from_tiff),
    "float colour tiff": FileForm(".tif", "f4", 3, by_tifffile, from_tiff, (0, 1)),
    "wide tiff": FileForm(".tif", "u4", 1, by_tifffile, gray(from_tiff), (0, 10**6)),
    "deep pgm": FileForm(".pgm", "i4", 1, by_pillow, from_pillow, DEEP),
    "colour dicom": FileForm(
        ".dcm", "u1", 3, partial(by_pydicom, intercept=0, photometric="RGB"), from_dicom
    ),
    "packed dicom": FileForm(".dcm", "i2", 1, by_pydicom_packed, gray(from_dicom), HOUNSFIELD),
    "tiff stack": FileForm(".tif", "u2", 1, by_tifffile, gray(from_tiff), (0, 4095), 2),
    "dicom": FileForm(".dcm", "i2", 1, by_pydicom, gray(from_dicom), (-2000, 3000)),
    "dicom frames": FileForm(
        ".dcm",
        "u2",
        1,
        partial(by_pydicom, intercept=0, photometric="MONOCHROME1"),
        gray(from_dicom),
        DEEP,
        2,
    ),
    "nifti": FileForm(".nii.gz", "f4", 1, by_nibabel, from_nibabel, HOUNSFIELD, 3),
    "scaled nifti": FileForm(
        ".nii", "i2", 1, partial(by_nibabel, scaling=(0.3, -7)), from_nibabel, HOUNSFIELD, 2
    ),
    "npy": FileForm(".npy", "f8", 3, np.save, np.load, (0, 1)),
    "npz slice": FileForm(".npz", "f4", 1, save_slice, gray(lambda path: np.load(path)["image"]), HOUNSFIELD),
    "npy stack": FileForm(".npy", "i2", 1, save_squeezed, gray(np.load), HOUNSFIELD, 2),
    "npy stack, channels first": FileForm(".npy", "u1", 3, save_channels_first, load_channels_first, items=2),
    "npz stack": FileForm(".npz", "u1", 3, np.savez_compressed, lambda path: np.load(path)["arr_0"], items=2),
}
BANDS = {
    "band tiff": FileForm(".tif", "u2", 5, by_tifffile, from_tiff, (0, 200)),
    "planar tiff": FileForm(
        ".tif", "f8", 5, by_planes, lambda path: np.moveaxis(from_tiff(path), 0, 2), (0, 200)
    ),
    "band npy": FileForm(".npy", "f8", 5, save_channels_first, load_channels_first, (0, 200)),
    "band stack": FileForm(".npy", "u1", 5, np.save, np.load, (0, 200), 2),
}


def random_values(form, size, seed=0):
    shape = (*([form.items] if form.items > 1 else []), *size, form.channels)
    values = np.random.default_rng(seed).uniform(*form.span, shape)
    if form.channels in (2, 4):
        # Most of a drawing is opaque.
        values[..., 1:, :, -1] = form.span[1]
        values[..., 0, 0, -1] = 0
    return (values if form.dtype[0] == "f" else values.round()).astype(form.dtype)
