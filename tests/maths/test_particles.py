import pytest
import torch

from driftguide import (
    GaussianMixture,
    Guidance,
    InputError,
    Schedule,
    class_guide,
    ddpm,
    guided,
    make_grid,
    smc,
)
from driftguide.diffusion.schedule import CLEAN
from tests.helpers import last

MIXTURE = GaussianMixture(
    [[-1.5, 0], [1.5, 0], [0, 1.5], [0, -1.5]], 0.25, weights=[0.35, 0.15, 0.3, 0.2], labels=[0, 0, 1, 1]
)
TRUTH = torch.tensor([0.7, 0.3, 0, 0])
LEVELS = make_grid(Schedule.cosine(), 100)


def misleading(x, level):
    """Right on clean points. Under noise it is half as sure as it should be, and it leans to the right."""
    clean = level.alpha_bar == 1
    return (
        class_guide(MIXTURE.classifier, 0)(x, level) * (1 if clean else 0.5)
        + 1.5 * level.sigma * x[:, 0].tanh()
    )


def run(sampler, guide, rows, **options):
    rng = torch.Generator().manual_seed(0)
    start, denoiser = torch.randn(rows, 2, generator=rng), guided(MIXTURE.denoiser, Guidance(guide))
    return list(sampler(denoiser, start, LEVELS, lambda _: torch.randn(rows, 2, generator=rng), **options))


def total_variation(points):
    shares = MIXTURE.responsibilities(points).argmax(1).bincount(minlength=4) / len(points)
    return float((shares - TRUTH).abs().sum() / 2)


def test_particles_remove_the_error_of_a_wrong_guide():
    plain = total_variation(run(ddpm, misleading, 8192)[-1].x)
    few, many = (total_variation(run(smc, misleading, 8192, particles=count)[-1].x) for count in (2, 256))
    assert many < 0.03 < few < plain
    assert plain > 0.2


def test_the_first_particle_is_a_fair_draw():
    x = run(smc, misleading, 8 * 1500, particles=8)[-1].x
    assert total_variation(x[::8]) == pytest.approx(total_variation(x), abs=0.03)


def test_a_gaussian_tilt_has_its_closed_form():
    # N(0, 1) times N(x; 2, 1) is N(1, ½), whatever the guide says on the way.
    data, rng = GaussianMixture([[0.0]], 1.0), torch.Generator().manual_seed(0)
    denoiser = guided(data.denoiser, Guidance(lambda x, level: -level.alpha_bar * (x[:, 0] - 2).square() / 2))
    noise = torch.randn(202, 8000, 1, generator=rng)
    x = last(smc(denoiser, noise[-1], LEVELS, noise.__getitem__, particles=500, variance="large"))
    assert (float(x.mean()), float(x.var())) == pytest.approx((1, 0.5), abs=0.04)


def test_the_effective_size_counts_the_particles_that_matter():
    flat = run(smc, lambda x, _: 0 * x[:, 0], 16, particles=8)
    assert all(step.effective_size.tolist() == pytest.approx([8, 8]) for step in flat)
    sharp = run(smc, lambda x, level: 1e4 * x[:, 0] * (level.index == CLEAN.index), 16, particles=8)
    assert sharp[-1].effective_size.tolist() == pytest.approx([1, 1], abs=0.01)
    with pytest.raises(InputError, match="populations of 5"):
        run(smc, misleading, 16, particles=5)
