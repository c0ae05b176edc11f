from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import driftguide
from tests.helpers import assert_same, bar_logits, flat, save_image


def pixels(path):
    return np.asarray(Image.open(path))


@pytest.fixture
def mask():
    painted = flat(0)
    painted[2:6, 3:] = 255
    save_image(Path("mask.png"), painted)
    return painted > 0


@pytest.mark.parametrize("method", ["invert", "noise"])
def test_a_folder_is_turned_into_another_class(cli, trained, bars, method):
    options = ("--class", "down", "--strength", 0.95, "--method", method, "--reconstruction-error")
    result = cli("edit", bars / "across", "--model", trained, *options, "--out", "out", "--json").json
    edited = driftguide.read_images("out")
    assert bar_logits(edited.images(range(20))).argmax(1).float().mean() > 0.7
    assert [edit["source"] for edit in result["edits"][:2]] == ["0.png", "1.png"]
    assert (result["reconstruction_error"] < 0.03) == (method == "invert")
    assert Image.open("out/sheet.png").height > 20 * 96


@pytest.mark.parametrize(("method", "passes"), [("invert", 2), ("noise", 1)])
def test_the_unguided_pass_runs_only_if_asked_and_changes_nothing(model, bars, method, passes):
    plain, measured = (
        model.edit(bars / "across/0.png", "down", method=method, steps=4, reconstruction_error=asked)
        for asked in (False, True)
    )
    assert_same(plain.images, measured.images)
    assert "reconstruction_error" not in plain.manifest
    assert plain.manifest["network_calls"] == 4 * passes
    assert measured.manifest["network_calls"] == plain.manifest["network_calls"] + 4


def test_at_scale_0_the_input_comes_back(model, bars):
    originals = driftguide.read_images(bars).images([0, 25])
    edits = model.edit(originals, "down", scale=0, reconstruction_error=True)
    error = float((edits.images - originals).square().mean((1, 2, 3)).sqrt().mean() / 2)
    assert error < 1e-3
    assert edits.manifest["reconstruction_error"] == pytest.approx(error, abs=1e-4)
    assert_same(
        model.edit(originals, "down", batch_size=1).images, model.edit(originals, "down").images, atol=0.01
    )


@pytest.mark.parametrize("options", [(), ("--class", "down"), ("--class", "down", "--method", "invert")])
def test_inpainting_keeps_every_other_pixel(cli, trained, mask, options):
    original = np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)
    save_image(Path("a.png"), original)
    cli("edit", "a.png", "--model", trained, "--mask", "mask.png", "--out", "out", *options)
    (painted,) = map(pixels, Path("out/images").rglob("*.png"))
    assert (painted[~mask] == original[~mask]).all()
    # After inversion, some pixels come back as they were.
    assert (painted[mask] != original[mask]).mean() > 0.6


def test_inpainting_continues_what_it_sees(model, bars, mask):
    originals = driftguide.read_images(bars / "across").images(range(10))
    hidden = originals * torch.from_numpy(~mask)
    painted = model.edit(hidden, mask="mask.png").images
    assert (painted - originals).abs().mean() < (hidden - originals).abs().mean() / 2


def test_python_takes_pil_images_and_boolean_masks(model, bars, mask):
    path = bars / "down/0.png"
    from_files = model.edit(path, mask="mask.png", steps=2)
    assert (from_files.manifest["images"], from_files.manifest["mask"]) == ([str(path)], "mask.png")
    assert_same(model.edit(Image.open(path), mask=torch.from_numpy(mask), steps=2).images, from_files.images)
    for wrong, cause in ((torch.ones(1, 8, 8, dtype=torch.uint8), "floats"), (np.zeros((8, 8)), "ndarray")):
        with pytest.raises(driftguide.InputError, match=cause):
            model.edit(wrong, "down")


def test_clear_messages(cli, trained, bars, mask):
    save_image(Path("wide.png"), np.eye(8, 9, dtype=np.uint8) * 255)
    save_image(Path("black.png"), flat(0))
    for arguments, cause in {
        ("--mask", "wide.png"): "The mask is 8×9, but the images are 8×8",
        ("--mask", "black.png"): "all black",
        ("--class", "sideways"): "Unknown class 'sideways'",
        ("--class", "down", "--strength", 0): "--strength cannot be 0",
        ("--class", "down", "--method", "magic"): "--method cannot be 'magic'",
        ("--class", "down", "--steps", 0): "--steps cannot be 0",
        ("--class", "down", "--steps", 1001): "--steps must be from 1",
        (): "nothing to change",
    }.items():
        assert cause in cli("edit", bars / "down/0.png", "--model", trained, *arguments, code=2).err
    assert not Path("samples").exists()


def test_variations_need_no_class_and_do_not_reuse_the_noise_that_made_a_sample():
    model = driftguide.load("fashion", device="cpu")
    originals = model.sample(n=4, steps=4).images
    start = driftguide.Noise(0, range(4), originals.shape[1:]).start()
    seen = []
    model.edit(originals, method="noise", steps=2, guide=lambda x, _: seen.append(x) or x.sum((1, 2, 3)))
    assert abs(torch.corrcoef(torch.stack([seen[0].detach().flatten(), start.flatten()]))[0, 1]) < 0.15
    first, second = (model.edit(originals, method="noise", steps=2, seed=seed).images for seed in (0, 1))
    assert (first - second).abs().mean() > 0.05
