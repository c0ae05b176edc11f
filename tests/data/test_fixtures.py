"""The shared data sets, saved as people save them, against their expected results."""

import json

import pytest

from driftguide import InputError, read_images
from tests.helpers import SHARED, shared

EXPECTED = SHARED / "fixtures/inputs/expected.json"
CASES = json.loads(EXPECTED.read_bytes())["cases"] if EXPECTED.exists() else {"absent": {}}


@pytest.mark.parametrize("name", CASES)
def test_case(name, caplog):
    case, folder = CASES[name], shared("fixtures/inputs")
    options = {"size": case.get("request_size"), "prefix_labels": "prefix" in name}
    if not case["count"]:
        with pytest.raises(InputError, match=case["error_must_name"][0]):
            read_images(folder / case["path"], **options)
        return
    data = read_images(folder / case["path"], **options)
    assert (len(data), *data.format.shape) == (case["count"], case["channels"], *case["shape_hw"])
    assert data.classes == case["classes"]
    assert data.splits == case.get("splits", data.splits)
    assert all(
        text in caplog.text for text in case.get("error_must_name", []) + case.get("notice_must_name", [])
    )
    by_name = {data.name(index): data[index] for index in range(len(data))}
    for image, label in (case["labels"] or {}).items():
        assert data.classes[by_name[image][1]] == label
    for pixel in case["pixels"]:
        found = by_name[pixel["image"]][0][:, pixel["y"], pixel["x"]].tolist()
        assert found == pytest.approx(pixel["value"], abs=pixel.get("tolerance", case["tolerance"])), pixel


@pytest.mark.parametrize(
    ("path", "column", "counts", "splits"),
    [
        ("table-for-one-split", None, [5, 5, 5], {"train": 9, "validation": 6}),
        ("part-folders", "dx", [3, 3, 3], {}),
        ("shards/set-16x16.zip", None, [4, 4, 4], {}),
        ("signed-attributes", "Smiling", [4, 4], {"train": 6, "validation": 1, "test": 1}),
        (
            "signed-attributes/list_attr_celeba.csv",
            "Smiling",
            [4, 4],
            {"train": 6, "validation": 1, "test": 1},
        ),
        ("captions", None, [], {}),
        ("json-lines", None, [3, 3], {"train": 6}),
        ("one-hot", None, [4, 4, 4], {"test": 3, "train": 6, "validation": 3}),
        ("array-per-image", None, [4, 4], {"test": 2, "train": 6}),
        ("flat-rows", None, [3, 3, 3], {"train": 6, "validation": 3}),
        ("statistics/VIRTUAL_ref.npz", None, [], {}),
    ],
)
def test_reported_layouts(path, column, counts, splits):
    data = read_images(shared(f"fixtures/reports/{path}"), label_column=column)
    assert (list(data.class_counts.values()), data.splits) == (counts, splits)
