"""Whole trajectories beside diffusers' schedulers, on the same levels and the same noise."""

from functools import partial

import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler

from driftguide import Schedule, ddim, ddpm, dpmpp, guided, network_denoiser
from tests.helpers import assert_same

SCHEDULE = Schedule.linear()
TARGETS = {"epsilon": "epsilon", "x0": "sample", "v": "v_prediction"}


def network(x, timesteps, labels=None):
    return 0.8 * x + 0.3 * torch.sin(2 * x + timesteps.reshape(-1, 1, 1, 1) / 300)


def learned(x, timesteps, labels=None):
    return torch.cat([network(x, timesteps), torch.cos(x)], 1)


def compare(scheduler, steps, sampler, denoiser, network=network, **step_options):
    scheduler.set_timesteps(steps)
    levels = [SCHEDULE.level(index) for index in [*scheduler.timesteps.tolist(), -1]]
    theirs = start = torch.randn(2, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    our_rng, their_rng = (torch.Generator().manual_seed(1) for _ in range(2))
    ours = sampler(denoiser, start, levels, lambda _: torch.randn(start.shape, generator=our_rng))
    for timestep, step in zip(scheduler.timesteps, ours, strict=True):
        output = network(theirs, timestep)
        theirs = scheduler.step(output, timestep, theirs, generator=their_rng, **step_options).prev_sample
        assert_same(step.x, theirs, atol=1e-4 * max(1, theirs.abs().max().item()))


@pytest.mark.parametrize("steps", [20, 1000])
@pytest.mark.parametrize("variance", ["small", "large"])
def test_ancestral(steps, variance):
    scheduler = DDPMScheduler(variance_type=f"fixed_{variance}")
    compare(
        scheduler,
        steps,
        partial(ddpm, variance=variance),
        guided(network_denoiser(network, "epsilon"), clip=True),
    )


def test_ancestral_with_a_learned_variance():
    denoiser = guided(network_denoiser(learned, "epsilon"), clip=True)
    compare(DDPMScheduler(variance_type="learned_range"), 20, ddpm, denoiser, learned)


@pytest.mark.parametrize("eta", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("target", TARGETS)
def test_ddim(eta, target):
    denoiser = guided(network_denoiser(network, target), clip=True)
    scheduler = DDIMScheduler(prediction_type=TARGETS[target])
    compare(scheduler, 20, partial(ddim, eta=eta), denoiser, eta=eta, use_clipped_model_output=True)


@pytest.mark.parametrize("stochastic", [False, True])
def test_dpm_solver(stochastic):
    algorithm = "sde-dpmsolver++" if stochastic else "dpmsolver++"
    scheduler = DPMSolverMultistepScheduler(algorithm_type=algorithm, prediction_type="v_prediction")
    compare(scheduler, 20, partial(dpmpp, stochastic=stochastic), network_denoiser(network, "v"))
