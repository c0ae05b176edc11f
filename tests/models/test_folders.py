import json
import shutil

import pytest
import torch

import driftguide
from driftguide import InputError
from tests.helpers import TINY, assert_same, write_bars


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy", ignore=shutil.ignore_patterns("*-training"))


@pytest.mark.parametrize("file", ["", "denoiser.safetensors", "classifier.json"])
def test_a_model_loads_from_its_path_alone(copy, model, file):
    found = driftguide.load(copy / file, device="cpu").sample("down", 2, steps=3)
    assert_same(found.images, model.sample("down", 2, steps=3).images)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"colour": 1}, "'colour' is not a known field"),
        ({"format_version": 3}, "Upgrade driftguide"),
        ({"classes": ["one"]}, "distinct names"),
        ({"image": {"channels": 1, "height": 50_000, "width": 50_000}}, "limit of 1024"),
        ({"recommended": {"dpmpp-sde": {"steps": "many"}}}, "steps"),
    ],
)
def test_a_wrong_description_is_refused(copy, changes, cause):
    path = copy / "denoiser.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(InputError, match=cause):
        driftguide.load(copy).sample(n=1)


@pytest.mark.parametrize("file", ["denoiser.safetensors", "classifier.safetensors", "denoiser.json"])
def test_a_truncated_file_is_named(copy, cli, file):
    (copy / file).write_bytes((copy / file).read_bytes()[:-20])
    message = cli("sample", copy, code=2).err
    assert file in message
    assert message.count("\n") == 1


def test_a_classifier_for_other_images_is_refused(trained, tmp_path):
    driftguide.train(write_bars(tmp_path / "data", 2, colour=True), "colour", steps=1, **TINY)
    with pytest.raises(InputError, match="takes 8×8 gray images, but the model makes 8×8 colour"):
        driftguide.load("colour", classifier=trained)


def test_a_classifier_from_another_schedule_goes_by_the_noise_level(bars, trained, model):
    driftguide.train(bars, "cosine", steps=1, schedule="cosine", timesteps=200, **TINY)
    other = driftguide.load("cosine", classifier=trained, device="cpu")
    level, x = other.schedule.level(100), torch.randn(2, 1, 8, 8)
    same_noise = model.schedule.level(model.schedule.nearest(level.log_snr))
    assert_same(other.classifier(x, level), model.classifier(x, same_noise), atol=0.02)
    assert not torch.allclose(
        other.classifier(x, level), model.classifier(x, model.schedule.level(100)), atol=0.02
    )


def test_a_feature_head_belongs_to_one_denoiser(bars, trained, tmp_path, caplog):
    driftguide.train(bars, "own", steps=1, **TINY)
    driftguide.train_classifier(bars, "own", "own", kind="feature-head", steps=1)
    with pytest.raises(InputError, match="features of another model"):
        driftguide.load(trained, classifier="own")
    driftguide.train(bars, "own", steps=2, **TINY)
    assert driftguide.load("own").classifier is None
    assert "has changed since its classifier" in caplog.text


def test_a_users_own_model_wins_over_a_built_in_of_its_name(copy, caplog):
    copy.rename("fashion")
    assert driftguide.load("fashion").classes == ["across", "down"]
    assert "not the built-in" in caplog.text
