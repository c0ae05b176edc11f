"""What the release 0.1.0 stored still opens and resumes, and seeded results stay as they were recorded."""

import json
import shutil

import pytest

import driftguide
from driftguide.support.tensors import read_tensors
from tests.helpers import assert_same, needs_cifar10
from tests.released import cases

RESULTS = json.loads((cases.HERE / "results.json").read_bytes())


@pytest.mark.parametrize("name", cases.REQUESTS)
def test_seeded_images_and_their_manifest(name):
    if name == "cifar10":
        needs_cifar10()
    images, manifest = cases.run(name)
    # Other processors round differently, and guidance magnifies that in a few pixels.
    assert (images - read_tensors(cases.HERE / "images.safetensors")[name]).abs().mean() < 2e-3
    recorded = RESULTS[f"manifest {name}"]
    assert {key: manifest[key] for key in recorded} == recorded


@pytest.mark.parametrize("name", cases.MODELS)
def test_resolved_settings(name):
    if name == "cifar10":
        needs_cifar10()
    assert cases.settings(name) == RESULTS[f"settings {name}"]


@pytest.fixture
def bars(tmp_path):
    shutil.unpack_archive(cases.HERE / "bars.zip", tmp_path / "bars")
    return tmp_path / "bars"


def test_an_unfinished_run_resumes(bars):
    shutil.copytree(cases.HERE / "unfinished", "run")
    result = driftguide.train(bars, "run", steps=6, device="cpu", precision="float32")
    assert_same(result["loss"], 0.889497, atol=1e-4)  # What the release itself reaches.


def test_an_unfinished_classifier_resumes(bars):
    shutil.copytree(cases.HERE / "head", "run")
    result = driftguide.train_classifier(
        bars, cases.HERE / "guided", "run", steps=24, device="cpu", precision="float32"
    )
    assert_same(result["loss"], 0.680939, atol=1e-4)
