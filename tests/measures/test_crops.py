"""The samples of a model of crops are compared with real crops."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import driftguide as dg
from driftguide.evaluation import copies, nearest_crops
from driftguide.tuning.judge import SampleJudge
from tests.helpers import TINY, save_image

SIDE = 32


def texture(rng):
    """Fine grain, which shrinking averages away."""
    return (128 + 120 * gaussian_filter(rng.normal(size=(150, 170)), 1)).clip(0, 255).astype(np.uint8)


def cuts(images, count, rng):
    corners = rng.integers(0, 150 - SIDE, (count, 2)).tolist()
    pairs = zip(images * count, corners, strict=False)
    return [image[top : top + SIDE, left : left + SIDE] for image, (top, left) in pairs], corners


@pytest.fixture
def textures(monkeypatch):
    monkeypatch.setattr(copies, "_REAL_IMAGES", 20)
    rng = np.random.default_rng(0)
    images = [texture(rng) for _ in range(8)]
    for index, image in enumerate(images):
        save_image(Path("real", "ab"[index % 2], f"{index}.png"), image)
    return images


@pytest.mark.parametrize("places", [2**20, 2**12], ids=["every place", "in strides"])
def test_cuts_of_training_images_are_copies_and_look_real(places, textures, dino, monkeypatch):
    monkeypatch.setattr(nearest_crops, "_MAX_PLACES", places)
    rng = np.random.default_rng(1)
    copied, corners = cuts(textures, 12, rng)
    copied[1] = copied[1][:, ::-1]
    np.save("made.npy", [*copied, *cuts([texture(rng)], 12, rng)[0]])
    result = dg.evaluate("made.npy", "real", features=dino, reference_count=40, out="out")
    assert (result["crops"], result["copies"], result["copy_check"]["real_copies"]) == (True, 12, 0)
    assert result["precision"] > 0.6
    found = {one["sample"]: one for one in json.loads(Path("out/nearest.json").read_text())}
    assert [found[f"made[{row}]"]["corners"][0] for row in range(12)] == corners


def test_shrunken_images_are_still_compared_with_whole_ones(textures, dino):
    result = dg.evaluate(dg.read_images("real", size=SIDE), "real", features=dino)
    assert (result["crops"], result["copies"]) == (False, 8)


def test_a_model_of_crops_is_compared_with_crops_however_poor_it_is(textures, dino, monkeypatch):
    dg.train("real", "model", crop=8, steps=1, **TINY)
    samples = dg.load("model").sample(n=4, steps=1)
    for given in (samples, samples.save("out"), "out/images"):
        assert dg.evaluate(given, "real", features=dino, reference_count=8)["crops"]

    def compared(self, real, *_):
        raise StopIteration(real.images)

    monkeypatch.setattr(SampleJudge, "__init__", compared)
    with pytest.raises(StopIteration) as stopped:
        dg.tune("model", "real", features=dino, n=4, save="model")
    crops = stopped.value.value
    assert crops.images(range(50)).std() == pytest.approx(np.std(textures) / 127.5, rel=0.1)
