"""A mask is never read as a picture, and a picture never as a mask."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from driftguide import InputError, evaluate_maps, read_images
from driftguide.data.reading import read_each_alone
from driftguide.generation.masks import painted
from tests.helpers import save_image

PHOTO = np.random.default_rng(0).integers(60, 200, (24, 24), dtype=np.uint8)
DEFECT = np.pad(np.ones((6, 9), np.uint8), ((5, 13), (3, 12)))
LEFT = DEFECT * (np.arange(24) < 7)


def save(name, pixels):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    np.save(name, pixels) if name.endswith(".npy") else save_image(Path(name), pixels)


def names(folder):
    data = read_images(folder)
    return [data.name(index) for index in range(len(data))]


def dice(masks, source="0.png"):
    """The score of a map that is exactly the defect."""
    save("edits/maps/0.npy", DEFECT.astype(np.float32))
    edits = [{"source": source, "map": "0", "change": 0.1}]
    Path("edits/manifest.json").write_text(json.dumps({"each": 1, "edits": edits}))
    return evaluate_maps("edits", masks)["dice"]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}.png", "{}_GT.png"),
        ("{}.jpg", "{}_label.bmp"),
        ("{}.jpg", "{}.png"),
        ("img_{}.png", "mask_{}.png"),
        ("images/{}.png", "masks/{}.png"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("test/crack/{}.png", "ground_truth/crack/{}_mask.png"),
        ("segmentation/{}.png", "segmentation/{}_mask_1.jpg"),
        ("{}.npy", "{}_seg.npy"),
        ("images/{}.npy", "labels/{}.npy"),
    ],
)
def test_masks_among_images_are_scored_against_and_not_read(image, mask):
    for number in range(2):
        save(f"data/{image.format(number)}", PHOTO)
        save(f"data/{mask.format(number)}", DEFECT * 255)
    assert names("data") == [image.format(number) for number in range(2)]
    assert len(read_each_alone("data", 8)) == 2
    assert dice("data", image.format(0)) == 1


def test_a_table_may_name_the_masks():
    for name, pixels in {"a/0.png": PHOTO, "a/1.png": PHOTO, "b/q.png": DEFECT}.items():
        save(f"data/{name}", pixels)
    Path("data/list.csv").write_text("mask,image,state\n,a/1.png,sound\nb/q.png,a/0.png,torn\n")
    assert names("data") == names("data/list.csv") == ["a/0.png", "a/1.png"]
    assert read_images("data", labels_from="list.csv").class_names == ["torn", "sound"]
    assert dice("data") == 1


@pytest.mark.parametrize("other", ["mask/0.png", "GT/0.png", "face/0_gt.png", "face/0.jpg"])
def test_a_photograph_is_no_mask_whatever_its_name(other):
    for name in ("face/0.png", other):
        save(f"data/{name}", PHOTO)
    assert len(names("data")) == 2


def test_photographs_are_refused_as_masks():
    save("data/0.png", PHOTO)
    with pytest.raises(InputError, match="is a picture"):
        dice("data")


def test_masks_alone_can_be_learned():
    save("data/masks/0_mask.png", DEFECT * 255)
    assert len(names("data")) == 1


@pytest.mark.parametrize(
    "files",
    [
        {"0.png": DEFECT + 4 * LEFT},
        {"0.png": DEFECT + 300 * LEFT.astype(np.uint16)},
        {"0.png": np.dstack([128 * DEFECT, 0 * DEFECT, 0 * DEFECT])},
        {"0.png": np.dstack([128 * DEFECT, 0 * DEFECT, 0 * DEFECT, 0 * DEFECT + 255])},
        {"0.npy": DEFECT.astype(bool)},
        {"0.jpg": DEFECT * 255},
        {"0.jpg": DEFECT * 100},
        {"0_mask.png": LEFT, "0_mask_1.png": DEFECT - LEFT},
        {"0.png": LEFT, "0_mask.png": DEFECT - LEFT},
    ],
    ids=["ids", "deep", "red", "opaque red", "array", "jpeg", "dark jpeg", "two", "two kinds of name"],
)
def test_any_value_above_zero_marks_a_defect(files):
    for name, pixels in files.items():
        save(f"masks/{name}", pixels)
    assert dice("masks") == 1


def test_an_edit_takes_a_mask_of_class_numbers():
    mask = Image.fromarray(DEFECT + LEFT)
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    mask.save("mask.png")
    for given in (mask, "mask.png"):
        assert np.array_equal(painted(given)[0], DEFECT)


def test_an_archive_of_one_slice_holds_an_image_and_its_mask():
    Path("data").mkdir()
    for number in range(2):
        np.savez(f"data/{number}.npz", image=PHOTO / 255, label=DEFECT.astype(np.float32))
    for path, count in (("data", 2), ("data/0.npz", 1)):
        data = read_images(path)
        assert (len(data), data.classes) == (count, None)
        assert data[0][0][0].numpy() == pytest.approx(PHOTO / 127.5 - 1, abs=1e-6)
    assert dice("data", "0.npz") == 1


@pytest.mark.parametrize("key", ["masks", "labels", "image_masks"])
def test_a_stack_of_masks_is_neither_images_nor_labels(key):
    np.savez("data.npz", images=np.stack([PHOTO] * 5), **{key: np.stack([DEFECT] * 5)})
    data = read_images("data.npz")
    assert (len(data), data.classes) == (5, None)


def test_a_lone_plane_is_one_image_unless_its_rows_are_unrelated():
    np.save("square.npy", PHOTO.astype(np.int16) - 1000)
    np.save("oblong.npy", np.add.outer(np.arange(30.0), np.arange(20.0)))
    assert read_images("square.npy").format.shape == (1, 24, 24)
    assert read_images("oblong.npy").format.shape == (1, 30, 20)
    np.save("rows.npy", np.random.default_rng(0).random((60, 24)))
    with pytest.raises(InputError, match="`signals`"):
        read_images("rows.npy")


def test_images_beside_their_masks_in_an_outer_folder_keep_their_splits_and_classes():
    rng = np.random.default_rng(0)
    for number, folder in enumerate(["train/sound", "train/cracked", "test/sound", "test/cracked"]):
        save_image(
            Path(f"download/tiles/images/{folder}/{number}.png"), rng.integers(256, size=(8, 8), dtype="u1")
        )
    save_image(Path("download/tiles/test-masks/3.png"), np.eye(8, dtype="u1"))
    images = read_images("download")
    assert (images.splits, images.class_counts) == ({"train": 2, "test": 2}, {"cracked": 2, "sound": 2})
