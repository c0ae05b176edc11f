import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from driftguide import Schedule, make_grid
from driftguide.data.recordings.columns import Sensor
from driftguide.diffusion.conditional import ConditionalGaussian
from driftguide.diffusion.prediction import Prediction
from driftguide.networks.regression import lag_weights, precision_of, predicted
from driftguide.recordings.backtest import crps
from driftguide.recordings.statistics import Statistic, steered
from driftguide.sampling.samplers import rotating
from tests.helpers import assert_same, last

quick = settings(max_examples=15, deadline=None, derandomize=True)
INFINITE = torch.tensor([torch.inf])


def random_gaussian(seed, size):
    generator = torch.Generator().manual_seed(seed)
    factor, values = torch.randn(2, size, size, generator=generator, dtype=torch.float64)
    return values[:1], values[1:2], factor @ factor.T + torch.eye(size)


@quick
@given(st.integers(0, 999), st.lists(st.booleans(), min_size=2, max_size=8).filter(any))
def test_the_conditional_gaussian_is_the_schur_complement(seed, flags):
    is_open = torch.tensor(flags)
    values, mean, covariance = random_gaussian(seed, len(flags))
    gaussian = ConditionalGaussian.given(values.masked_fill(is_open, torch.nan), mean, covariance.inverse())
    across = covariance[is_open][:, ~is_open]
    gain = across @ covariance[~is_open][:, ~is_open].inverse()
    assert_same(gaussian.mean[0, is_open], mean[0, is_open] + gain @ (values - mean)[0, ~is_open], atol=1e-9)
    offsets = (gaussian.coloured(torch.eye(len(flags)).double()) - gaussian.mean)[:, is_open]
    assert_same(offsets.T @ offsets, covariance[is_open][:, is_open] - gain @ across.T, atol=1e-9)
    assert_same(gaussian.coloured(gaussian.whitened(values)), values, atol=1e-9)
    assert_same(gaussian.whitening, gaussian.whitening.tril())


def test_steering_a_mean_gives_the_gaussians_conditional():
    _, mean, covariance = random_gaussian(0, 8)
    gaussian = ConditionalGaussian.given(torch.full_like(mean, torch.nan), mean, covariance.inverse())
    statistic = Statistic(1, "mean", torch.tensor([3.0]), -INFINITE, INFINITE)
    white = steered(torch.zeros_like(mean), gaussian, [statistic], (3, 4, 2), rounds=3)
    weights = torch.tensor([0, 1, 0, 1, 0, 1, 0, 0]).double() / 3
    expected = mean + covariance @ weights * (3 - mean @ weights) / (weights @ covariance @ weights)
    assert_same(gaussian.coloured(white), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("deviation", "steps", "tolerance"), [(1, 2, 1e-6), (0.5, 8, 0.03), (0.5, 64, 0.002)]
)
def test_the_rotating_solver_follows_a_gaussians_flow(deviation, steps, tolerance):
    def variance(level):
        return level.alpha_bar * deviation**2 + 1 - level.alpha_bar

    def denoise(x, level):
        return Prediction(x * level.alpha * deviation**2 / variance(level))

    levels = make_grid(Schedule.cosine(), steps, "uniform", (10, 985))
    end = last(rotating(denoise, variance(levels[0]).sqrt().view(1), levels, None))
    assert float(end) == pytest.approx(deviation, abs=tolerance)


def test_the_linear_model_finds_an_autoregression():
    """With x_t = 0.8·x_(t−1) + e_t, the mean k steps on is 0.8^k·x_t, and each shock fades as 0.8^k."""
    shocks = np.random.default_rng(0).normal(size=(6000, 2)) @ np.array([[1, 0.6], [0, 0.8]])
    steps = torch.from_numpy(lfilter([1], [1, -0.8], shocks, axis=0)).float()
    past, following = steps.unfold(0, 12, 1).mT.split([8, 4], 1)
    means = predicted(past, lag_weights(past, following))
    assert (means - past[:, -1:] * 0.8 ** torch.arange(1, 5)[:, None]).std() < 0.1
    responses = (0.8 ** (torch.arange(4)[:, None] - torch.arange(4))).tril()
    expected = torch.kron(responses @ responses.T, torch.tensor([[1, 0.6], [0.6, 1]]))
    assert_same(precision_of(following - means).inverse(), expected, atol=0.15)


def test_crps_is_the_integral_that_defines_it():
    samples = np.random.default_rng(0).normal(size=7)
    grid = np.linspace(-6, 6, 120_001)
    squares = ((samples[:, None] <= grid).mean(0) - (grid >= 0.3)) ** 2
    assert crps(samples, np.float64(0.3)) == pytest.approx(np.trapezoid(squares, grid), abs=1e-3)


@quick
@given(st.integers(0, 999), st.sampled_from([0.01, 0.25, 1, 10]), st.sampled_from([30, 3000]), st.booleans())
def test_a_sensor_keeps_its_resolution_its_sign_and_its_own_values(seed, step, count, is_positive):
    rng = np.random.default_rng(seed)
    units = np.rint(rng.normal(20, 30, count))
    values = np.round((np.maximum(0, units) if is_positive else units) * step, 2)
    sensor = Sensor.of("x", values)
    assert sensor.decoded(sensor.encoded(values)).tolist() == values.tolist()
    drawn = sensor.decoded(rng.normal(20, 90, (500, 1)) * step)
    assert np.allclose(drawn / step, np.rint(drawn / step), atol=1e-6)
    assert (drawn.min() >= 0) == is_positive
    assert drawn.max() > values.max()


def test_the_linear_forecast_is_as_smooth_as_the_data():
    """A penalty for each step ahead would make neighbouring steps jump apart."""
    smooth = lfilter([1], np.poly([0.9, 0.9]), np.random.default_rng(0).normal(size=(1500, 3)), axis=0)
    past, following = torch.from_numpy(smooth).float().unfold(0, 96, 1).mT.split([72, 24], 1)
    bends = predicted(past, lag_weights(past, following)).diff(n=2, dim=1).std(0)
    assert bends.max() < 0.3 * following.diff(n=2, dim=1).std()


def test_a_sensor_does_not_favour_its_odd_values():
    values = np.append(np.repeat(np.arange(10) / 2, 200), [0.1, 1.3, 1.3, 2.9])
    drawn = Sensor.of("wind", values).decoded(np.linspace(0, 4.5, 200)[:, None])
    assert (drawn % 0.5 == 0).all()


def test_a_percentage_stays_under_100():
    values = np.random.default_rng(0).integers(60, 101, 1000).astype(float)
    assert Sensor.of("humidity", values).decoded(np.array([[104.2]])).tolist() == [100]
