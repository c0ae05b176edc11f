"""A classifier is saved with the weights that did best on held-out images, and gets a verdict."""

from pathlib import Path

import numpy as np
import pytest
import torch

import driftguide as dg
from driftguide.support.tensors import read_tensors, under
from driftguide.training.classifier import probes
from driftguide.training.loop import loop
from driftguide.training.loop.best import Measured
from tests.helpers import TINY, assert_same, checkpoint, write_bars

STEPS = 24


@pytest.fixture
def contradicted(monkeypatch):
    """Bars whose held-out labels are swapped, so that whatever is learned makes the held-out loss worse."""
    monkeypatch.setattr("driftguide.training.classifier.run.plot_accuracy", lambda *_: None)
    monkeypatch.setattr(loop, "plot_loss", lambda *_: None)
    monkeypatch.setattr(loop, "_SEEN_FOR_EACH_MEASURED", 5)
    monkeypatch.setattr(probes, "_MIN_EXAMPLES", 8)
    write_bars(Path("data/train"), 8)
    write_bars(Path("data/test"), 4, classes=("down", "across"))
    return "data"


@pytest.mark.parametrize("kind", ["patches", "convolutional", "feature-head"])
def test_the_best_weights_are_saved_however_the_run_is_broken_up(kind, contradicted, cli):
    dg.train(contradicted, "model", steps=1, crop=8 if kind == "patches" else None, **TINY)
    options = {"kind": kind, "batch_size": 4, "learning_rate": 0.02, "device": "cpu"}
    result = dg.train_classifier(contradicted, "model", "whole", steps=STEPS, **options)
    held_out = result["held_out"]
    assert (held_out["verdict"], held_out["saved_step"]) == ("memorising", held_out["best_step"])
    assert held_out["saved_step"] < result["step"]

    saved = read_tensors(Path("whole/classifier.safetensors"))
    short = dg.train_classifier(contradicted, "model", "parts", steps=held_out["saved_step"], **options)
    assert_same(under("average", checkpoint(Path("parts"), "classifier")), saved)
    assert short["accuracy_by_noise"] == result["accuracy_by_noise"]
    said = cli("train-classifier", "data", "--model", "model", "--out", "parts", "--steps", STEPS).out
    assert f"Saved step {held_out['saved_step']} of {STEPS}" in said
    assert_same(checkpoint(Path("parts"), "classifier"), checkpoint(Path("whole"), "classifier"))
    assert_same(read_tensors(Path("parts/classifier.safetensors")), saved)
    assert dg.train_classifier(contradicted, "model", "parts", steps=STEPS, **options)["held_out"] == held_out


def test_one_mislabelled_image_does_not_undo_what_was_learned():
    early = Measured(torch.nn.Identity(), 1, torch.full((4,), np.log(2)))
    assert not early.clearly_beats(Measured(early.network, 9, torch.tensor([0.0, 0.0, 0.0, 50.0])))
    assert early.clearly_beats(Measured(early.network, 9, torch.tensor([0.0, 4.0, 5.0, 4.0])))
