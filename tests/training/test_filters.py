import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import driftguide
from driftguide.diffusion.prediction import network_denoiser
from driftguide.diffusion.process import diffuse
from driftguide.networks.filters import NoiseFilters
from tests.helpers import TINY, assert_same, randomised

SCHEDULE = driftguide.Schedule.linear()


def filters(channels):
    made = NoiseFilters(channels, 8, 1, len(SCHEDULE))
    made.log_snrs.copy_(SCHEDULE.alpha_bars.logit())
    return made.eval()


@given(st.integers(0, 999), st.floats(-1, 1))
def test_on_a_flat_image_the_bands_depend_on_the_noise_alone(timestep, gray):
    noise = torch.randn(1, 3, 9, 7, generator=torch.Generator().manual_seed(0))
    timesteps = torch.tensor([timestep])
    x = diffuse(torch.full_like(noise, gray), SCHEDULE.level(timesteps), noise)
    of_pure_noise = filters(3).with_bands(noise, torch.tensor([999]))
    assert_same(filters(3).with_bands(x, timesteps)[:, 3:], of_pure_noise[:, 3:], atol=2e-3)


@given(st.integers(0, 999))
def test_the_clipped_v_stands_for_the_clipped_image(timestep):
    x, v = 3 * torch.randn(2, 1, 1, 4, 4, generator=torch.Generator().manual_seed(timestep))
    level = SCHEDULE.level(timestep)
    clipped = filters(1).within_range(v, x, torch.tensor([timestep]))
    expected = (level.alpha * x - level.sigma * v).clamp(-1, 1)
    assert_same(level.alpha * x - level.sigma * clipped, expected, atol=1e-4)


@given(st.integers(1, 12), st.integers(1, 12))
def test_a_filtered_network_takes_any_size_and_stays_in_range(model, height, width):
    x = torch.randn(2, 1, height, width, generator=torch.Generator().manual_seed(0))
    x0 = network_denoiser(randomised(copy.deepcopy(model.network)), "v")(3 * x, SCHEDULE.level(40)).x0
    assert x0.shape == x.shape
    assert x0.abs().max() < 1.001


def test_a_short_run_leaves_little_grain(model, bars):
    """The ground is flat, so faint noise can be taken out almost whole."""
    x0 = driftguide.read_images(bars).images(range(40))
    level = SCHEDULE.level(10)
    noise = driftguide.Noise(0, range(40), x0.shape[1:]).start()
    left = model.denoiser(diffuse(x0, level, noise), level).x0 - x0
    assert left.std() < 0.4 * level.sigma


def test_filters_go_only_with_the_prediction_that_they_learned(trained, bars):
    with pytest.raises(driftguide.InputError, match="trained to predict v"):
        driftguide.load(trained).stored.described(prediction="epsilon")
    driftguide.train(bars, "run", steps=1, prediction="epsilon", **TINY)
    assert driftguide.load("run").network.filters is None
