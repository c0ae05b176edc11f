"""One pixel, and one step from alpha-bar 0.5 to 0.8, worked out on paper."""

import math

import pytest
import torch

from driftguide import (
    Guidance,
    Level,
    Prediction,
    Schedule,
    class_guide,
    ddim,
    ddpm,
    guided,
    network_denoiser,
)
from driftguide.diffusion.bound import decoder_bits, gaussian_kl, prior_bits
from driftguide.diffusion.prediction import x0_from
from driftguide.diffusion.process import Gaussian, Transition, posterior, reverse_kernel

LEVELS = [Level.of(0.5, 1), Level.of(0.8, 0)]
STEP = Transition(*LEVELS)


def pixel(value):
    return torch.tensor([[value]], dtype=torch.float64)


def close(value):
    return pytest.approx(value, abs=1e-6)


def one_step(sampler, denoiser, x, **options):
    return next(sampler(denoiser, pixel(x), LEVELS, lambda _: pixel(0.0), **options)).x.item()


def constant_noise(epsilon):
    return network_denoiser(lambda x, *_: torch.full_like(x, epsilon), "epsilon")


def test_variances_and_posterior_mean():
    assert STEP.beta.item() == close(0.375)
    assert STEP.posterior_variance.item() == close(0.15)
    assert posterior(pixel(1), pixel(0), STEP).mean.item() == close(0.670820)
    assert posterior(pixel(0), pixel(1), STEP).mean.item() == close(0.316228)


@pytest.mark.parametrize(
    ("variance", "expected"),
    [("small", 0.15), ("large", 0.375), (pixel(0), 0.15), (pixel(1), 0.375), (pixel(0.5), 0.237171)],
)
def test_a_learned_variance_mixes_logarithms(variance, expected):
    assert reverse_kernel(pixel(0), pixel(0), STEP, variance).log_variance.exp().item() == close(expected)


def test_noise_is_derived_again_after_clipping():
    clipped = guided(constant_noise(-1), clip=True)
    assert one_step(ddim, clipped, 1) == close(1.079669)
    assert one_step(ddpm, clipped, 1) == close(0.987048)


def test_both_forms_of_guidance():
    guide = class_guide(lambda x, _: torch.cat([x, torch.zeros_like(x)], 1), 0)
    steered = guided(constant_noise(0), Guidance(guide, scale=1))
    assert one_step(ddim, steered, 0) == close(0.158114)
    assert one_step(ddpm, steered, 0, form="mean-shift") == close(0.075)


def test_the_mean_shift_uses_the_learned_variance():
    def denoiser(x, level):
        return Prediction(pixel(0), variance=pixel(0.5), gradient=pixel(1))

    assert one_step(ddpm, denoiser, 0) == close(0.237171)


def test_prior_term():
    assert prior_bits(pixel(1), Level.of(0.5)).item() == close(0.5)


@pytest.mark.parametrize(("value", "bits"), [(100, 0.550699), (1, 0.550699), (0, 0.249231), (255, 0.249231)])
def test_decoder_term(value, bits):
    x0 = pixel(value / 127.5 - 1)
    assert decoder_bits(x0, Gaussian(x0, pixel(2 * math.log(1 / 255)))).item() == close(bits)


def test_the_decoder_is_a_distribution_over_all_values():
    values = torch.linspace(-1, 1, 256, dtype=torch.float64)[:, None]
    assert (2 ** -decoder_bits(values, Gaussian(pixel(0.9), pixel(-3)))).sum().item() == close(1)


def test_gaussian_kl_agrees_with_torch():
    normal = torch.distributions.Normal
    expected = torch.distributions.kl_divergence(normal(pixel(1), pixel(2)), normal(pixel(-1), pixel(0.5)))
    found = gaussian_kl(Gaussian(pixel(1), pixel(4).log()), Gaussian(pixel(-1), pixel(0.25).log()))
    assert found.item() == close(expected.item())


def test_the_linear_schedule_and_its_first_variance():
    schedule = Schedule.linear()
    assert schedule.alpha_bars[-1].item() == pytest.approx(4.0358e-5, rel=1e-4)
    first = Transition.at(schedule, 0)
    assert first.small_variance.item() == first.large_variance.item() == pytest.approx(5.4532e-5, rel=1e-4)


@pytest.mark.parametrize(("schedule", "gain"), [(Schedule.linear(), 157), (Schedule.cosine(), 20_000)])
def test_how_much_the_last_level_magnifies_an_error_in_the_noise(schedule, gain):
    assert x0_from(pixel(-1), "epsilon", pixel(0), schedule.level(999)).item() == pytest.approx(
        gain, rel=0.02
    )
