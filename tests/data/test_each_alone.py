"""`read_each_alone` reads every image as if its file were the only one."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from driftguide import read_images
from driftguide.data import parts
from driftguide.data.reading import read_each_alone
from tests.helpers import flat, save_image

RAMP = np.arange(64, dtype=np.uint16).reshape(8, 8)


def form(data):
    return data.format, data.byte_range, data.value_range, data.deep_types


def assert_as_alone(folder, files):
    """`files` gives the file of each image, and the image's index in it."""
    together = read_images(folder, size=4, need_labels=False)
    each = read_each_alone(folder, 4)
    assert [one.name(0) for one in each] == list(map(together.name, range(len(together))))
    assert [name for one in each for name in one.class_names] == together.class_names
    for one, (file, index) in zip(each, files, strict=True):
        alone = read_images(Path(folder, file), size=4)
        assert form(one) == form(alone)
        assert one[0][0].equal(alone[index][0])
        assert one.whole(0).equal(alone.whole(index))


@pytest.fixture
def mixed():
    save_image(Path("data/a/bright.png"), RAMP * 1000)
    save_image(Path("data/a/colour.png"), np.dstack([flat(0), flat(100), flat(200)]))
    Path("data/a/damaged.png").write_bytes(b"no picture")
    save_image(Path("data/b/dark.png"), RAMP * 10)
    save_image(Path("data/b/gray.png"), flat(7, (6, 10, 3)))
    save_image(Path("data/b/mask.png"), flat(1))
    save_image(Path("data/b/pages.tif"), RAMP, save_all=True, append_images=[Image.fromarray(RAMP * 60)])
    names = ["a/bright.png", "a/colour.png", "b/dark.png", "b/gray.png", "b/mask.png", "b/pages.tif"]
    return [*((name, 0) for name in names), ("b/pages.tif", 1)]


def test_a_file_does_not_depend_on_its_neighbours(mixed):
    assert_as_alone("data", mixed)
    assert [one.format.peak for one in read_each_alone("data", 4)] == [65535, 255, 1023, 255, 255, 4095, 4095]


def test_the_rows_of_an_array_file_share_its_range():
    Path("data").mkdir()
    np.savez("data/a.npz", x_test=RAMP[None], x_train=RAMP[None] * 60)
    np.savez("data/b.npz", images=np.stack([RAMP, RAMP * 10]))
    assert_as_alone("data", [("a.npz", 0), ("a.npz", 1), ("b.npz", 0), ("b.npz", 1)])


def test_each_file_is_decoded_once(mixed, monkeypatch):
    decoded = []
    decode = parts.decode
    monkeypatch.setattr(
        parts, "decode", lambda *arguments: decoded.append(arguments[1]) or decode(*arguments)
    )
    read_each_alone("data", 4)
    assert sorted(decoded) == sorted({"a/damaged.png", *(name for name, _ in mixed)})


@pytest.mark.parametrize(
    ("factors", "notice"),
    [
        ((10, 12), "Values run from 0 to 756: 0 is read as black, 1023 as white."),
        ((1000, 10, 12), "Each file is read in its own range from black to white: 0 to 1023, 0 to 65535."),
    ],
)
def test_there_is_one_notice_about_ranges(factors, notice, caplog):
    for factor in factors:
        save_image(Path(f"data/{factor}.png"), RAMP * factor)
    read_each_alone("data", 4)
    assert caplog.messages == [notice]
