import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from driftguide.data.pixels import ImageFormat
from driftguide.generation.masks import painted
from driftguide.generation.originals import Originals
from driftguide.generation.request import EditRequest
from driftguide.kinds.registry import kind_of
from tests.helpers import flat, save_image, shared

FORMAT = ImageFormat(channels=1, height=8, width=8)
STROKE = np.pad(np.ones((2, 3), bool), ((2, 4), (1, 4)))
PHOTO = np.arange(0, 256, 4, dtype=np.uint8).reshape(8, 8)


def layer(colour, alpha):
    return np.dstack([np.broadcast_to(colour, (8, 8, 3)), alpha]).astype(np.uint8)


@pytest.mark.parametrize(
    "pixels",
    [
        layer(PHOTO[..., None], ~STROKE * 255),
        layer(0, ~STROKE * 255),
        layer(255, ~STROKE * 255),
        layer(255, STROKE * 255),
        layer((255, 0, 0), STROKE * 100),
        layer(STROKE[..., None] * 255, flat(255)),
        STROKE.astype(np.uint8),
    ],
    ids=["erased", "hole in black", "hole in white", "white stroke", "faint red stroke", "opaque", "0 and 1"],
)
def test_masks_as_people_draw_them(pixels):
    assert np.array_equal(painted(save_image(Path("mask.png"), pixels))[0], STROKE)
    assert np.array_equal(painted(Image.fromarray(pixels))[0], STROKE)


@pytest.mark.parametrize("name", ["erased.png", "white-on-clear.png", "lossy.jpg", "zero-one.png"])
def test_reported_masks(name):
    assert painted(shared("fixtures/reports/masks") / name).sum() == 56


def test_single_files_are_read_without_listing_their_folder(monkeypatch):
    paths = [save_image(Path(f"{value}.png"), flat(value)) for value in (255, 0)]
    with monkeypatch.context() as patch:
        patch.delattr(os, "scandir")
        originals = Originals(EditRequest(images=paths), kind_of(FORMAT))
    assert [originals.planes(index).mean() for index in range(2)] == [1, -1]


def test_labels_in_doubt_do_not_stop_an_edit():
    save_image(Path("photos/a.png"), PHOTO)
    Path("photos/labels.csv").write_text("file,age,breed\na.png,1,pug\n")
    assert len(Originals(EditRequest(images="photos"), kind_of(FORMAT))) == 1
