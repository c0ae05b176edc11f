"""With `--out` inside the data, exactly the files that driftguide wrote are left out."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from driftguide import InputError, inspect, read_images
from driftguide.support.names import folder_name
from tests.helpers import flat, save_image, write_bars


def write_run(folder, classes, n=4):
    """A run that was killed: it has more images than its count, and no grid."""
    for index in range(n):
        inner = folder_name(classes[index % len(classes)]) if classes else ""
        save_image(Path(folder, "images", inner, f"{index}.png"), flat(index))
    write_manifest(folder, classes, n)


def write_manifest(folder, classes, n, **more):
    manifest = {"versions": {"driftguide": "1"}, "classes": classes, "n": n, "count": 0, **more}
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "manifest.json").write_text(json.dumps(manifest))


def write_value_files(folder, classes, channels, last):
    """A run of many-channel images of different sizes. Returns each file's values."""
    shapes = [(*size, channels) if last else (channels, *size) for size in [(6, 3), (8, 8), (3, 10)]]
    write_manifest(folder, classes, 3, axes={"shape": shapes[1], "channels_last": last})
    written = {}
    for index, shape in enumerate(shapes):
        name = f"{classes[index % len(classes)]}/{index}.npy" if classes else f"{index}.npy"
        written[name] = np.random.default_rng(index).normal(50, 9, shape).astype(np.float32)
        Path(folder, "images", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(Path(folder, "images", name), written[name])
    return written


def stored_values(data, index):
    return data.format.in_units(data.whole(index)[None])[0].numpy()


@pytest.fixture
def pets():
    return read_images(write_bars(Path("pets"), each=2, classes=("cat", "dog")))


@pytest.mark.parametrize("out", ["pets", "pets/cat", "pets/new/001"])
@pytest.mark.parametrize("classes", [[], ["cat", "images"]])
def test_a_run_hides_nothing_and_adds_nothing(pets, out, classes):
    write_run(out, classes)
    for name in ("grid.png", "sheet.png", "trajectory.gif"):
        save_image(Path(out, name), flat(0))
    assert read_images("pets").fingerprint == pets.fingerprint
    assert read_images(shutil.make_archive("packed", "zip", "pets")).fingerprint == pets.fingerprint


def test_a_users_images_among_the_samples_are_read():
    write_run("out", ["cat", "dog"])
    own = ["images/cat/1.png", "images/cat/4.png", "images/dog/mine.png"]
    for name in own:
        save_image(Path("out", name), flat(9))
    data = read_images("out")
    assert data.class_counts == {"cat": 4, "dog": 3}
    save_image(Path("out/mine.png"), flat(9))
    assert len(read_images("out")) == len(own) + 1


@pytest.mark.parametrize("folder", ["out", "out/001"])
def test_a_run_alone_reads_as_its_samples_with_the_manifests_classes(folder):
    write_run(folder, ["train", "test", "a/b"])
    data = read_images("out")
    assert (data.class_counts, data.splits) == ({"a/b": 1, "test": 1, "train": 2}, {})


@pytest.mark.parametrize(
    ("record", "key", "pictures"),
    [
        ("eval.json", "nearest_distance", ["nearest.png"]),
        ("tune.json", "sweep", ["curve.png", "sheet.png"]),
        ("likelihood.json", "bits_per_dim", ["likelihood.png"]),
    ],
)
def test_a_report_is_left_out_but_not_files_that_only_share_its_names(pets, record, key, pictures):
    for name in pictures:
        save_image(Path("pets/cat", name), flat(0))
    Path("pets/cat", record).write_text(json.dumps({key: 1}))
    assert read_images("pets").fingerprint == pets.fingerprint
    Path("pets/cat", record).write_text("{}")
    assert len(read_images("pets")) == len(pets) + len(pictures)


def test_another_programs_manifest_is_no_run(pets):
    Path("pets/cat/manifest.json").write_text('{"versions": 2}')
    save_image(Path("pets/cat/grid.png"), flat(0))
    assert read_images("pets").class_counts == {"cat": 3, "dog": 2}


@pytest.mark.parametrize("out", ["pets", "pets/cat/edited"])
@pytest.mark.parametrize("listed", [{}, {"edits": []}])
def test_a_killed_edits_maps_and_records_are_left_out(pets, out, listed, caplog):
    write_manifest(out, [], 4, method="invert", **listed)
    save_image(Path(out, "maps/a.png"), flat(0))
    np.save(Path(out, "maps/a.npy"), np.zeros((8, 8)))
    Path(out, "records.jsonl").write_text('{"input": "cat/0.png"}\n')
    caplog.clear()
    assert read_images("pets").fingerprint == pets.fingerprint
    assert [message.partition(":")[0] for message in caplog.messages] == [
        "Skipped 4 files that driftguide wrote"
    ]


def test_a_class_called_maps_is_kept_beside_a_run_that_is_no_edit(pets):
    write_run("pets", [])
    save_image(Path("pets/maps/a.png"), flat(0))
    assert read_images("pets").class_counts == {"cat": 2, "dog": 2, "maps": 1}


@pytest.mark.parametrize(("model", "saved"), [((5, 8, 8), (5, 6, 12)), ((8, 8, 3), (6, 12, 3))])
def test_an_array_of_samples_has_its_own_size(model, saved):
    write_manifest("out", ["a", "b"], 2, axes={"shape": model, "channels_last": model[0] == 8})
    values = np.random.default_rng(0).normal(size=(2, *saved))
    np.save("out/samples.npy", values)
    data = read_images("out")
    assert (data.format.shape, data.class_names) == ((min(model), 6, 12), ["a", "b"])
    assert stored_values(data, 1) == pytest.approx(values[1], abs=1e-5)
    assert inspect("out")["count"] == 2


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("channels", [1, 3, 5])
@pytest.mark.parametrize("classes", [[], ["test", "cat"]])
def test_samples_in_an_array_file_each_read_back(classes, channels, last):
    written = write_value_files("runs/001", classes, channels, last)
    for path in ("runs/001", "runs", shutil.make_archive("packed", "zip", "runs/001")):
        data = read_images(path)
        assert (len(data), data.format.channels, data.splits) == (3, channels, {})
        for index, (name, values) in enumerate(sorted(written.items())):
            assert data.class_names[index] == (name.rpartition("/")[0] or None)
            assert stored_values(data, index) == pytest.approx(values, abs=1e-4)


def test_samples_in_an_array_file_each_are_left_out_of_the_data(pets):
    write_value_files("pets/out", ["cat"], 3, True)
    assert read_images("pets").fingerprint == pets.fingerprint


def test_runs_of_pictures_and_of_arrays_do_not_mix():
    write_run("runs/001", [])
    write_value_files("runs/002", [], 5, False)
    with pytest.raises(InputError, match="Give one kind"):
        read_images("runs")
