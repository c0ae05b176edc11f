import shutil
from collections import Counter

import numpy as np
import pytest
import torch

import driftguide
from driftguide import GaussianMixture, InputError, Schedule
from driftguide.training.classifier.accuracy import accuracy_by_noise
from driftguide.training.classifier.kinds.feature_head import FEW_LABELS
from driftguide.training.inputs.examples import DataOrder
from driftguide.training.inputs.held_out import hold_out_by_class
from tests.helpers import TINY, flat, save_image, write_bars
from tests.models import latent_pipelines


def labelled(tmp_path, **counts):
    labels = np.array([name for name, count in counts.items() for _ in range(count)])
    np.savez(tmp_path / "data.npz", images=np.zeros((len(labels), 8, 8), np.uint8), labels=labels)
    return driftguide.read_images(tmp_path / "data.npz")


def test_even_the_ideal_classifier_averages_only_0_688():
    mixture, schedule = GaussianMixture([[-1.0], [1.0]], 1e-6), Schedule.linear()
    rows = accuracy_by_noise(
        mixture.classifier, [mixture.sample(20_000)], [schedule.level(t) for t in range(10, 1000, 20)]
    )
    assert np.mean([row["accuracy"] for row in rows]) == pytest.approx(0.688, abs=0.007)
    assert (rows[0]["accuracy"], rows[0]["chance"]) == (1, 0.5)


def test_always_naming_the_largest_class_scores_chance():
    batch = torch.zeros(10, 1), torch.tensor([0] * 9 + [1])
    (row,) = accuracy_by_noise(
        lambda x, _: torch.tensor([1.0, 0]).expand(10, 2), [batch], [Schedule.linear().level(0)]
    )
    assert row["accuracy"] == row["chance"]


def test_unbalanced_classes_are_shown_equally_often(tmp_path):
    data = labelled(tmp_path, common=200, rare=3, **{"": 50})
    order = DataOrder.balanced(data, 0)
    assert Counter(data.labels[[order[position] for position in range(100)]].tolist()) == {0: 50, 1: 50}


def test_held_out_images_are_never_trained_on(tmp_path):
    training, held = hold_out_by_class(labelled(tmp_path, common=200, rare=3, single=1), 1000)
    assert held.class_counts == {"common": 20, "rare": 0, "single": 0}
    assert sorted([*training.rows["index"], *held.rows["index"]]) == list(range(204))


def test_a_test_split_is_what_is_measured_on_and_classes_go_by_name(trained, tmp_path, caplog):
    write_bars(tmp_path / "data/train", 4, classes=("diseased", "healthy"))
    for name in ("healthy", "alien"):
        save_image(tmp_path / "data/test" / name / "0.png", flat(0))
    result = driftguide.train_classifier("data", trained, "out", steps=1)
    assert result["classes"] == ["diseased", "healthy"]
    assert result["accuracy_by_noise"][0]["images"] == 1
    assert "no training image: alien" in caplog.text


@pytest.mark.usefixtures("rendered_curves")
def test_few_labels_train_a_head_that_learns(cli, bars, trained, tmp_path):
    result = cli("train-classifier", bars, "--model", trained, "--out", "head", "--steps", 150, "--json")
    assert "a head on the denoiser's features" in result.err
    assert result.json["accuracy_by_noise"][0]["accuracy"] == 1
    assert (tmp_path / "head/classifier-training/accuracy.png").exists()


def test_a_head_steers_a_denoiser_whose_features_show_the_class():
    classes = ["trouser", "sneaker"]
    driftguide.load("fashion", device="cpu").sample_to("labelled", classes, 40, steps=6)
    driftguide.train_classifier("labelled", "fashion", "head", steps=120, device="cpu")
    bright = driftguide.load("head", device="cpu").sample(classes, 20).images[:, 0] > -0.5
    height_less_width = (bright.any(2).sum(1) - bright.any(1).sum(1)).float()
    assert height_less_width[0::2].mean() > 0
    assert height_less_width[1::2].mean() < -10


def test_many_labels_train_a_convolutional_network(trained, tmp_path):
    data = labelled(tmp_path, a=FEW_LABELS, b=FEW_LABELS)
    assert driftguide.train_classifier(data, trained, "out", steps=1)["kind"] == "convolutional"


def test_images_are_brought_to_the_models_format(trained, tmp_path):
    data = write_bars(tmp_path / "data", 3, (20, 30), colour=True)
    driftguide.train_classifier(data, trained, "out", steps=1, kind="convolutional")
    assert driftguide.load("out").sample("down", 1, steps=1).images.shape == (1, 1, 8, 8)


@pytest.mark.parametrize(("counts", "cause"), [({"cat": 3}, "only the class 'cat'"), ({"": 3}, "no labels")])
def test_fewer_than_two_classes_are_refused(trained, tmp_path, counts, cause):
    with pytest.raises(InputError, match=cause):
        driftguide.train_classifier(labelled(tmp_path, **counts), trained, "out")


def test_another_model_in_the_folder_is_never_replaced(bars, trained, tmp_path):
    driftguide.train(bars, "other", steps=1, **TINY)
    with pytest.raises(InputError, match="holds another denoiser"):
        driftguide.train_classifier(bars, trained, "other", steps=1)
    shutil.copytree(trained, "copy", ignore=shutil.ignore_patterns("*-training"))
    with pytest.raises(InputError, match="already holds a classifier"):
        driftguide.train_classifier(bars, "copy", "copy", steps=1)
    with pytest.raises(InputError, match="already holds a model"):
        driftguide.train(bars, "copy", steps=1, **TINY)


def test_a_run_on_latents_is_not_resumed_with_a_model_of_pixels(tmp_path):
    data = write_bars(tmp_path / "data", 3, (16, 16), colour=True)
    _, pipeline = latent_pipelines.saved(latent_pipelines.unconditional, tmp_path, quantised=False)
    driftguide.train_classifier(data, pipeline, "out", steps=1, batch_size=2, device="cpu")
    driftguide.train(data, "pixels", steps=1, **TINY)
    with pytest.raises(InputError, match="autoencoder has changed"):
        driftguide.train_classifier(data, "pixels", "out", steps=2, device="cpu")
    assert not (tmp_path / "out/denoiser.json").exists()
