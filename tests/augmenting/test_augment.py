"""`augment` from end to end, rare classes in training, and endless samples."""

import csv
import pickle
import shutil
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from torch.utils.data import DataLoader

import driftguide as dg
from driftguide.augmenting import worth
from driftguide.augmenting.delivery import new_items
from driftguide.augmenting.request import AugmentRequest
from driftguide.augmenting.starts import Start
from driftguide.augmenting.synthesis import Synthetic
from driftguide.commands import augment
from driftguide.evaluation.downstream import Forest, SmallNetwork
from driftguide.kinds.pictures import Pictures
from driftguide.kinds.series import Series
from driftguide.recipes.augmenting import Edit
from driftguide.recipes.recipe import DenoiserRecipe
from driftguide.training.inputs.held_out import hold_out_at_random
from tests.helpers import TINY, bar_logits, write_bars

QUICK = {"steps": 2, "device": "cpu", "signals": True}


@pytest.fixture(autouse=True)
def _few_learners(monkeypatch):
    monkeypatch.setattr(SmallNetwork, "STEPS", 10)
    monkeypatch.setattr(SmallNetwork, "seeds", 2)
    monkeypatch.setattr(Forest, "seeds", 2)
    monkeypatch.setattr(Forest, "TREES", 3)
    monkeypatch.setattr(Series, "augmenting", Series.augmenting._replace(folds=2, scored_folds=2))


def ramps(common, rare, seed=0):
    labels = np.repeat(["down", "up"], [common, rare])
    slopes = np.where(labels == "up", 1, -1)[:, None]
    return 500 + 20 * slopes * np.arange(8) + np.random.default_rng(seed).normal(
        0, 5, (len(labels), 8)
    ), labels


def save_ramps(path, test):
    x_train, y_train = ramps(20, 4)
    np.savez(path, x_train=x_train, y_train=y_train, x_test=test[0], y_test=test[1])


def rare_bars(shape=(8, 8)):
    for split in ("train", "test"):
        write_bars(Path("data", split), shape=shape)
    for number in range(3, 12):
        Path(f"data/train/down/{number}.png").unlink()


def test_a_given_model_fills_up_a_class_of_larger_images(cli, trained):
    rare_bars((16, 16))
    result = cli("augment", "data", "--model", trained, "--out", "out", "--json").json
    assert (result["added"], result["scored"]) == ({"down": 9}, {"across": 12, "down": 12})
    assert result["balanced_accuracy"].keys() == {"real", "augmented", *SmallNetwork.remedies}
    assert "never learned from the test split" in result["caveat"]
    copy = dg.read_images("out/data")
    assert (copy.splits, copy.stored_sizes) == ({"test": 24, "train": 24}, {(16, 16)})
    with Path("out/synthetic.csv").open() as file:
        listed = sorted(row["file"] for row in csv.DictReader(file))
    new = [at for at in range(len(copy)) if "synthetic" in copy.name(at)]
    assert list(map(copy.name, new)) == listed
    assert (bar_logits(copy.images(new)).argmax(1) == 1).sum() >= 7
    assert {path.name for path in Path("out").iterdir()} == {
        "augment.json",
        "data",
        "sheet.png",
        "synthetic.csv",
    }

    again = cli("augment", "data", "--model", trained, "--out", "out").out
    assert again.startswith("As far as these scores can tell")
    assert (
        "would be lost" in cli("augment", "data", "--model", trained, "--out", "out", "--seed", 1, code=2).err
    )


def test_the_scores_of_a_fine_tuned_generator_come_with_a_caveat(monkeypatch, trained, model):
    rare_bars()
    monkeypatch.setattr(augment._WholeItems, "_generator", lambda *_: model)
    monkeypatch.setattr(SmallNetwork, "remedies", {})
    assert f"only if {trained} never learned" in dg.augment("data", "out", start_from=trained)["caveat"]


def test_the_test_split_reaches_no_stage_and_a_stopped_run_ends_as_an_unbroken_one(monkeypatch):
    save_ramps("first.npz", ramps(5, 5, seed=1))
    dg.augment("first.npz", "first", **QUICK)
    values, labels = ramps(7, 3, seed=2)
    save_ramps("second.npz", (3 * values, labels))
    with monkeypatch.context() as patch:
        patch.setattr(worth, "write_tensors", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            dg.augment("second.npz", "second", **QUICK)
    assert not Path("second/data").exists()
    monkeypatch.setattr(dg.Model, "edit", None)
    assert dg.augment("second.npz", "second", **QUICK)["data"] == "data/second.npz"

    first, second = np.load("first/data/first.npz"), np.load("second/data/second.npz")
    assert np.array_equal(first["x_train"], second["x_train"])
    assert np.array_equal(first["x_train"][:24], ramps(20, 4)[0])
    assert Counter(first["y_train"]) == {"down": 20, "up": 20}
    assert 300 < first["x_train"][24:].mean() < 700

    shutil.copy("first/data/first.npz", "alone.npz")
    with pytest.raises(dg.InputError, match="already holds samples"):
        dg.augment("alone.npz", "again", classes="up", **QUICK)
    monkeypatch.setenv("DRIFTGUIDE_CACHE", "another machine")
    with pytest.raises(dg.InputError, match=r"already holds samples, in first\.npz"):
        dg.augment(Path("first/data").rename("moved"), "again", classes="up", **QUICK)


def test_without_a_test_split_each_fold_is_scored_by_a_generator_that_never_saw_it(monkeypatch):
    values, labels = ramps(20, 4)
    np.savez("data.npz", x=values, y=labels, subject_id=np.arange(24) // 2)
    events = []

    def recording(function, rows):
        return lambda data, *rest, **options: events.append(rows(data)) or function(data, *rest, **options)

    for name in ("train", "train_classifier"):
        monkeypatch.setattr(
            augment, name, recording(getattr(augment, name), lambda data: {*data.rows["index"]})
        )
    monkeypatch.setattr(augment, "hits", recording(augment.hits, lambda trial: len(trial.scored.labels)))
    result = dg.augment("data.npz", "out", **QUICK)
    whole, _, first, first_again, second, second_again, *scored = events
    assert (first, second) == (first_again, second_again)
    assert whole == first | second == set(range(24))
    assert {row // 2 for row in first}.isdisjoint(row // 2 for row in second)
    assert (first & second, scored) == (set(), [12, 12])
    assert (result["scored_on"], result["scored"]) == ("folds", {"down": 20, "up": 4})


def test_a_rare_class_of_one_subject_is_scored_with_a_caveat():
    values, labels = ramps(20, 4)
    np.savez("data.npz", x=values, y=labels, machine=np.arange(24) // 4)
    data = dg.read_images("data.npz", signals=True)

    def planned(heading):
        return augment._WholeItems(data, None, AugmentRequest(subject_column=heading), None, "cpu", Path())

    assert "folds share subjects" in planned("machine").caveats[0]
    assert [fold.scored.class_counts["up"] for fold in planned("machine").divisions] == [2, 2]
    with pytest.raises(dg.InputError, match="no column or array 'run'"):
        planned("run")


def test_bad_input_is_refused_before_any_training(cli):
    rare_bars()
    Path("taken").mkdir()
    Path("taken/notes.txt").touch()
    for arguments, message in {
        ("--out", "data/more"): "Put --out outside data",
        ("--out", "taken"): "already holds notes.txt",
        ("--out", "out", "--class", "sideways"): "Unknown class 'sideways'",
        ("--out", "out", "--model", "fashion", "--size", 8): "--size is for training a model",
        ("--out", "out", "--steps", 1, "--minutes", 1): "not both",
    }.items():
        assert message in cli("augment", "data", *arguments, code=2).err
    assert not Path("out").exists()


def test_every_example_is_tried_before_any_training(monkeypatch):
    rare_bars()
    tifffile.imwrite("data/train/down/9.tif", np.zeros((2, 8, 8), np.uint8), photometric="minisblack")
    monkeypatch.setattr(augment, "train", None)
    with pytest.raises(dg.InputError, match="several slices or pages"):
        dg.augment("data", "out")


def test_data_that_is_not_real_training_items_is_refused():
    write_bars(Path("held/test"))
    write_bars(Path("moved"))
    Path("moved/down/1.png").rename("moved/down/0_synthetic2.png")
    Path("log.csv").write_text("date,load\n" + "".join(f"2020-01-{day},{day}.5\n" for day in range(10, 30)))
    for data, message in {
        "held": "only a test split",
        "moved": "already holds samples, such as down/0_synthetic2.png",
        "log.csv": "is a recording.* can be filled up",
    }.items():
        with pytest.raises(dg.InputError, match=message):
            dg.augment(data, "out", classes="down", steps=1)
    assert not Path("out").exists()


def test_training_holds_out_none_of_a_scarce_class_and_steers_to_it_gently(caplog):
    names = ["rare" if row % 15 == 0 else "common" for row in range(120)]
    data = dg.ImageSet.from_tensor(torch.zeros(120, 1, 8, 8), names)
    first = int(data.random_order(0)[0])
    data.rows["label"][[0, first]] = 1, 0
    data = data.subset(range(120))
    assert hold_out_at_random(data, 4)[1].class_counts["rare"]

    dg.train(data, "run", conditional=True, steps=1, **TINY)
    recipe = DenoiserRecipe.read(Path("run/denoiser-training/recipe.json"))
    _, held_out = hold_out_at_random(data, recipe.set_aside, recipe.spared)
    assert held_out.class_counts == {"rare": 0, "common": 4}
    assert dg.load("run").resolve_settings().cfg_scale == 1

    result = dg.train_classifier(data, "run", "run", kind="convolutional", steps=1, batch_size=4)
    assert result["rare_classes"] == {"rare": 8}
    assert "No image of rare is held out" in caplog.text


def test_endless_samples_have_their_labels_and_differ_in_every_epoch(model):
    stream = model.dataset("all", batch_size=8)
    loader = DataLoader(stream, batch_size=20)
    (images, labels), (later, _) = next(iter(loader)), next(iter(loader))
    assert (stream.classes, labels.tolist()) == (["across", "down"], [0, 1] * 10)
    assert (bar_logits(images).argmax(1) == labels).float().mean() > 0.7
    assert len(torch.cat([images, later]).unique(dim=0)) == 40
    copy = pickle.loads(pickle.dumps(model.dataset("all", batch_size=8)))
    assert torch.equal(next(iter(copy))[0], images[0])
    with pytest.raises(dg.InputError, match="Unknown class"):
        model.dataset("sideways")


@pytest.mark.parametrize("persistent", [False, True])
def test_endless_samples_differ_in_every_worker(model, persistent):
    stream = model.dataset("down", batch_size=1, steps=2)
    loader = DataLoader(stream, num_workers=2, persistent_workers=persistent)
    images = [image for _ in range(2) for image, _ in islice(loader, 4)]
    assert len(torch.cat(images).unique(dim=0)) == 8


def test_an_enlarged_sample_has_the_fine_detail_of_both_its_items():
    rows = torch.tensor([-0.5, 0.5]).repeat(32, 16).T
    data = dg.ImageSet.from_tensor(torch.stack([rows, rows.T])[:, None], ["rare", "common"])
    small = data.at_size(8, 8)
    for seed in range(5):
        start = Start(Pictures.augmenting.edits[0], 0, 1, seed)
        sample = Synthetic(start.planes(lambda at: small[at][0])[None], torch.tensor([0]), [start])
        (item,) = new_items(data, sample, small.format)
        planes = torch.tensor(item.values(data.picture(0))[..., 0]) / 127.5 - 1
        steps = planes.diff(dim=0)[:, 1:].abs() + planes.diff(dim=1)[1:].abs()
        assert steps.quantile(0.05) > 0.4


def test_an_enlarged_sample_stays_within_the_datas_depth():
    stripes = torch.tensor([-1.0, 1.0]).repeat_interleave(2).repeat(8, 2)[None, None]
    data = dg.ImageSet.from_tensor(stripes, ["rare"], peak=4095)
    sample = Synthetic(-stripes[..., ::2, ::2], torch.tensor([0]), [Start(Edit(0, 0.1, 1), 0, 0, 0)])
    (item,) = new_items(data, sample, data.format.at_size(4, 4))
    pixels = item.values(data.picture(0))
    assert (pixels.shape, pixels.max()) == ((8, 8, 1), 4095)
