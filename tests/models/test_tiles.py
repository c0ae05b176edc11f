import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import driftguide
from driftguide.backbones.backbone import Call
from driftguide.backbones.tiles import at_size
from driftguide.networks import patch_classifier
from driftguide.networks.patch_classifier import PatchClassifier, PatchClassifierConfig
from tests.helpers import assert_same

SCHEDULE = driftguide.Schedule.linear()


def backbone_of(function):
    network = torch.nn.Module()
    network.forward = lambda x, timesteps: function(x)
    return driftguide.wrap(network, SCHEDULE, prediction="x0", shape=(3, 8, 12), device="cpu").backbone


@given(st.integers(1, 70), st.integers(1, 70))
def test_tiles_of_a_pointwise_network_are_that_network(height, width):
    x = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0), requires_grad=True)
    denoiser = at_size(backbone_of(torch.sin), (height, width)).denoiser(Call(differentiable=True))
    x0 = denoiser(x, SCHEDULE.level(5)).x0
    assert_same(x0, x.sin(), atol=1e-5)
    assert_same(torch.autograd.grad(x0.sum(), x)[0], x.cos(), atol=1e-5)


def test_tiles_that_disagree_leave_no_seam():
    network = torch.nn.Module()
    network.forward = lambda x, timesteps: x.mean((2, 3), keepdim=True).expand_as(x)
    model = driftguide.wrap(network, SCHEDULE, prediction="x0", shape=(1, 32, 32), device="cpu")
    ramp = torch.arange(200.0).expand(1, 1, 40, -1)
    x0 = at_size(model.backbone, (40, 200)).denoiser(Call())(ramp, SCHEDULE.level(5)).x0
    # Neighbours differ by 24.
    assert x0.diff(dim=3).abs().max() < 7


def test_a_local_network_in_tiles_is_nearly_that_network_on_the_whole():
    size = 40, 816
    backbone = driftguide.load("photo", device="cpu").backbone
    level = backbone.schedule.at_time(0.2)
    x = 0.2 * torch.randn(1, 3, *size, generator=torch.Generator().manual_seed(0))
    difference = (
        at_size(backbone, size).denoiser(Call())(x, level).x0 - backbone.denoiser(Call())(x, level).x0
    )
    assert difference.abs().max() < 0.02


def test_each_tile_gets_the_label_of_its_image(bars):
    driftguide.train(bars, "run", steps=20, preset="tiny", conditional=True, preview_every=0, device="cpu")
    backbone = driftguide.load("run", device="cpu").backbone
    tiled = at_size(backbone, (8, 14))
    x = torch.randn(1, 1, 8, 14, generator=torch.Generator().manual_seed(0)).expand(2, -1, -1, -1)
    level = SCHEDULE.level(500)
    alone = backbone.denoiser(Call([1, 0]))(x[..., :8], level).x0
    assert_same(tiled.denoiser(Call([1, 0]))(x, level).x0[..., :6], alone[..., :6], atol=1e-4)
    assert (alone[0] - alone[1]).abs().max() > 1e-2


@pytest.mark.parametrize("size", [(70, 203), (129, 64)])
def test_a_patch_classifier_is_the_same_in_blocks(monkeypatch, size):
    torch.manual_seed(0)
    network = PatchClassifier(PatchClassifierConfig(channels=1, class_count=2))
    x = torch.randn(1, 1, *size)
    whole = network.evidence(x, SCHEDULE.level(9))
    monkeypatch.setattr(patch_classifier, "_BLOCK", 64)
    assert_same(copy.deepcopy(network).evidence(x, SCHEDULE.level(9)), whole, atol=1e-3)
