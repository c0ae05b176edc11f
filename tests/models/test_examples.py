"""Steering by examples, and the directions that a classifier brings."""

from pathlib import Path

import pytest
import torch

import driftguide
from driftguide import InputError, Schedule
from driftguide.backbones.network import UNetBackbone
from driftguide.networks.unet import UNet, UNetConfig
from tests.helpers import assert_same, bar_logits, needs_cifar10, planned, randomised


def standing(samples):
    return bar_logits(samples.images).argmax(1).float()


def test_labelled_examples_give_their_classes(cli, trained, bars):
    result = cli("sample", trained, "--like", bars, "-n", 60, "--out", "out", "--json").json
    assert (result["classes"], result["like"]) == (["across", "down"], [str(bars)])
    assert "scale" not in result["settings"]
    made = driftguide.read_images("out")
    assert (bar_logits(made.images(range(60))).argmax(1).numpy() == made.labels).mean() >= 0.7


def test_a_few_files_are_one_aim_and_combine_with_a_class(model, bars):
    files = [bars / f"down/{number}.png" for number in range(8)]
    assert standing(model.sample(n=12, like=files, directions=4)).mean() > 0.8
    both = model.sample("down", 2, like=files, steps=4)
    assert both.classes == ["down", "down"]
    assert not torch.equal(both.images, model.sample("down", 2, steps=4).images)


def test_examples_steer_an_edit(model, bars):
    originals = driftguide.read_images(bars / "across").images(range(8))
    own, other = (
        model.edit(originals, like=bars / name, strength=0.95, steps=8) for name in ("across", "down")
    )
    before, stays, turns = (bar_logits(x).diff().mean() for x in (originals, own.images, other.images))
    assert turns > max(before, stays) + 0.2


def test_scale_0_is_unguided_and_no_weight_changes(model, bars):
    unguided = model.sample(n=2, steps=3)
    steered = model.sample(n=2, steps=3, like=bars / "down")
    assert steered.manifest["denoiser_digest"] == unguided.manifest["denoiser_digest"]
    assert_same(model.sample(n=2, steps=3, like=bars / "down", scale=0).images, unguided.images)


def test_the_set_up_is_cached_and_an_image_is_free_of_its_batch(model, bars, monkeypatch):
    options = {"like": bars, "n": 3, "steps": 4, "span": (5, 500), "sketch_steps": 2}
    together = model.sample(**options).images
    monkeypatch.setattr(UNetBackbone, "hidden_maps", lambda *_: pytest.fail("it was set up again"))
    assert_same(model.sample(batch_size=1, **options).images, together, atol=1e-3)


@pytest.mark.parametrize(("widths", "blocks"), [((8,), 1), ((8, 8), 1), ((8, 8, 8), 3)])
def test_every_unet_has_its_coarse_stages(widths, blocks):
    config = UNetConfig(
        channels=1, widths=widths, blocks=blocks, embedding=8, groups=4, middle_attention_groups=4
    )
    seen = []
    randomised(UNet(config))(
        torch.zeros(1, 1, 8, 8), torch.tensor([1]), tap=lambda name, h: seen.append(name) or h
    )
    assert [name for name in seen if name in config.coarse_stages] == config.coarse_stages


def test_what_cannot_be_steered_so_is_refused(model, bars):
    wrapped = driftguide.wrap(torch.nn.Identity(), Schedule.linear(), prediction="v", shape=(1, 8, 8))
    for call, cause in (
        (lambda: wrapped.sample(like=bars), "inside a U-Net"),
        (lambda: model.sample(like=[]), "holds no image"),
        (lambda: model.sample("sideways", like=bars), "Unknown class"),
        (lambda: model.sample(directions=1), "needs `like`"),
    ):
        with pytest.raises(InputError, match=cause):
            call()


def test_a_classifiers_directions_are_saved_and_belong_to_one_denoiser():
    def weight():
        return planned(model, "ship", 1, {"seed": 0}).manifest()["settings"].get("directions")

    needs_cifar10()
    driftguide.convert("cifar10", "converted")
    model = driftguide.load("converted", device="cpu")
    assert weight() > 0
    model.network.out.bias.add_(0.01)
    model = driftguide.Model(model.stored, model.stored_classifier, model.device, model.names)
    assert weight() is None
    Path("converted/directions.safetensors").unlink()
    with pytest.raises(InputError, match=r"directions\.safetensors is missing"):
        driftguide.load("converted")


def test_each_image_takes_after_its_own_example(model, bars):
    def shifts(seed, indices):
        (aim,) = planned(model, None, 1, {"seed": seed, "like": bars / "down"}).job.plan.aims
        return aim.bind(model.backbone, indices).shifts["middle"]

    assert len(shifts(0, range(12)).flatten(1).unique(dim=0)) > 4
    assert_same(shifts(0, [7]), shifts(0, range(12))[7:8])
    assert not torch.equal(shifts(1, range(12)), shifts(0, range(12)))


def test_a_trained_classifier_brings_directions_that_the_published_samplers_do_without(model):
    def weight(**options):
        return planned(model, "down", 1, {"seed": 0, **options}).manifest()["settings"]["directions"]

    assert weight(directions=0.4) == 0.4
    assert (
        weight(scale=0, directions=0.4)
        == weight(cap=0)
        == weight(sampler="ddpm")
        == weight(sampler="ddim")
        == 0
    )
    alone = model.sample("all", 40, scale=1e-6, directions=4)
    assert (standing(alone) == torch.arange(40) % 2).float().mean() > 0.7


def test_single_files_leave_nothing_in_the_cache(model, bars, monkeypatch, tmp_path):
    monkeypatch.setenv("DRIFTGUIDE_CACHE", str(tmp_path / "cache"))
    model.sample(n=1, steps=1, like=[bars / "down/0.png"])
    assert not (tmp_path / "cache/examples").exists()
    model.sample(n=1, steps=1, like=bars / "down")
    assert (tmp_path / "cache/examples").exists()
