import itertools
import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import driftguide
from driftguide.evaluation.typicality import RealClasses
from driftguide.tuning import strength
from tests.helpers import TINY

LABELS = torch.arange(400) % 2
CONVOLUTIONAL = {"kind": "convolutional", "batch_size": 64, "device": "cpu"}


def overlapping(seed, gap=0.24, deviation=0.16):
    """Flat images whose brightness is normal around ∓gap/2."""
    rng = torch.Generator().manual_seed(seed)
    brightness = gap * (LABELS - 0.5) + deviation * torch.randn(len(LABELS), generator=rng)
    return brightness[:, None, None, None] + 0.02 * torch.randn(len(LABELS), 1, 8, 8, generator=rng)


def as_data(images, labels=LABELS):
    return driftguide.ImageSet.from_tensor(images, [("dim", "bright")[label] for label in labels])


@given(st.integers(1, 1000), st.floats(0, 3), st.floats(0.3, 1.2))
def test_excess_and_spread_are_in_the_real_classes_deviations(seed, excess, spread):
    samples = overlapping(seed, gap=0.24 + 2 * 0.16 * excess, deviation=0.16 * spread)
    found = RealClasses(overlapping(0), LABELS).typicality(samples, LABELS)
    assert found.excess == pytest.approx(excess, abs=0.35)
    assert found.spread == pytest.approx(spread, rel=0.2)


def test_samples_that_fall_short_of_their_class_are_not_too_strong():
    assert RealClasses(overlapping(0), LABELS).typicality(overlapping(1, gap=0), LABELS).passes


def test_samples_of_the_wrong_class_are_not_too_strong():
    real = overlapping(0, gap=1.0)
    real[LABELS == 0, :, 0] += 0.3  # The dim class has a bright edge, so wrong samples exceed in contrast.
    mixed = real[torch.randperm(len(real), generator=torch.Generator().manual_seed(0))]
    mixed = mixed + 0.5 * torch.tensor([1.0, -1.0]).repeat(real.shape[3] // 2)
    found = RealClasses(real, LABELS).typicality(mixed, LABELS)
    assert found.excess > 1
    assert found.passes


@pytest.mark.parametrize("conditional", [False, True])
def test_overlapping_classes_keep_their_brightness(conditional):
    data = as_data(overlapping(0))
    driftguide.train(data, "run", steps=100, conditional=conditional, **TINY | {"batch_size": 16})
    result = driftguide.train_classifier(data, "run", "run", steps=40, **CONVOLUTIONAL)
    model = driftguide.load("run", device="cpu")
    assert model.resolve_settings().scale == result["strength"]["scale"]

    def brightness(**options):
        return model.sample(["dim", "bright"], 60, seed=5, **options).images.mean((1, 2, 3)).reshape(-1, 2)

    fitted = brightness()
    assert fitted.mean(0).tolist() == pytest.approx([-0.12, 0.12], abs=0.16)
    assert fitted.std(0).min() > 0.08
    assert fitted.mean(0).diff() > 0.12
    assert brightness(scale=60).mean(0).diff() > 0.24 + 2 * 0.16


def test_classes_that_are_far_apart_keep_the_full_strength(model):
    assert model.resolve_settings().scale == 60


def test_a_classifier_near_chance_is_called_so(cli, trained):
    labels = np.random.default_rng(0).integers(2, size=len(LABELS))
    np.savez("noise.npz", images=np.full((len(labels), 8, 8), 128, np.uint8), labels=labels)
    result = cli("train-classifier", "noise.npz", "--model", trained, "--out", "run", "--steps", 2)
    assert "little better than chance" in result.err
    assert "--scale 1 " in result.out


def test_a_later_fit_replaces_its_own_choice_but_not_the_users(trained, bars, monkeypatch):
    def scale_after(steps):
        return driftguide.train_classifier(bars, "run", "run", steps=steps, device="cpu")["strength"]["scale"]

    shutil.copytree(trained, "run")
    monkeypatch.setattr(strength._TypicalityCheck, "passes", lambda _, settings: settings.scale <= 4)
    assert scale_after(111) == 4
    assert driftguide.load("run").resolve_settings(sampler="smc").scale == 3
    monkeypatch.setattr(strength._TypicalityCheck, "passes", lambda _, settings: settings.scale <= 16)
    assert (scale_after(111), scale_after(112)) == (4, 16)
    description = json.loads(Path("run/classifier.json").read_text())
    Path("run/classifier.json").write_text(
        json.dumps(description | {"recommended": {"dpmpp-sde": {"scale": 7}}})
    )
    assert scale_after(113) == 7


def test_directions_that_are_too_strong_fall_back_to_half_and_not_to_none(bars, trained, monkeypatch):
    monkeypatch.setattr(strength._TypicalityCheck, "passes", lambda _, settings: settings.directions < 0.2)
    result = driftguide.train_classifier(
        bars, trained / "denoiser.json", "out", kind="convolutional", steps=60, batch_size=32
    )
    assert result["strength"]["directions"] == 0.15


def test_the_fitted_strength_does_not_depend_on_the_clock(trained, monkeypatch):
    data = as_data(overlapping(0))

    def fit(out):
        result = driftguide.train_classifier(data, trained, out, steps=30, **CONVOLUTIONAL)
        return result["strength"]

    on_a_quiet_machine = fit("quiet")
    hours = itertools.count(step=3600.0)
    monkeypatch.setattr(time, "monotonic", lambda: next(hours))
    assert fit("busy") == on_a_quiet_machine
    assert on_a_quiet_machine["scale"] < 60
