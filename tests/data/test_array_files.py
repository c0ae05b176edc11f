import gzip
import io
import json
import os
import pickle
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from driftguide import InputError, read_images
from driftguide.data.pixels import quantise

COLOUR = np.random.default_rng(0).integers(256, size=(5, 32, 32, 3), dtype=np.uint8)
PLANES, GRAY = COLOUR.transpose(0, 3, 1, 2), COLOUR[..., 0]
LABELS = np.array([1, 0, 2, 1, 0])


def assert_holds(data, images, labels=None):
    assert np.array_equal(np.stack([quantise(image) for image, _ in data]).squeeze(), images)
    assert [label for _, label in data] == ([None] * len(images) if labels is None else list(labels))


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (COLOUR, COLOUR),
        (PLANES / 255, COLOUR),
        (np.asfortranarray(GRAY), GRAY),
        (GRAY[:, None].astype(np.float32) / 127.5 - 1, GRAY),
        (GRAY[..., None].astype(">i4"), GRAY),
    ],
)
def test_npy_layouts_and_ranges(array, expected):
    np.save("data.npy", array)
    assert_holds(read_images("data.npy"), expected)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_of_openai_keras_and_medmnist(save):
    save("openai.npz", COLOUR, LABELS)
    assert_holds(read_images("openai.npz"), COLOUR, LABELS)
    save("keras.npz", x_test=GRAY[3:], y_test=LABELS[3:], x_train=GRAY[:3], y_train=LABELS[:3])
    save(
        "med.npz",
        train_images=GRAY[:3],
        train_labels=LABELS[:3, None],
        val_images=GRAY[3:],
        val_labels=LABELS[3:, None],
    )
    for name, other in (("keras.npz", "test"), ("med.npz", "validation")):
        data = read_images(name)
        assert_holds(data.training_images(), GRAY[:3], LABELS[:3])
        assert_holds(data.split(other), GRAY[3:], LABELS[3:])


def test_loose_arrays_with_one_hot_labels_and_given_names(tmp_path):
    np.save("images.npy", GRAY)
    np.save("labels.npy", np.eye(3)[LABELS])
    data = read_images(tmp_path, class_names=["zebra", "ant", "bee"])
    assert_holds(data, GRAY, LABELS)
    assert data.classes == ["zebra", "ant", "bee"]
    with pytest.raises(InputError, match="has the label '2'"):
        read_images(tmp_path, class_names=["zebra", "ant"])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"images": GRAY, "labels": LABELS[:4]}, "labels"),
        ({"images": np.zeros((5, 144))}, "not a set of images"),
        ({"images": GRAY * np.nan}, "NaN"),
        ({"images": np.array([{}, {}])}, "could run code"),
        ({"first": GRAY, "second": GRAY}, "Cannot tell which array"),
    ],
)
def test_arrays_that_are_no_data_set(arrays, cause):
    np.savez("data.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        read_images("data.npz")


def idx(array):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    )


def test_idx_packed_or_not(tmp_path):
    for name, array in (("images-idx3", GRAY), ("labels-idx1", LABELS)):
        (tmp_path / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(idx(array)))
        (tmp_path / f"t10k-{name}-ubyte".replace("-idx", ".idx")).write_bytes(idx(array[:2]))
    data = read_images(tmp_path)
    assert_holds(data.split("train"), GRAY, LABELS)
    assert_holds(data.split("test"), GRAY[:2], LABELS[:2])


def test_an_idx_header_that_promises_too_much_is_refused(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">HBB3I", 0, 8, 3, 10**9, 28, 28))
    )
    with pytest.raises(InputError, match="limit of 200 times"):
        read_images(tmp_path)


@pytest.mark.parametrize(("name", "coarse"), [("data_batch_1.bin", []), ("train.bin", [LABELS * 0 + 9])])
def test_cifar_binary(tmp_path, name, coarse):
    (tmp_path / name).write_bytes(
        np.column_stack([*coarse, LABELS, PLANES.reshape(5, -1)]).astype(np.uint8).tobytes()
    )
    assert_holds(read_images(tmp_path), COLOUR, LABELS)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_pickles(tmp_path, protocol):
    batch = {b"data": PLANES.reshape(5, -1), b"labels": LABELS.tolist()}
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps(batch, protocol))
    (tmp_path / "batches.meta").write_bytes(
        pickle.dumps({b"label_names": [b"ship", b"cat", b"dog"]}, protocol)
    )
    data = read_images(tmp_path)
    assert_holds(data, COLOUR, LABELS)
    assert data.classes == ["ship", "cat", "dog"]


def test_code_in_a_pickle_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"data": Trap()}))
    with pytest.raises(InputError, match="would run"):
        read_images(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("column", ["image", "img"])
def test_parquet(tmp_path, column):
    def cell(pixels):
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
        return {"bytes": buffer.getvalue(), "path": None}

    described = json.dumps({"info": {"features": {"label": {"names": ["ship", "cat", "dog"]}}}})
    for split, labels in (("train", LABELS), ("test", [-1] * 5)):
        table = pa.table(
            {column: list(map(cell, COLOUR)), "label": labels}, metadata={"huggingface": described}
        )
        pq.write_table(table, f"{split}-00000-of-00001.parquet", row_group_size=2)
    data = read_images(tmp_path)
    assert data.classes == ["ship", "cat", "dog"]
    assert_holds(data.split("train"), COLOUR, LABELS)
    assert_holds(data.split("test"), COLOUR)


def test_signed_labels_are_two_classes_and_other_negative_ones_are_none():
    np.savez("signed.npz", GRAY, [1, -1, -1, 1, 1])
    assert read_images("signed.npz").class_counts == {"1": 3, "-1": 2}
    np.savez("partly.npz", GRAY, [1, -1, 0, np.nan, 1])
    assert read_images("partly.npz").class_names == ["1", None, "0", None, "1"]


def test_wrong_labels_do_not_stop_a_job_that_needs_none():
    np.savez("data.npz", images=GRAY, labels=LABELS[:4])
    assert_holds(read_images("data.npz", need_labels=False), GRAY)


SMOOTH = (np.indices((5, 32, 32, 3)).T @ [9, 2, 3, 30]).T.astype(np.uint8)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (PLANES.reshape(5, -1), COLOUR),
        (SMOOTH.transpose(0, 3, 1, 2).reshape(5, -1), SMOOTH),
        (SMOOTH.reshape(5, -1), SMOOTH),
        (np.asfortranarray(GRAY[:, :28, :28].reshape(5, -1) / 255), GRAY[:, :28, :28]),
    ],
)
def test_flat_rows(rows, expected):
    np.savez("data.npz", data=rows, labels=LABELS, mean=rows.mean(0))
    assert_holds(read_images("data.npz"), expected, LABELS)


@pytest.mark.parametrize(
    ("arrays", "expected"), [(GRAY, GRAY), (GRAY[..., None], GRAY), (COLOUR, COLOUR), (PLANES, COLOUR)]
)
def test_one_array_for_each_image(tmp_path, arrays, expected):
    for index, folder in enumerate(["test/ill", "train/ill", "train/ill", "train/well", "train/well"]):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        np.save(f"{folder}/case{index}.npy", arrays[index])
    data = read_images(tmp_path)
    assert_holds(data, expected, [0, 0, 0, 1, 1])
    assert data.splits == {"test": 1, "train": 4}


def test_the_format_with_the_most_images_is_the_data(tmp_path):
    np.savez("data.npz", COLOUR, LABELS)
    np.savez("statistics.npz", mu=np.zeros(3), sigma=np.eye(3))
    for index in range(4):
        Image.fromarray(GRAY[index]).save(f"preview{index}.png")
    assert_holds(read_images(tmp_path), COLOUR, LABELS)
    Image.fromarray(GRAY[4]).save("preview4.png")
    assert_holds(read_images(tmp_path), GRAY)


def test_damaged_data_does_not_give_way_to_a_preview(tmp_path):
    (tmp_path / "data.npz").write_bytes(COLOUR.tobytes())
    Image.fromarray(GRAY[0]).save("preview.png")
    with pytest.raises(InputError, match=r"data\.npz"):
        read_images(tmp_path)


def test_names_that_are_the_values_match_as_values():
    names = ["-1", "0", "1"]
    np.savez("plain.npz", GRAY, LABELS - 1)
    expected = [str(label) for label in LABELS - 1]
    assert read_images("plain.npz", class_names=names).class_names == expected
    np.savez("named.npz", x_train=GRAY, y_train=LABELS - 1, x_val=GRAY[:1], y_val=[0], class_names=names)
    assert read_images("named.npz").class_names == [*expected, "0"]
    np.savez("samples.npz", GRAY[:2], [0, 1], class_names=names)
    assert read_images("samples.npz").class_names == ["-1", "0"]


def test_a_frequent_minus_one_is_asked_about_unless_it_fills_a_split():
    np.savez("data.npz", GRAY, LABELS - 1)
    with pytest.raises(InputError, match="could be a class"):
        read_images("data.npz")
    assert read_images("data.npz", class_names=["a", "b"]).class_counts == {"a": 2, "b": 1}
    np.savez("split.npz", x_train=GRAY, y_train=LABELS, x_test=GRAY, y_test=[-1] * 5)
    assert read_images("split.npz").split("test").class_names == [None] * 5


@pytest.mark.parametrize(
    ("files", "classes", "splits"),
    [
        ("cat/images dog/images", ["cat", "dog"], {}),
        ("cat dog", ["cat", "dog"], {}),
        ("cat dog train", ["cat", "dog", "train"], {}),
        ("test/cat train/cat train/dog", ["cat", "dog"], {"test": 5, "train": 10}),
        ("part1 batch_2", None, {}),
        ("part1/images part2/images", None, {}),
        ("test train", None, {"test": 5, "train": 5}),
        ("eval/images train/images", None, {"train": 5}),
        ("0/images 1/images", ["0", "1"], {}),
        ("holdout train", None, {"train": 5}),
    ],
)
def test_arrays_take_classes_from_their_folders_or_names(files, classes, splits):
    for name in files.split():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"data/{name}.npy", GRAY[:, :28, :28].reshape(5, -1))
    data = read_images("data")
    assert (data.classes, data.splits) == (classes, splits)


@pytest.mark.parametrize(
    "text", ["1\n0\n2\n1\n0\n", "kind\nb\na\nc\nb\na", ",label\n0,b\n1,a\n2,c\n3,b\n4,a\n"]
)
def test_an_array_takes_labels_from_a_table_with_a_row_for_each_image(tmp_path, text, caplog):
    np.save("images.npy", GRAY)
    Path("labels.csv").write_text(text)
    for path in (tmp_path, "images.npy"):
        assert_holds(read_images(path), GRAY, LABELS)
    assert "Skipped" not in caplog.text
    Path("labels.csv").write_text("id,label\n4,a\n0,b\n1,a\n2,b\n3,a\n")
    with pytest.raises(InputError, match="another order"):
        read_images(tmp_path)
    Path("labels.csv").write_text("label\na\nb\na\nb\n")
    with pytest.raises(InputError, match="one row for each image"):
        read_images(tmp_path)
    assert_holds(read_images(tmp_path, need_labels=False), GRAY)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("channels", [1, 3, 4, 6])
def test_many_channel_files_keep_their_sizes_and_gaps(channels, last):
    """The first file has as many channels as rows and columns, so its shape leaves the axes open."""
    Path("scans").mkdir()
    written = []
    for index, size in enumerate([(channels, channels), (12, 9), (7, 20)]):
        values = np.random.default_rng(index).normal(size=(*size, channels) if last else (channels, *size))
        values.flat[1:2] = np.nan
        np.save(f"scans/{index}.npy", values)
        written.append(values)
    data = read_images("scans", size=8, channels=channels, need_labels=False, allow_gaps=True)
    assert data.format.shape == (channels, 8, 8)
    for index, values in enumerate(written):
        np.testing.assert_allclose(data.format.in_units(data.whole(index)[None])[0], values, atol=1e-5)


@pytest.mark.parametrize("counts", [(5, 3), (5, 3, 3), (5, 1, 3, 2)])
def test_a_class_of_a_few_gray_images_is_no_colour_image(counts):
    for name, count in zip(("cat", "dog", "fox", "owl"), counts, strict=False):
        np.save(f"{name}.npy", GRAY[:count])
    assert tuple(read_images(".").class_counts.values()) == counts
