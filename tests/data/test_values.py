"""Stored values come out as they are: not clipped, inverted, cut to 8 bits or left behind."""

import sys
from contextlib import suppress
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, TiffImagePlugin

from driftguide import InputError, read_images
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat, flatten, quantise
from tests.helpers import flat, save_image

DEEP = np.random.default_rng(0).integers(4096, size=(6, 8, 3), dtype=np.uint16)


def tiff(pixels, photometric, planes=False):
    """An uncompressed TIFF, in forms that Pillow cannot write."""
    height, width, channels = pixels.shape
    strips = [plane.tobytes() for plane in pixels.transpose(2, 0, 1)] if planes else [pixels.tobytes()]
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: width, 257: height, 258: (8 * pixels.itemsize,) * channels, 259: 1, 262: photometric})
    tags.update({277: channels, 278: height, 279: tuple(map(len, strips)), 284: 2 if planes else 1})
    tags[273] = tuple(at * len(strips[0]) for at in range(len(strips)))
    head = b"II*\0\x08\0\0\0" + tags.tobytes(8)
    # Pillow counts the offsets of the strips from the end of the tags.
    return head + b"".join(strips)


def stored_values(data, index=0):
    low, high = data.format.intensity
    return (data[index][0].permute(1, 2, 0).double().numpy() + 1) * (high - low) / 2 + low


@given(
    st.sampled_from([-1000, -3, -1.03, -1, -0.02, 0, 0.3]), st.sampled_from([0.5, 1, 1.04, 4, 100, 260, 4200])
)
def test_no_float_is_clipped(low, high):
    values = np.linspace(low, high, 64).reshape(8, 8, 1)
    np.save("data.npy", values[None])
    assert stored_values(read_images("data.npy")) == pytest.approx(values, abs=1e-5 * (high - low))


def test_a_models_narrower_range_does_not_clip():
    twelve = read_images(save_image(Path("12.png"), DEEP[..., 0]))
    sixteen = read_images(save_image(Path("16.png"), DEEP[..., 0] * 16))
    with pytest.raises(InputError, match="but the model's from 0 to 4095"):
        sixteen.as_format(twelve.format)
    assert twelve.as_format(sixteen.format).format.intensity == (0, 65535)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.png", imagecodecs.png_encode(DEEP)),
        ("a.png", imagecodecs.png_encode(np.dstack([DEEP, np.full((6, 8), 65535, np.uint16)]))),
        ("a.tif", tiff(DEEP, 2)),
        ("a.tif", tiff(DEEP, 2, planes=True)),
    ],
    ids=["png", "png with alpha", "tiff", "tiff in planes"],
)
def test_deep_colour_keeps_its_bits(name, content):
    Path(name).write_bytes(content)
    data = read_images(name)
    assert data.format.intensity == (0, 4095)
    assert stored_values(data) == pytest.approx(DEEP, abs=0.01)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_colour_is_turned_upright(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    gray = save_image(Path("gray.png"), DEEP[..., 0], exif=exif).read_bytes()
    start = gray.index(b"eXIf") - 4
    chunk = gray[start : start + 12 + int.from_bytes(gray[start : start + 4])]
    colour, header_bytes = imagecodecs.png_encode(DEEP), 33
    Path("colour.png").write_bytes(colour[:header_bytes] + chunk + colour[header_bytes:])
    assert read_images("colour.png")[0][0][:1].equal(read_images("gray.png")[0][0])


@pytest.mark.parametrize(("dtype", "peak"), [(np.uint8, 255), (np.uint16, 4095), (np.uint16, 65535)])
def test_white_is_zero(dtype, peak):
    Path("a.tif").write_bytes(tiff(np.array([[[0], [peak]]], dtype), 0))
    assert read_images("a.tif")[0][0].flatten().tolist() == [1, -1]


def test_every_page_of_a_tiff_is_an_image_of_the_files_class(tmp_path):
    pages = [Image.fromarray(flat(value)) for value in (20, 30)]
    save_image(tmp_path / "cat/stack.tif", flat(10), save_all=True, append_images=pages)
    save_image(tmp_path / "dog/one.tif", flat(40))
    data = read_images(tmp_path)
    assert [quantise(image).max() for image, _ in data] == [10, 20, 30, 40]
    assert data.class_names == ["cat", "cat", "cat", "dog"]
    assert [data.name(2), data.name(3)] == ["cat/stack.tif[2]", "dog/one.tif"]


@pytest.mark.parametrize(("ink", "ground"), [(255, 0), (0, 255)])
def test_a_drawing_on_a_clear_layer_shows(ink, ground):
    alpha = np.eye(8, dtype=np.uint8) * 255
    pixels = np.dstack([flat(ink, (8, 8, 3)), alpha])
    np.save("a.npy", pixels[None])
    for path in ("a.npy", save_image(Path("a.png"), pixels)):
        assert np.array_equal(quantise(read_images(path)[0][0])[..., 0], np.where(alpha, ink, ground))


def test_blending_equals_pillows_for_every_value_and_opacity():
    gray, alpha = np.indices((256, 256)).astype(np.uint8)
    pixels = np.dstack([gray, gray, gray, alpha])
    blended = Image.alpha_composite(Image.new("RGBA", (256, 256), "white"), Image.fromarray(pixels))
    assert np.array_equal(flatten(pixels), np.asarray(blended)[..., :3])


@given(st.sampled_from(["a.tif", "a.npy"]), st.integers(0, 127), st.binary(min_size=1, max_size=2))
def test_a_damaged_header_is_a_message_or_does_no_harm(name, offset, noise):
    Path("a.tif").write_bytes(tiff(DEEP, 2))
    np.save("a.npy", DEEP)
    with Path(name).open("r+b") as file:
        file.seek(offset)
        file.write(noise)
    with suppress(InputError):
        assert read_images(name, size=4)[0][0].isfinite().all()


def test_heic_is_read_upright():
    heif = pytest.importorskip("pillow_heif")
    exif = Image.Exif()
    exif[274] = 6
    upright = np.pad(flat(255, (32, 64)), ((0, 96), (0, 0)))
    heif.from_pillow(Image.fromarray(np.rot90(upright)).convert("RGB")).save("a.HEIC", exif=exif.tobytes())
    assert stored_values(read_images("a.HEIC"))[..., 0] == pytest.approx(upright, abs=30)


def test_heic_without_its_extra_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    Path("a.heic").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(InputError, match=r"driftguide\[heic\]"):
        read_images("a.heic")


@pytest.mark.parametrize(
    ("value", "intensity", "expected"),
    [
        (np.uint16(250), (0, 4095), -0.878),
        (np.float32(0.5), (-1, 1), 0.5),
        (np.float32(48.5), (-3, 100), 0),
        (np.float32(101), (-3, 100), 1),
        (np.int16(1000), (-1000, 3000), 0),
        (np.uint16(1000), (-1000, 3000), -0.5),
        (np.uint8(51), (0, 4095), -0.6),
        (np.uint16(819), (0, 255), 0.601),
    ],
    ids=["dim", "float", "narrow", "slightly over", "signed", "saved sample", "8-bit image", "8-bit model"],
)
def test_deep_images_take_a_deep_models_range(value, intensity, expected):
    np.save("a.npy", np.full((1, 8, 8), value))
    model = ImageFormat(channels=1, height=4, width=4, intensity=intensity)
    data = read_images("a.npy").as_format(model)
    for images in (data, data.resized_once(), data.as_format(model)):
        assert images[0][0].mean().item() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("intensity", [(-3, 100), (-1000, 3000), (0, 65535)])
def test_a_tensor_keeps_its_values_for_any_model(intensity):
    data = ImageSet.from_tensor(torch.full((1, 1, 8, 8), 0.5), [None], 4095)
    model = ImageFormat(channels=1, height=8, width=8, intensity=intensity)
    assert data.as_format(model)[0][0].mean().item() == pytest.approx(0.5, abs=1e-3)
