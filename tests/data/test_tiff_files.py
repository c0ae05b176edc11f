"""TIFF files of floats and of many bands keep every value."""

from pathlib import Path

import numpy as np
import pytest
from imagecodecs import tiff_encode

from driftguide import InputError, read_images


def write(name, bands, dtype, **tags):
    pixels = np.random.default_rng(0).integers(1, 250, (9, 12, bands)).astype(dtype)
    stored = np.moveaxis(pixels, 2, 0) if tags.get("planarconfig") == "separate" else pixels.squeeze()
    if bands > 1 and "photometric" not in tags:
        tags |= {"extrasample": "unspecified"}
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(
        tiff_encode(stored.copy(), **{"photometric": "minisblack", "planarconfig": "contig"} | tags)
    )
    return pixels


@pytest.mark.parametrize(
    ("bands", "dtype", "tags"),
    [
        (4, "u1", {"photometric": "rgb", "extrasample": "unspecified"}),
        (4, "u1", {"photometric": "rgb", "extrasample": "unassalpha"}),
        (4, "u2", {}),
        (2, "f4", {}),
        (13, "u2", {"planarconfig": "separate", "compression": "deflate"}),
        (6, "i2", {"bigtiff": True, "byteorder": ">"}),
    ],
)
def test_every_band_is_read(bands, dtype, tags):
    pixels = write("data/a/0.tif", bands, dtype, **tags)
    write("data/b/0.tif", bands, dtype, **tags)
    data = read_images("data")
    assert data.class_names == ["a", "b"]
    assert data.format.in_units(data.images([0]))[0].numpy() == pytest.approx(pixels, abs=1e-3)


@pytest.mark.parametrize(
    ("bands", "dtype", "tags"),
    [(1, "f8", {}), (1, "f2", {}), (3, "f4", {"photometric": "rgb"}), (3, "u2", {}), (3, "i2", {})],
)
def test_gray_and_colour_of_any_type_are_pictures(bands, dtype, tags):
    pixels = write("a.tif", bands, dtype, **tags).astype(float)
    assert read_images("a.tif")[0][0].permute(1, 2, 0).numpy() == pytest.approx(pixels / 127.5 - 1, abs=1e-5)


def test_a_level_fourth_band_is_opacity():
    pixels = np.dstack([write("a.tif", 3, "u1"), np.full((9, 12), 255, np.uint8)])
    Path("a.tif").write_bytes(tiff_encode(pixels, photometric="rgb", extrasample="unassalpha"))
    assert read_images("a.tif").format.channels == 3
    assert read_images("a.tif", channels=4).format.channels == 4


def test_only_a_damaged_file_is_called_so(caplog):
    for name in "abc":
        write(f"data/{name}.tif", 5, "u2")
    Path("data/a.tif").write_bytes(Path("data/a.tif").read_bytes()[:100])
    assert len(read_images("data")) == 2
    assert "unreadable: a.tif." in caplog.text
    Path("gaps.tif").write_bytes(tiff_encode(np.full((8, 8), np.nan, np.float32)))
    with pytest.raises(InputError, match="holds NaN"):
        read_images("gaps.tif")
