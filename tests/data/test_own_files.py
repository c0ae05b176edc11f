"""With `--out` inside the data, exactly the files that driftguide wrote are left out."""

import json
import shutil
from pathlib import Path

import pytest

from driftguide import read_images
from driftguide.support.names import folder_name
from tests.helpers import flat, save_image, write_bars


def write_run(folder, classes, n=4):
    """A run that was killed: it has more images than its count, and no grid."""
    for index in range(n):
        inner = folder_name(classes[index % len(classes)]) if classes else ""
        save_image(Path(folder, "images", inner, f"{index}.png"), flat(index))
    manifest = {"versions": {"driftguide": "1"}, "classes": classes, "n": n, "count": 0}
    Path(folder, "manifest.json").write_text(json.dumps(manifest))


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
