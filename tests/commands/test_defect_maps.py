"""Models of crops, their edits at any size, and the maps."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import f1_score, roc_auc_score

import driftguide as dg
from driftguide.aims.anomalies import near_an_anomaly
from tests.helpers import TINY, assert_same, write_plates


@pytest.fixture(scope="module")
def of_crops(tmp_path_factory):
    folder = write_plates(tmp_path_factory.mktemp("crops"), 36, 0)
    dg.train(folder / "plates", folder / "model", crop=16, steps=100, **TINY | {"batch_size": 8})
    # These tests are of the repairs of a classifier with no locator beside it.
    with mock.patch("driftguide.commands.train_classifier.fit_locator", return_value=None):
        dg.train_classifier(
            folder / "plates", folder / "model", folder / "model", steps=70, batch_size=4, device="cpu"
        )
    return folder / "model"


def test_maps_find_the_blots_from_image_labels_alone(of_crops, tmp_path, cli):
    write_plates(tmp_path, 12, 1)
    run = cli(
        "edit", "plates", "--model", of_crops, "--class", "clean", "--out", "edits", "--seed", 0, "--json"
    ).json
    maps, masks, changes = [], [], {"blotted": [], "clean": []}
    for edit in run["edits"]:
        source = Path("plates", edit["source"])
        size = Image.open(source).size
        maps.append(np.load(f"edits/maps/{source.stem}.npy"))
        assert maps[-1].shape[::-1] == Image.open(Path("edits/images", edit["source"])).size == size
        mask = Path("masks", source.name)
        masks.append(np.asarray(Image.open(mask)) > 0 if mask.exists() else np.zeros(size[::-1], bool))
        changes[source.parent.name].append(edit["change"])
        assert (edit["before"] > 0.5) == (source.parent.name == "clean")
    assert np.mean(changes["clean"]) < np.mean(changes["blotted"]) / 5
    values, truth = (np.concatenate([one.ravel() for one in every]) for every in (maps, masks))
    scores = cli("eval", "edits", "--masks", "masks", "--json").json
    assert scores["pixel_auroc"] == pytest.approx(roc_auc_score(truth, values), abs=1e-3)
    assert scores["pixel_auroc"] > 0.95
    assert scores["dice"] == pytest.approx(f1_score(truth, values >= scores["threshold"]), abs=0.1)


def test_a_model_of_crops_needs_the_classifier_of_patches(of_crops, trained, bars):
    for model, kind in ((of_crops, "convolutional"), (trained, "patches")):
        with pytest.raises(dg.InputError, match="`kind` patches"):
            dg.train_classifier(bars, model, kind, kind=kind, steps=1)


def test_a_mask_keeps_every_other_pixel_of_a_large_input(model):
    image = torch.rand(3, 45, 70, generator=torch.Generator().manual_seed(0)) * 2 - 1
    mask = torch.zeros(45, 70, dtype=torch.bool)
    mask[10:11, 60:69] = True
    edits = model.edit(image, "down", mask=mask, n=2, seed=0)
    assert edits.images.shape == (2, 3, 45, 70)
    assert_same(edits.images[..., ~mask], image[:, ~mask].expand(2, -1, -1))
    assert not torch.equal(*edits.images)
    assert torch.equal(edits.maps[0] > 0, mask)


def test_an_image_that_has_the_class_is_left_nearly_alone(model, bars):
    changes = {
        (name, keep): model.edit(bars / name / "0.png", "down", keep=keep, seed=0).manifest["edits"][0][
            "change"
        ]
        for name, keep in (("down", True), ("across", True), ("down", False))
    }
    assert changes["down", True] < min(changes["across", True] / 5, changes["down", False])


def test_a_result_that_misses_its_class_says_so(model, bars, caplog):
    (edit,) = model.edit(bars / "across/0.png", "down", strength=0.001, seed=0).manifest["edits"]
    assert edit["reached"] is False
    assert "did not reach their class: 0.png" in caplog.text


def test_faint_blame_counts_only_near_a_clear_cause_or_without_one():
    scores = torch.full((2, 1, 8, 100), 0.5)
    scores[0, 0, 4, 10] = 8
    allowed = near_an_anomaly(scores)
    assert allowed[0, ..., :30].min() > 0.99
    assert allowed[0, ..., 40:].max() < 0.05
    assert allowed[1].min() == 1
