import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from driftguide import InputError, Noise, Schedule, make_grid, network_denoiser
from driftguide.diffusion.noise import Stream
from driftguide.diffusion.prediction import noise_from, training_target, x0_from
from driftguide.diffusion.process import Transition, diffuse, forward_step, posterior
from tests.helpers import assert_same

SCHEDULES = st.sampled_from([Schedule.linear(), Schedule.cosine()])
SHAPES = st.lists(st.integers(1, 3), max_size=4)


def draws(count, shape, seed=0):
    return torch.randn(count, *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def test_many_small_steps_equal_the_closed_form():
    schedule, x = Schedule.cosine(50), torch.full((100_000,), 2.0, dtype=torch.float64)
    for index in range(30):
        x = forward_step(x, Transition.at(schedule, index), draws(1, x.shape, index)[0])
    level = schedule.level(29)
    assert x.mean().item() == pytest.approx(2 * level.alpha.item(), abs=0.01)
    assert x.std().item() == pytest.approx(level.sigma.item(), abs=0.01)


@given(SCHEDULES, st.integers(1, 998), st.floats(-1, 1), st.floats(-3, 3))
def test_the_posterior_is_the_product_of_two_gaussians(schedule, index, x0, x):
    beta, before = schedule.betas[index].item(), schedule.alpha_bars[index - 1].item()
    precision = (1 - beta) / beta + 1 / (1 - before)
    mean = ((1 - beta) ** 0.5 * x / beta + before**0.5 * x0 / (1 - before)) / precision
    found = posterior(*torch.tensor([[x0], [x]], dtype=torch.float64), Transition.at(schedule, index))
    assert found.mean.item() == pytest.approx(mean, abs=1e-8)
    assert found.log_variance.exp().item() == pytest.approx(1 / precision)


@given(
    SCHEDULES,
    st.lists(st.integers(0, 999), min_size=1, max_size=4),
    SHAPES,
    st.sampled_from(["epsilon", "x0", "v"]),
)
def test_every_target_gives_back_the_data_and_the_noise(schedule, indices, shape, target):
    x0, noise = draws(2, (len(indices), *shape))
    level = schedule.level(torch.tensor(indices))
    x = diffuse(x0, level, noise)
    assert_same(x0_from(training_target(target, x0, noise, level), target, x, level), x0, atol=1e-8)
    assert_same(noise_from(x0, x, level), noise, atol=1e-8)


def test_a_half_precision_network_gets_whole_timesteps_and_gives_float32():
    seen = []

    def network(x, timesteps, labels):
        seen.append(timesteps)
        return x.bfloat16()

    assert (
        network_denoiser(network, "epsilon")(torch.ones(1, 2), Schedule.cosine().level(999)).x0.dtype
        == torch.float32
    )
    assert seen[0].tolist() == [999]


@pytest.mark.parametrize("schedule", [Schedule.cosine(10), Schedule.cosine(50), Schedule.linear(50)])
def test_short_schedules_end_near_pure_noise(schedule):
    assert 0 < schedule.alpha_bars[-1] < 1e-4
    assert (schedule.alpha_bars.diff() < 0).all()


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Schedule.linear(10), "more than 20 timesteps"),
        (lambda: Schedule(torch.linspace(1e-4, 0.02, 50)), "near pure noise"),
        (lambda: Schedule([0.5, 1.0]), "between 0 and 1"),
        (lambda: Schedule([0.5, float("nan")]), "between 0 and 1"),
        (lambda: Schedule.cosine(10**9), "100,000"),
    ],
)
def test_impossible_schedules_are_refused(build, cause):
    with pytest.raises(InputError, match=cause):
        build()


@given(
    SCHEDULES,
    st.integers(1, 1000),
    st.sampled_from(["uniform", "quadratic", "log-snr"]),
    st.sampled_from([None, (3, 800), (500, 510)]),
)
def test_a_grid_has_exactly_the_steps_asked_for(schedule, steps, spacing, span):
    *indices, clean = (int(level.index) for level in make_grid(schedule, steps, spacing, span))
    assert len(indices) == steps
    assert indices == sorted(set(indices), reverse=True)
    assert clean == -1 < indices[-1] <= indices[0] <= 999
    assert span or indices[0] == 999


def test_each_grid_is_even_in_its_own_measure():
    schedule = Schedule.linear()
    assert [int(level.index) for level in make_grid(schedule, 4)] == [999, 666, 333, 0, -1]
    assert [int(level.index) for level in make_grid(schedule, 4, "quadratic")] == [999, 444, 111, 0, -1]
    gaps = torch.stack([level.log_snr for level in make_grid(schedule, 6, "log-snr", (20, 999))[:-1]]).diff()
    assert gaps.max() - gaps.min() < 0.05


@given(st.integers(0, 2**64 - 1), st.integers(0, 10**9), st.integers(0, 1000))
def test_noise_depends_on_its_own_key_alone(seed, index, step):
    alone = Noise(seed, [index], (5,))(step)[0]
    assert_same(Noise(seed, [index + 1, index], (5,))(step)[1], alone)
    others = [
        Noise(seed ^ 2**40, [index], (5,))(step),
        Noise(seed, [index + 1], (5,))(step),
        Noise(seed, [index], (5,))(step + 1),
        Noise(seed, [index], (5,), Stream.TRAINING_NOISE)(step),
    ]
    assert not any(torch.equal(other[0], alone) for other in others)
