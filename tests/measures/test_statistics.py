"""References that hold the `mu` and `sigma` of Inception's features."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import torch

import driftguide
from driftguide import InputError
from driftguide.evaluation import papers

MADE, REAL = np.random.default_rng(0).integers(256, size=(2, 20, 8, 8, 3), dtype=np.uint8)
STORED = {"mu": np.array([0.1, 0.5, 0.9]), "sigma": np.array([[2, 1, 0], [1, 2, 0], [0, 0, 1]]) / 9}


class FirstPixel(torch.nn.Module):
    """Has the interface of torch-fidelity's Inception, whose weights are a download."""

    def __init__(self, name, features):
        super().__init__()
        self.fc = torch.nn.Linear(3, 2)

    def forward(self, pixels):
        return (pixels[:, :, 0, 0] / 255,)


@pytest.fixture(autouse=True)
def _as_if_there_were_enough_images(monkeypatch):
    monkeypatch.setitem(
        sys.modules, "torch_fidelity", SimpleNamespace(FeatureExtractorInceptionV3=FirstPixel)
    )
    for name in ("SAMPLES", "MIN_REFERENCE"):
        monkeypatch.setattr(papers, name, 20)


def evaluate(arrays, features="inception", **options):
    np.save("made.npy", MADE)
    np.savez("reference.npz", **arrays)
    return driftguide.evaluate("made.npy", "reference.npz", features=features, **options)


@pytest.mark.parametrize("images", [{}, {"arr_0": REAL[:9]}], ids=["alone", "beside images"])
def test_the_fid_is_against_the_stored_statistics(images):
    features = MADE[:, 0, 0] / 255
    mean, covariance = features.mean(0), np.cov(features, rowvar=False)
    root = scipy.linalg.sqrtm(covariance @ STORED["sigma"]).real
    expected = np.square(mean - STORED["mu"]).sum() + np.trace(covariance + STORED["sigma"] - 2 * root)
    result = evaluate(STORED | images, out="out")
    assert result["frechet"] == pytest.approx(expected, rel=1e-5)
    assert result["comparable_with_papers"]
    assert (result["precision"] is not None) == bool(images)
    assert Path("out/eval.json").is_file()


def test_statistics_that_do_not_fit_are_never_called_comparable():
    assert evaluate({"arr_0": REAL})["comparable_with_papers"]
    wider = evaluate({"arr_0": REAL, "mu": np.zeros(4), "sigma": np.eye(4)})
    assert "have 4 features" in wider["comparability"]
    assert wider["frechet"] == evaluate({"arr_0": REAL})["frechet"]
    assert "another size" in evaluate(STORED | {"arr_0": REAL[:, :4, :4]})["comparability"]


def test_statistics_alone_say_what_they_need(dino):
    with pytest.raises(InputError, match="are for `features` inception"):
        evaluate(STORED, dino)
    with pytest.raises(InputError, match="Drop `reference_count`"):
        evaluate(STORED, reference_count=5)


@pytest.mark.parametrize("channels", [1, 2])
def test_signals_have_no_fid(channels):
    np.save("series.npy", np.random.default_rng(0).normal(size=(20, channels, 12)))
    np.savez("reference.npz", **STORED)
    with pytest.raises(InputError, match="holds no images"):
        driftguide.evaluate("series.npy", "reference.npz", features="inception", signals=True)


@pytest.mark.parametrize("images", [{}, {"arr_0": REAL}], ids=["alone", "beside images"])
def test_the_command_uses_them_too(cli, images):
    expected = evaluate(STORED | images)["frechet"]
    arguments = ("eval", "made.npy", "--reference", "reference.npz", "--features", "inception")
    assert cli(*arguments, "--json").json["frechet"] == expected
    assert "stored mu and sigma" in cli(*arguments).out
