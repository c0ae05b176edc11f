from unittest.mock import Mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from driftguide import InputError, Noise, Schedule, ddpm, dpmpp, invert, make_grid, network_denoiser
from driftguide.guidance.compose import Guidance, guided
from driftguide.sampling.editing import RoundTrip
from tests.helpers import assert_same, last

X0 = torch.linspace(-1, 1, 8, dtype=torch.float64).reshape(2, 4)
NOISE = Noise(0, range(2), [4])


def constant(epsilon, target="epsilon"):
    return network_denoiser(lambda x, timesteps, labels: torch.full_like(x, epsilon), target)


@given(st.just(0.3) | st.floats(-2, 2), st.integers(1, 20), st.integers(0, 100))
def test_a_constant_epsilon_is_inverted_exactly(epsilon, steps, lowest):
    levels = make_grid(Schedule.linear(), steps, span=(lowest, 600))
    noisy = last(invert(constant(epsilon), X0, levels))
    assert_same(noisy, levels[0].alpha * X0 + levels[0].sigma * epsilon, atol=1e-5)
    assert_same(last(dpmpp(constant(epsilon), noisy, levels, NOISE)), X0, atol=1e-5)


@given(st.integers(2, 8), st.floats(1, 5))
def test_a_round_trip_is_exact_for_a_network_that_plain_inversion_misses(steps, roughness):
    levels = make_grid(Schedule.linear(), steps, span=(0, 600))
    denoiser = network_denoiser(lambda x, timesteps, labels: (roughness * x + 1).sin(), "epsilon")
    trip = RoundTrip()
    noisy = last(trip.up(denoiser, X0, levels, NOISE))
    assert_same(last(trip.down(denoiser, noisy, levels, NOISE)), X0, atol=1e-6)
    assert (last(dpmpp(denoiser, noisy, levels, NOISE)) - X0).abs().max() > 1e-3


def test_sharing_the_call_at_the_top_saves_it_and_changes_nothing():
    levels = make_grid(Schedule.linear(), 4, span=(0, 600))
    network = Mock(side_effect=lambda x, timesteps, labels: (2 * x + 1).sin())
    denoiser = network_denoiser(network, "epsilon")
    steered = guided(denoiser, Guidance(lambda x, level: x.flatten(1).sum(1)))
    results, calls = [], []
    for trip in (RoundTrip(), RoundTrip(shares_top=True)):
        network.reset_mock()
        results.append(last(trip.down(steered, last(trip.up(denoiser, X0, levels, NOISE)), levels, NOISE)))
        calls.append(network.call_count)
    assert_same(*results)
    assert (results[0] - X0).abs().max() > 0.01
    assert calls == [9, 8]


@pytest.mark.parametrize(
    ("sampler", "target", "options", "cause"),
    [
        (ddpm, "epsilon", {"form": "mean_shift"}, "`form` cannot be 'mean_shift'"),
        (ddpm, "epsilon", {"variance": "fixed_large"}, "`variance` cannot be"),
        (ddpm, "eps", {}, "`target` cannot be 'eps'"),
        (dpmpp, "v", {"stochastic": -1}, "from 0 to 1"),
    ],
)
def test_a_misspelt_choice_is_refused(sampler, target, options, cause):
    with pytest.raises(InputError, match=cause):
        last(sampler(constant(0.3, target), X0, make_grid(Schedule.linear(), 3), NOISE, **options))
