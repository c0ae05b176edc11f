"""The search for qualities, and what `tune --save` stores."""

import shutil

import pytest

import driftguide
from driftguide import InputError, Schedule
from driftguide.sampling.settings import Settings
from driftguide.tuning.search import confirmed, search

START = Settings(span=(9, 500), cap=0.2, eta=0.4)


def scores(class_rate):
    return {"class_rate": class_rate, "kid": 0.1, "recall": 0.5}


def test_a_clear_gain_is_kept_and_a_slight_one_is_not():
    def measure(trial, noise):
        return scores(0.5 + 0.2 * (trial.span[1] > 700) + 0.01 * (trial.cap > 0.2))

    found = search(START, ("span", "cap", "eta", "directions"), measure, Schedule.linear(), 0.1)
    assert found.span[1] > 700
    assert (found.cap, found.eta) == (0.2, 0.4)


def test_luck_on_one_noise_is_not_confirmed():
    def measure(trial, noise):
        return scores(0.9 if trial.eta > 0.5 and noise == 0 else 0.5)

    lucky = search(START, ("eta",), measure, Schedule.linear(), 0.1)
    assert lucky.eta == 0.9
    assert confirmed(START, lucky, measure, 0.1) == START


def test_settings_that_cannot_run_never_win():
    assert search(START, ("cap",), lambda trial, _: scores(0) if trial == START else None, None, 0.1) == START


def test_tune_stores_three_qualities_which_an_edited_recommendation_overrides(cli, trained, bars, dino):
    options = ("--reference", bars, "--features", dino, "-n", 24, "--scale", 30)
    result = cli("tune", trained, *options, "--save", "tuned", "--json").json
    model = driftguide.load("tuned", device="cpu")
    for name, settings in result["qualities"].items():
        used = model.sample("all", 2, quality=name).manifest["settings"]
        assert settings == model.presets[name]
        assert used == {key: settings[key] for key in used}
    assert (result["qualities"]["fast"]["steps"], result["qualities"]["best"]["steps"]) == (3, 28)
    assert model.resolve_settings().scale == 30

    assert cli("tune", "tuned", *options, "--steps", 7, "--save", "tuned", "--json").json["qualities"] is None
    assert driftguide.load("tuned").resolve_settings().steps == 7


def test_a_model_with_no_classes_and_no_spectrum_gets_both_qualities_and_a_spectrum(trained, bars, dino):
    driftguide.train(bars, "plain", preset="diffusers", steps=1, batch_size=2, preview_every=0)
    driftguide.convert("plain", "foreign", to="diffusers")
    shutil.copytree(bars / "down", "unlabelled")
    with pytest.raises(InputError, match="needs the model's spectrum"):
        driftguide.load("foreign").sample(autoguidance=1)
    result = driftguide.tune("foreign", "unlabelled", features=dino, n=5, save="tuned")
    assert (result["sweep"], result["recommended_scale"]) == ([], None)
    assert driftguide.load("tuned").sample(n=1, quality="fast").manifest["network_calls"] == 2
