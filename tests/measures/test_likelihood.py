import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import driftguide
from driftguide import Bound, GaussianMixture, Schedule
from tests.helpers import TINY, write_bars


def total(bound, x0, count, seed=0):
    terms = bound.terms(x0, range(len(x0)), count, seed)
    return bound.prior(x0) + sum(term.bits * term.weights for term in terms)


def gaussian_bound(schedule, spread, values):
    """Every expectation by hand, for N(0, spread²) data, the ideal denoiser and the variance β."""
    bars, betas = schedule.alpha_bars.numpy(), schedule.betas.numpy()
    unknown = spread**2 * (1 - bars) / (bars * spread**2 + 1 - bars)
    small = betas[1:] * (1 - bars[:-1]) / (1 - bars[1:])
    gap = bars[:-1] * (betas[1:] / (1 - bars[1:])) ** 2 * unknown[1:]
    steps = (np.log(betas[1:] / small) + (small + gap) / betas[1:] - 1).sum() / 2
    prior = (bars[-1] * (spread**2 - 1) - np.log(1 - bars[-1])) / 2
    decoder = (np.log(2 * np.pi * small[0]) + unknown[0] / small[0]) / 2 - np.log(2 / (values - 1))
    return (prior + steps + decoder) / np.log(2)


@pytest.mark.parametrize("schedule", [Schedule.linear(100), Schedule.cosine(50)])
@pytest.mark.parametrize("count", [None, 4])
def test_gaussian_data_gives_the_closed_form(schedule, count):
    data = GaussianMixture(torch.zeros(1, 64), 0.2)
    bits = total(Bound(data.denoiser, schedule, values=2**16), data.sample(150)[0], count).numpy()
    assert bits.mean() == pytest.approx(gaussian_bound(schedule, 0.2, 2**16), abs=3 * bits.std() / 150**0.5)
    assert bits.std() / 150**0.5 < 0.04


def test_a_long_chain_comes_close_to_the_entropy():
    data = GaussianMixture(torch.zeros(1, 256), 0.2)
    bits = total(Bound(data.denoiser, Schedule.linear(), values=2**16), data.sample(200)[0], 32).mean()
    entropy = (norm(0, 0.2).entropy() - math.log(2 / 65535)) / math.log(2)
    assert entropy < bits < entropy + 0.2


@given(st.integers(1, 9), st.integers(0, 2**40))
def test_an_estimate_does_not_depend_on_its_batch(count, seed):
    data = GaussianMixture(torch.zeros(1, 3), 0.2)
    bound, x0 = Bound(data.denoiser, Schedule.cosine(30)), data.sample(3)[0]
    together, alone = bound.terms(x0, range(3), count, seed), bound.terms(x0[2:], [2], count, seed)
    for first, second in zip(together, alone, strict=True):
        torch.testing.assert_close([part[2:] for part in first], list(second))


def test_the_estimate_agrees_with_the_full_sum_on_a_trained_model(bars):
    driftguide.train(bars, "short", steps=20, timesteps=60, objective="hybrid", **TINY)
    full, estimate = (driftguide.likelihood("short", bars, terms=terms) for terms in ("all", 8))
    assert estimate["bits_per_dim"] == pytest.approx(full["bits_per_dim"], abs=2 * estimate["standard_error"])
    assert estimate["standard_error"] < 0.05 * full["bits_per_dim"]
    assert estimate["steps"] != full["steps"]


def test_the_command_splits_the_bound(cli, trained, bars):
    result = cli("likelihood", trained, bars, "-n", 6, "--per-image", "--json").json
    assert result["bits_per_dim"] == pytest.approx(result["prior"] + result["steps"] + result["decoder"])
    assert sum(band["bits_per_dim"] for band in result["by_noise"]) == pytest.approx(result["steps"])
    each = [image["bits_per_dim"] for image in result["per_image"]]
    assert (len(each), result["dimensions"], result["values"]) == (6, 64, 256)
    assert result["standard_error"] == pytest.approx(np.std(each, ddof=1) / 6**0.5)
    assert (Path(result["out"]) / "likelihood.png").is_file()
    assert "bits/dim on 1 images" in cli("likelihood", trained, bars / "down/0.png").out


def test_deeper_data_pays_for_its_finer_bins(model):
    shallow = np.full((4, 8, 8), 128, dtype=np.uint8)
    shallow[:, 3:5] = 254
    np.save("shallow.npy", shallow)
    np.save("deep.npy", shallow.astype(np.uint16) * 257)
    eight, sixteen = (driftguide.likelihood(model, name, terms=1) for name in ("shallow.npy", "deep.npy"))
    assert sixteen["values"] == 2**16
    assert sixteen["decoder"] - eight["decoder"] == pytest.approx(8, abs=0.2)


def test_clear_messages(cli, trained, bars):
    colour = write_bars(Path("colour"), each=1, colour=True)
    assert "number of channels" in cli("likelihood", trained, colour, code=2).err
    assert "--terms" in cli("likelihood", trained, bars, "--terms", 0, code=2).err
    assert "no learned variance" in cli("likelihood", trained, bars, "--variance", "learned", code=2).err
    assert "resized" in cli("likelihood", trained, write_bars(Path("big"), each=1, shape=(12, 12))).err
