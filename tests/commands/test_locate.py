"""Locators: their training, `locate`, repairs and new defects. Their features are of a tiny random DINOv2."""

import csv
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import average_precision_score, roc_auc_score

import driftguide as dg
from driftguide.augmenting import defect_worth
from driftguide.backbones.tiles import TiledBackbone
from driftguide.diffusion.prediction import Prediction
from driftguide.locating.calibration import Calibration
from driftguide.training.locator import run
from tests.helpers import TINY, assert_same, write_plates


@pytest.fixture(scope="module")
def plates(tmp_path_factory):
    return write_plates(tmp_path_factory.mktemp("plates"), 48, 0) / "plates"


@pytest.fixture(scope="module")
def lone(plates, patch_dino, tmp_path_factory):
    """A folder with a locator alone."""
    out = tmp_path_factory.mktemp("lone")
    dg.train_locator(plates, out, features=patch_dino, effort=0.05, device="cpu")
    return out


@pytest.fixture(scope="module")
def repairing(plates, lone, tmp_path_factory):
    """The same with a denoiser of crops, and no classifier."""
    out = shutil.copytree(lone, tmp_path_factory.mktemp("repairing") / "model")
    dg.train(plates, out, crop=16, steps=60, **TINY | {"batch_size": 8})
    return out


@pytest.fixture
def new_plates(tmp_path):
    return write_plates(tmp_path, 12, 1) / "plates"


def true_mask(source):
    mask = Path("masks", Path(source).name)
    size = Image.open(Path("plates", source)).size[::-1]
    return np.asarray(Image.open(mask)) > 0 if mask.exists() else np.zeros(size, bool)


def test_locate_finds_the_blots_and_eval_scores_it(lone, new_plates, cli):
    found = cli("locate", "plates", "--model", lone, "--class", "Clean", "--out", "found", "--json").json
    rows = list(csv.DictReader(Path("found/scores.csv").read_text().splitlines()))
    assert list(rows[0]) == ["file", "score", "flagged"]
    precisions, truths = [], []
    for row, location in zip(rows, found["locations"], strict=True):
        truth = true_mask(row["file"])
        truths.append(truth.any())
        mask = np.asarray(Image.open(f"found/masks/{location['map']}.png")) > 0
        assert mask.any() == (row["flagged"] == "true") == (float(row["score"]) > found["threshold"])
        if truth.any():
            assert mask[truth].all()
            assert mask.mean() < 0.2
            precisions.append(
                average_precision_score(truth.ravel(), np.load(f"found/maps/{location['map']}.npy").ravel())
            )
    assert found["flagged"] in (6, 7)
    scores = cli("eval", "found", "--masks", "masks", "--json").json
    assert scores["mean_ap"] == pytest.approx(np.mean(precisions))
    assert scores["mean_ap"] > 0.8
    assert scores["image_auroc"] == roc_auc_score(truths, [float(row["score"]) for row in rows]) == 1


def test_the_output_of_locate_is_not_read_as_data_and_not_overwritten(lone, new_plates, cli):
    before = dg.read_images(new_plates, size=8).fingerprint
    assert "Flagged" in cli("locate", new_plates, "--model", lone, "--out", new_plates / "found").out
    assert dg.read_images(new_plates, size=8).fingerprint == before
    with pytest.raises(dg.InputError, match="already holds"):
        dg.locate(new_plates, lone, new_plates / "found")


def test_files_of_one_name_are_told_apart(lone, new_plates):
    shutil.copy("plates/blotted/1.png", "plates/clean/1.png")
    dg.locate(["plates/blotted/1.png", "plates/clean/1.png"], lone, "found")
    rows = csv.DictReader(Path("found/scores.csv").read_text().splitlines())
    assert [row["file"] for row in rows] == ["blotted/1.png", "clean/1.png"]
    assert sorted(path.name for path in Path("found/masks").iterdir()) == ["blotted-1.png", "clean-1.png"]


def test_a_cancelled_locate_leaves_nothing(lone, new_plates):
    def cancel(done, count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dg.locate(new_plates, lone, "found", progress=cancel)
    assert not Path("found").exists()


def test_images_of_any_shape_and_colour_get_maps_of_their_size(lone):
    images = [torch.zeros(3, 1, 1), torch.zeros(1, 300, 2), torch.zeros(3, 200, 190)]
    found = dg.locate(images, lone, "found", precision="float32")
    for image, location in zip(images, found["locations"], strict=True):
        values = np.load(f"found/maps/{location['map']}.npy")
        assert values.shape == image.shape[1:]
        assert ((values >= 0) & (values <= 1)).all()


def test_sound_images_alone_are_enough(plates, patch_dino, new_plates):
    trained = dg.train_locator(plates / "clean", "model", features=patch_dino, effort=0.01)
    assert (trained["counts"]["defective"], trained["held_out_auroc"]) == (0, None)
    found = dg.locate(new_plates, "model", "found")["locations"]
    assert (
        roc_auc_score([true_mask(one["source"]).any() for one in found], [one["score"] for one in found]) == 1
    )


def test_what_a_locator_cannot_do_is_refused(lone, trained, plates, patch_dino):
    for message, call in {
        "keeps images from being 'clean'": lambda: dg.locate(plates, lone, "a", "blotted"),
        "24 sound images": lambda: dg.locate(plates, lone, "a", false_alarms=0.01),
        "has no locator": lambda: dg.locate(plates, trained, "a"),
        "only a locator": lambda: dg.load(lone),
        "`false_alarms` is for": lambda: dg.edit(plates, trained, "a", "down", false_alarms=0.1),
        "other data or options": lambda: dg.train_locator(plates, lone, sound="blotted"),
        "not DINOv2": lambda: dg.train_locator(plates, "b", features="other"),
    }.items():
        Path("other").mkdir(exist_ok=True)
        Path("other/config.json").write_text('{"model_type": "resnet"}')
        with pytest.raises(dg.InputError, match=message):
            call()
    assert dg.inspect(lone)["locator"]["sound"] == "clean"


def test_edit_repairs_what_locate_finds_and_nothing_else(repairing, new_plates, cli):
    found = dg.locate(new_plates, repairing, "found")["locations"]
    edits = dg.load(repairing).edit(new_plates, "clean", seed=0)
    for location, record, before, after in zip(
        found, edits.manifest["edits"], edits.originals, edits.images, strict=True
    ):
        assert record["score"] == location["score"]
        assert (record["outcome"] == "sound") == (not location["flagged"]) == torch.equal(before, after)
        truth = torch.from_numpy(true_mask(record["source"]))
        if truth.any():
            assert abs(after[0, truth].mean() - before[0, ~truth].mean()) < 0.2
    assert sum(edits.manifest["outcomes"].values()) == 12
    assert (
        "taken for sound" in cli("edit", new_plates / "clean", "--model", repairing, "--class", "clean").out
    )


def test_a_repair_keeps_the_pixels_far_from_the_defect(repairing):
    image = 0.33 + 0.024 * torch.randn(1, 32, 160, generator=torch.Generator().manual_seed(0))
    image[:, 10:16, 10:16] = -0.7
    edits = dg.load(repairing).edit(image, "clean", n=2)
    assert_same(edits.images[..., 100:], image[..., 100:].expand(2, -1, -1, -1))
    assert not torch.equal(*edits.images)


def test_a_repair_has_the_grain_of_its_surface(repairing, monkeypatch):
    def ideal_denoiser(x, level):
        gain = level.alpha * 0.024**2 / (level.alpha_bar * 0.024**2 + level.sigma**2)
        return Prediction(0.33 + gain.float() * (x - level.alpha.float() * 0.33))

    monkeypatch.setattr(TiledBackbone, "denoiser", lambda *_: ideal_denoiser)
    image = 0.33 + 0.024 * torch.randn(1, 32, 32, generator=torch.Generator().manual_seed(0))
    image[:, 10:18, 10:18] = -0.7
    repaired = dg.load(repairing).edit(image, "clean", n=4).images
    # Five steps lose some of so faint a grain. First-order steps with fresh noise keep only 0.45 of it.
    assert 0.6 < repaired[..., 10:18, 10:18].std() / 0.024 < 1.1


def test_a_round_of_repair_that_makes_an_image_worse_is_undone(repairing, plates, monkeypatch):
    scores = itertools.count(100.0)
    monkeypatch.setattr(Calibration, "score", lambda *_: next(scores))
    edits = dg.load(repairing).edit(plates / "blotted/1.png", "clean")
    assert edits.manifest["edits"][0]["outcome"] == "failed"
    assert_same(edits.images[0], edits.originals[0])


def test_network_calls_are_those_of_the_costliest_repair(repairing, plates):
    blotted, clean = (sorted((plates / name).iterdir())[0] for name in ("blotted", "clean"))
    manifest = dg.load(repairing).edit([blotted, clean], "clean").manifest
    assert manifest["edits"][-1]["outcome"] == "sound"
    assert manifest["network_calls"] >= 5


def test_a_classifier_of_crops_brings_a_locator_which_convert_keeps(
    repairing, plates, patch_dino, monkeypatch
):
    monkeypatch.setattr(run, "FEATURES", patch_dino)
    trained = dg.train_classifier(plates, repairing, "both", steps=1, batch_size=2)
    assert trained["locator"]["sound"] == "clean"
    dg.convert("both", "copy", class_names=["bad", "fine"])
    copy = dg.load("copy")
    assert copy.stored_locator.digest == dg.load("both").stored_locator.digest
    assert "outcome" in copy.edit(plates / "blotted/1.png", "fine").manifest["edits"][0]


def test_a_classifier_is_saved_even_if_no_locator_can_be(repairing, plates, monkeypatch, caplog):
    monkeypatch.setattr(run, "FEATURES", ".")
    assert "locator" not in dg.train_classifier(plates, repairing, "out", steps=1, batch_size=2)
    assert "no new locator" in caplog.text
    assert dg.load("out").classes == ["blotted", "clean"]


def test_augment_gives_new_defects_with_their_masks(repairing, plates, monkeypatch):
    monkeypatch.setattr(defect_worth, "_STEPS", 3)
    shutil.copytree(plates, "few")
    for path in sorted(Path("few/blotted").iterdir())[8:] + sorted(Path("few/clean").iterdir())[17:]:
        path.unlink()
    result = dg.augment("few", "more", model=repairing)
    assert set(result["balanced_accuracy"]) == {"real", "painted", "pasted", "augmented"}
    assert dg.read_images("more/data", size=8).class_counts == {"blotted": 17, "clean": 17}
    rows = list(csv.DictReader(Path("more/synthetic.csv").read_text().splitlines()))
    assert len(rows) == result["added"]["blotted"] == 9
    for row in rows:
        paths = Path("more/data", row["file"]), Path("few", row["source"]), Path("more", row["mask"])
        sample, host, mask = (np.asarray(Image.open(path)).astype(int) for path in paths)
        dark = sample < 105
        assert (dark & (mask > 0)).sum() > 0.8 * dark.sum() > 0
        assert (sample == host).mean() > 0.4
    assert json.loads(Path("more/augment.json").read_text())["result"] == dg.augment(
        "few", "more", model=repairing
    )
