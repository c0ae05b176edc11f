import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image, ImageOps

from driftguide import InputError, read_images
from driftguide.data.pixels import quantise
from tests.helpers import flat, save_image


def lay_out(folder, names):
    for number, name in enumerate(names.split()):
        save_image(folder / name, flat(number))
    return folder


def labels(data):
    return [None if label is None else data.classes[label] for _, label in data]


@pytest.mark.parametrize(
    ("names", "expected", "splits"),
    [
        ("a.png b.JPG", [None, None], {}),
        ("images/a.png images/b.png", [None, None], {}),
        ("golden_eagle/a_1.png golden_retriever/a_1.png", ["golden_eagle", "golden_retriever"], {}),
        ("pets/cat/indoor/a.png pets/dog/a.png", ["cat", "dog"], {}),
        ("bus/a.png car/a.png train/a.png", ["bus", "car", "train"], {}),
        ("Test/dog/a.png Train/Dog/a.png Train/cat/a.png", ["dog", "dog", "cat"], {"test": 1, "train": 2}),
        (
            "cat/train/a.png cat/val/a.png dog/train/a.png",
            ["cat", "cat", "dog"],
            {"train": 2, "validation": 1},
        ),
        ("test/a.png train/cat/a.png train/dog/a.png", [None, "cat", "dog"], {"test": 1, "train": 2}),
        ("boot/a.png shoe/a.png shoe/training/a.png", ["boot", "shoe", "shoe"], {}),
        ("boot/a.png shoe/test/a.png shoe/training/a.png", ["boot", "shoe", "shoe"], {}),
        (
            "test/test/a.png train/train/x/a.png train/train/y/a.png",
            [None, "x", "y"],
            {"test": 1, "train": 2},
        ),
        ("eval/x/a.png train/x/a.png train/y/a.png", ["x", "x", "y"], {"eval": 1, "train": 2}),
        ("bus/old/a.png train/fast/a.png train/slow/a.png", ["bus", "train", "train"], {}),
        (
            "bus/test/a.png bus/train/a.png train/test/a.png train/train/a.png",
            ["bus", "bus", "train", "train"],
            {"test": 2, "train": 2},
        ),
        ("testA/a.png testB/a.png trainA/a.png trainB/a.png", list("ABAB"), {"test": 2, "train": 2}),
        ("freight_train/a.png test_tube/a.png", ["freight_train", "test_tube"], {}),
        ("01/a.png 1.1/a.png 1.10/a.png 1/a.png", ["01", "1.1", "1.10", "1"], {}),
        ("a.png b.png training/a.png", [None] * 3, {}),
        (".22_cal/a.png .NET/a.png .git/a.png 9mm/._a.png 9mm/a.png", [".22_cal", ".NET", "9mm"], {}),
        ("00000/img00000000.png 00001/img00001000.png", [None, None], {}),
        ("00000/00001.png 00001/00001.png", ["00000", "00001"], {}),
    ],
)
@pytest.mark.parametrize("zipped", [False, True])
def test_layouts(tmp_path, names, expected, splits, zipped):
    folder = lay_out(tmp_path / "data", names)
    data = read_images(shutil.make_archive("packed", "zip", tmp_path, "data") if zipped else folder)
    assert (labels(data), data.splits) == (expected, splits)


def test_a_split_with_one_class_keeps_that_classes_index(tmp_path):
    data = read_images(lay_out(tmp_path, "train/diseased/a.png train/healthy/a.png test/healthy/a.png"))
    assert data.split("test")[0][1] == data.classes.index("healthy") == 1
    assert len(data.training_images()) == 2


def test_prefixes_are_labels_only_on_request(tmp_path):
    lay_out(tmp_path, "cat.0.jpg golden_retriever_12.png")
    assert read_images(tmp_path).classes is None
    assert labels(read_images(tmp_path, prefix_labels=True)) == ["cat", "golden_retriever"]


def test_what_is_skipped_is_named_and_litter_is_not(tmp_path, caplog):
    lay_out(tmp_path, "a.png .hidden/b.png __MACOSX/c.png")
    whole = save_image(
        tmp_path / "cut.png", np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)
    )
    whole.write_bytes(whole.read_bytes()[:60])
    for name in ("notes.txt", "Thumbs.db"):
        (tmp_path / name).write_text("x")
    assert len(read_images(tmp_path)) == 1
    assert [name in caplog.text for name in ("cut.png", "notes.txt", "Thumbs")] == [True, True, False]


def test_gray_saved_as_colour_is_gray_until_one_pixel_is_not(tmp_path):
    save_image(tmp_path / "a.png", flat(51, (8, 8, 3)))
    assert read_images(tmp_path)[0][0].flatten().tolist() == pytest.approx([-0.6] * 64)
    tinted = flat(51, (8, 8, 3))
    tinted[3, 3, 0] = 52
    save_image(tmp_path / "b.png", tinted)
    assert read_images(tmp_path).format.channels == 3


def test_transparent_pixels_are_white(tmp_path):
    save_image(tmp_path / "a.png", np.full((8, 8, 4), (255, 0, 0, 0), dtype=np.uint8))
    assert read_images(tmp_path)[0][0].unique().tolist() == [1]


@pytest.mark.parametrize(("highest", "white"), [(4000, 4095), (60000, 65535)])
def test_deep_images_share_one_scale(tmp_path, highest, white):
    for value in (1000, highest):
        save_image(tmp_path / f"{value}.png", np.full((8, 8), value, dtype=np.uint16))
    for data in (read_images(tmp_path), read_images(tmp_path, size=4).resized_once()):
        assert [image.mean().item() for image, _ in data] == pytest.approx(
            [2 * v / white - 1 for v in (1000, highest)], abs=1e-5
        )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_exif_rotation(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    path = save_image(tmp_path / f"a.{suffix}", np.arange(96, dtype=np.uint8).reshape(8, 12), exif=exif)
    with path.open("rb") as file:
        upright = np.asarray(ImageOps.exif_transpose(Image.open(file)))
    assert upright.shape == ((12, 8) if orientation > 4 else (8, 12))
    assert np.array_equal(quantise(read_images(path)[0][0])[..., 0], upright)


def test_a_size_keeps_the_centre_and_the_proportions(tmp_path):
    save_image(tmp_path / "a.png", np.pad(flat(255, (16, 16)), ((0, 0), (8, 8))))
    assert read_images(tmp_path, size=4)[0][0].min().item() == pytest.approx(1)


def test_a_circle_of_links_ends(tmp_path):
    lay_out(tmp_path, "cat/a.png dog/a.png")
    (tmp_path / "cat/back").symlink_to(tmp_path)
    assert len(read_images(tmp_path)) == 2


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 10000 10000 255\n")
    with pytest.raises(InputError, match=r"huge\.pgm.*limit of 80,000,000 pixels"):
        read_images(tmp_path)


def test_an_archive_that_expands_too_far_is_refused(tmp_path):
    with zipfile.ZipFile("bomb.zip", "w") as archive:
        archive.writestr("a.png", b"0")
        archive.filelist[0].file_size = 2**31 - 2
    with pytest.raises(InputError, match="limit of 200 times"):
        read_images("bomb.zip")


@pytest.mark.parametrize(
    "name", ["missing", "empty", "cut.zip", "cut.npz", "cut.npy", "cut.parquet", "cut-images-idx3-ubyte.gz"]
)
def test_what_cannot_be_read_is_named(tmp_path, name):
    (tmp_path / "empty").mkdir()
    if "cut" in name:
        (tmp_path / name).write_bytes(b"PK\x03\x04 not whole")
    with pytest.raises(InputError, match=name):
        read_images(name)


def test_sibling_folders_that_differ_in_letter_case_are_two_classes(tmp_path):
    content = save_image(tmp_path / "a.png", flat(0)).read_bytes()
    with zipfile.ZipFile("letters.zip", "w") as archive:
        for name in ("A", "a", "b"):
            archive.writestr(f"{name}/1.png", content)
    data = read_images("letters.zip")
    assert labels(data) == ["A", "a", "b"]
    assert data.with_classes(["B", "a", "A"]).labels.tolist() == [2, 1, 0]


def test_one_bad_file_does_not_refuse_the_set(tmp_path, caplog):
    lay_out(tmp_path, "data/cat/a.png data/dog/a.png outside/a.png")
    (tmp_path / "data/cat/self.png").symlink_to("self.png")
    (tmp_path / "data/cat/up").symlink_to(tmp_path)
    (tmp_path / "data/dog/huge.pgm").write_bytes(b"P5 10000 10000 255\n")
    assert labels(read_images("data")) == ["cat", "dog"]
    assert "self.png" in caplog.text
    assert "huge.pgm (10000×10000) is past the limit" in caplog.text


def test_fingerprints_are_those_that_stored_runs_hold(tmp_path):
    for number, name in enumerate(["train/10/a", "train/9/a", "train/Cat/a", "val/cat/a", "val/9/b"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.pgm").write_bytes(b"P5 2 2 255\n" + bytes([number, 9, 99, 199]))
    by_folder = read_images(tmp_path)
    (tmp_path / "train/labels.csv").write_text("file,label\n10/a.pgm,0\n9/a.pgm,1.0\nCat/a.pgm,2\n")
    by_table = read_images(tmp_path / "train")
    found = [data.fingerprint for data in (by_folder, by_folder.at_size(1, 1).resized_once(), by_table)]
    assert found == ["36d0ed5d0305bad4", "f78ca53e26276683", "dfabaf0610ed7f56"]


def test_the_pixel_fingerprint_ignores_labels_but_not_pixels_or_order(tmp_path):
    lay_out(tmp_path, "cat_1.png dog_1.png")
    plain, named = (read_images(tmp_path, size=4, prefix_labels=asked) for asked in (False, True))
    assert plain.fingerprint != named.fingerprint
    assert plain.pixel_fingerprint == named.pixel_fingerprint != plain.subset([1, 0]).pixel_fingerprint
    assert plain.resized_once().pixel_fingerprint == named.resized_once().pixel_fingerprint
    save_image(tmp_path / "cat_1.png", flat(9))
    assert read_images(tmp_path).pixel_fingerprint != plain.pixel_fingerprint


def test_a_class_does_not_take_the_place_of_its_sibling(tmp_path):
    data = read_images(lay_out(tmp_path, "1.1/a.png 1.10/a.png Cat/a.png"))
    assert data.with_classes(["cat", "1.1"]).class_names == ["1.1", None, "cat"]
    with pytest.raises(InputError, match=r"the class '1\.10'"):
        read_images(tmp_path, class_names=["1.1", "Cat"])
