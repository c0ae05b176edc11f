import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import driftguide
from driftguide.diffusion.blocks import detail_of
from driftguide.generation.detail import _starts
from tests.helpers import assert_same, checkpoint

QUICK = {"batch_size": 8, "device": "cpu"}
STRIPES = 0.2


@pytest.fixture(scope="module")
def striped(bars, tmp_path_factory):
    """The bars at twice the size, with upright stripes that the small images do not show."""
    large = F.interpolate(driftguide.read_images(bars).images(range(40)), scale_factor=2) * 0.7
    large += STRIPES * torch.tensor([1, -1]).repeat(8)
    path = tmp_path_factory.mktemp("striped") / "images.npy"
    np.save(path, ((large[:, 0] + 1) * 127.5).round().byte().numpy())
    return path


@pytest.fixture(scope="module")
def detailed(striped, trained, tmp_path_factory):
    out = tmp_path_factory.mktemp("detailed")
    driftguide.train_detail(striped, trained, out, steps=200, **QUICK)
    return out


@given(st.integers(2, 8), st.integers(1, 6), st.integers(0, 20), st.integers(0, 5))
def test_tiles_cover_the_image_and_hold_whole_blocks(factor, blocks, more, shift):
    side, length = factor * blocks, factor * (blocks + more)
    starts = _starts(length, side, factor * (shift % blocks))
    assert {at for start in starts for at in range(start, start + side)} == set(range(length))
    assert not any(start % factor for start in starts)


def test_samples_keep_the_small_image_and_gain_the_detail_of_the_data(detailed, model):
    enlarging = driftguide.load(detailed, device="cpu")
    small = enlarging.sample("all", 8, detail=False).images
    large = enlarging.sample("all", 8).images
    assert_same(small, model.sample("all", 8).images)
    unclipped = F.max_pool2d(large.abs(), 2) < 1
    assert_same(F.avg_pool2d(large, 2)[unclipped], small[unclipped], atol=1e-5)
    across = detail_of(large, 2).unflatten(3, (8, 2))
    assert (across[..., 0] - across[..., 1]).abs().median() == pytest.approx(2 * STRIPES, rel=0.3)
    assert_same(enlarging.sample("all", 8, batch_size=3).images, large, atol=0.02)
    assert_same(list(enlarging.watch("all", 8))[-1].images, large, atol=0.02)


def test_commands_make_large_images_and_carry_the_detail_model_along(cli, detailed, bars):
    cli("convert", detailed, "--out", "copy")
    assert cli("inspect", "copy", "--json").json["detail"]["factor"] == 2
    for flags, side in (((), 16), (("--no-detail",), 8)):
        made = cli("sample", "copy", "--class", "down", "-n", 1, "--json", *flags).json
        assert Image.open(Path(made["out"], "images/down/0.png")).size == (side, side)
        assert ("detail_digest" in made) == (side == 16)


def test_a_resumed_run_equals_an_unbroken_one_in_the_models_own_folder(striped, trained):
    shutil.copytree(trained, "own")
    driftguide.train_detail(striped, "own", "own", steps=2, **QUICK)
    driftguide.train_detail(striped, "own", "own", steps=4, **QUICK)
    driftguide.train_detail(striped, trained, "whole", steps=4, **QUICK)
    assert_same(checkpoint(Path("own"), "detail"), checkpoint(Path("whole"), "detail"))
    assert_same(checkpoint(Path("own")), checkpoint(trained))


def test_clear_messages(cli, striped, trained, detailed, bars):
    cli("convert", detailed, "--out", "copy")
    cli("convert", "fashion", "--out", "other")
    for arguments, cause in {
        (bars, "--out", "a"): "hold no detail beyond the model's 8×8",
        (striped, "--out", "b", "--size", 20): "that the images reach: 16x16",
        (striped, "--out", "copy"): "already holds a detail model",
        (striped, "--out", "other"): "holds another model",
    }.items():
        assert cause in cli("train-detail", *arguments, "--model", trained, "--steps", 1, code=2).err
    assert "train-detail" in cli("sample", trained, "--detail", code=2).err
