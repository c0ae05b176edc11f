"""Samplers and guidance against a mixture whose every answer is known."""

from functools import partial

import pytest
import torch

from driftguide import (
    GaussianMixture,
    Guidance,
    Level,
    Schedule,
    class_guide,
    ddim,
    ddpm,
    dpmpp,
    guided,
    make_grid,
)
from driftguide.diffusion.prediction import score_from
from tests.helpers import assert_same, last

SCHEDULE = Schedule.linear()
MIXTURE = GaussianMixture([[-1.0], [0.2], [1.0]], [0.2, 0.3, 0.15], weights=[1, 3, 2], labels=[0, 1, 0])
SAMPLERS = {
    "mean shift": partial(ddpm, form="mean-shift"),
    "mean shift, large variance": partial(ddpm, form="mean-shift", variance="large"),
    "ancestral score": partial(ddpm, form="score"),
    "ddim": ddim,
    "ddim, eta 0.5": partial(ddim, eta=0.5),
    "dpmpp": dpmpp,
    "dpmpp-sde": partial(dpmpp, stochastic=True),
}


def run(sampler, denoiser, levels, count):
    rng = torch.Generator().manual_seed(0)

    def noise(_):
        return torch.randn(count, 1, dtype=torch.float64, generator=rng)

    return last(sampler(denoiser, noise(0), levels, noise))


def largest_cdf_gap(x, mixture):
    """The Kolmogorov–Smirnov statistic."""
    cdf = (
        torch.distributions.Normal(mixture.means[:, 0], mixture.stds).cdf(x.sort(0).values) * mixture.weights
    ).sum(1)
    return (cdf - torch.linspace(0, 1, len(x))).abs().max().item()


@pytest.mark.parametrize("name", SAMPLERS)
def test_scale_one_converges_to_the_true_conditional(name):
    steered = guided(MIXTURE.denoiser, Guidance(class_guide(MIXTURE.classifier, 0), scale=1))
    steps = 1000 if "mean shift" in name else 250
    gaps = [
        largest_cdf_gap(
            run(SAMPLERS[name], steered, make_grid(SCHEDULE, n, "quadratic"), 6000), MIXTURE.conditional(0)
        )
        for n in (4, steps)
    ]
    # Exact draws exceed 0.025 one time in a thousand.
    assert gaps[1] < 0.025 < gaps[0]


def test_the_same_check_fails_without_guidance():
    x = run(ddim, MIXTURE.denoiser, make_grid(SCHEDULE, 250, "quadratic"), 6000)
    assert largest_cdf_gap(x, MIXTURE) < 0.025
    assert largest_cdf_gap(x, MIXTURE.conditional(0)) > 0.2


def even_levels(steps):
    return [
        Level.of(value) for value in torch.linspace(-6, 4, steps + 1, dtype=torch.float64).sigmoid().tolist()
    ]


def marginal_std(level):
    return (level.alpha_bar * 0.25 + 1 - level.alpha_bar).sqrt()


@pytest.mark.parametrize(
    ("name", "order"), [("ddim", 1), ("ancestral score", 1), ("dpmpp", 2), ("dpmpp-sde", 2)]
)
def test_solvers_show_their_order(name, order):
    """On N(0, 0.5²) a sampler is linear, so a unit input for each source of noise gives its variance."""

    def error(steps):
        levels, units = even_levels(steps), torch.eye(steps + 1, dtype=torch.float64)[..., None]
        denoiser = GaussianMixture([[0.0]], 0.5).denoiser
        x = last(
            SAMPLERS[name](denoiser, units[0] * marginal_std(levels[0]), levels, lambda step: units[step + 1])
        )
        return (x.norm() - marginal_std(levels[-1])).abs()

    assert torch.log2(error(160) / error(320)).item() == pytest.approx(order, abs=0.2)


@pytest.mark.parametrize("shape", [(2,), (1, 2, 3)])
def test_the_ideal_denoiser_is_the_gradient_of_the_density(shape):
    rng = torch.Generator().manual_seed(0)
    mixture = GaussianMixture(torch.randn(3, *shape, generator=rng), [0.3, 0.5, 1.0], [1, 2, 3])
    x = torch.randn(5, *shape, dtype=torch.float64, generator=rng, requires_grad=True)
    level = SCHEDULE.level(torch.tensor([0, 10, 200, 500, 999]))
    (gradient,) = torch.autograd.grad(mixture.log_density(x, level).sum(), x)
    assert_same(score_from(mixture.denoiser(x, level).x0, x, level), gradient, atol=1e-8)


def test_the_density_and_the_draws_agree_with_torch():
    parts = torch.distributions.Normal(MIXTURE.means[:, 0], MIXTURE.stds)
    truth = torch.distributions.MixtureSameFamily(torch.distributions.Categorical(MIXTURE.weights), parts)
    x, labels = MIXTURE.sample(6000)
    assert_same(MIXTURE.log_density(x), truth.log_prob(x[:, 0]), atol=1e-10)
    assert largest_cdf_gap(x[labels == 0], MIXTURE.conditional(0)) < 0.035


def test_guided_at_scale_one_is_the_conditional_denoiser():
    x, level = torch.linspace(-2, 2, 9, dtype=torch.float64)[:, None], SCHEDULE.level(300)
    steered = guided(MIXTURE.denoiser, Guidance(class_guide(MIXTURE.classifier, 0)))
    assert_same(steered(x, level).guided_x0(level), MIXTURE.conditional(0).denoiser(x, level).x0, atol=1e-10)
