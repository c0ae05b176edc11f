"""Flow matching and EDM, against exact networks of a Gaussian mixture and against diffusers."""

import diffusers
import pytest
from torch import nn

import driftguide as dg
from tests.helpers import assert_same, planned
from tests.maths.test_mixture import MIXTURE, largest_cdf_gap

ONE = (1,)


def posterior_mean(z, signal, noise):
    """E[x | z] for z = signal·x + noise·ε, written out apart from the library."""
    means, variances = MIXTURE.means[:, 0], MIXTURE.stds.square()
    spread = signal**2 * variances + noise**2
    offsets = z.double() - signal * means
    shares = (MIXTURE.weights.log() - (offsets**2 / spread + spread.log()) / 2).softmax(1)
    return (shares * (means + signal * variances / spread * offsets)).sum(1, keepdim=True)


class Velocity(nn.Module):
    def forward(self, z, times):
        time = times[:, None].double() / 1000
        return ((z - posterior_mean(z, 1 - time, time)) / time).float()


class Preconditioned(nn.Module):
    """F of Karras et al. 2022, table 1, with a σ_data of 0.5."""

    def forward(self, scaled, times):
        noise = (4 * times[:, None].double()).exp()
        power = noise**2 + 0.25
        z = scaled * power.sqrt()
        return ((posterior_mean(z, 1.0, noise) - z * 0.25 / power) * power.sqrt() / (0.5 * noise)).float()


def wrapped(kind):
    if kind == "flow":
        return dg.wrap(
            Velocity(), dg.Schedule.flow(1.5, 1000), prediction="velocity", shape=ONE, device="cpu"
        )
    return dg.wrap(Preconditioned(), dg.Schedule.edm(), prediction="edm", shape=ONE, device="cpu")


def test_a_flow_ends_in_pure_noise():
    assert dg.Schedule.flow(3).level(999).alpha == 0


@pytest.mark.parametrize("kind", ["flow", "edm"])
@pytest.mark.parametrize("sampler", ["ddpm", "ddim", "dpmpp", "dpmpp-sde", "smc"])
def test_guidance_at_scale_one_gives_the_true_conditional(kind, sampler):
    guide = dg.Guidance(dg.class_guide(MIXTURE.classifier, 0), scale=1)
    asked = {"sampler": sampler, "steps": 120, "seed": 0, "batch_size": 1500, "cap": 0}
    asked |= {"particles": 2, "steps": 60} if sampler == "smc" else {}
    count = 500 if sampler == "smc" else 1500
    samples = wrapped(kind).sample(n=count, guide=guide.guide, scale=1, **asked).images.double()
    assert largest_cdf_gap(samples, MIXTURE.conditional(0)) < 2 / count**0.5 + 0.01
    assert largest_cdf_gap(samples, MIXTURE) > 0.2


@pytest.mark.parametrize(
    ("network", "scheduler"),
    [
        (Velocity(), diffusers.FlowMatchEulerDiscreteScheduler(shift=3)),
        (Preconditioned(), diffusers.EDMEulerScheduler()),
    ],
)
def test_ddim_equals_the_euler_steps_of_diffusers(network, scheduler):
    model = dg.wrap(network, scheduler, shape=ONE, device="cpu")
    scheduler.set_timesteps(8)
    is_flow = isinstance(network, Velocity)
    asked = {
        "sampler": "ddim",
        "seed": 0,
        "times": (scheduler.timesteps if is_flow else scheduler.sigmas[:-1]).tolist(),
    }
    z = planned(model, None, 50, asked).job.plan.noise(range(50)).start() * (
        1 if is_flow else scheduler.init_noise_sigma
    )
    for time in scheduler.timesteps:
        seen = z if is_flow else scheduler.scale_model_input(z, time)
        z = scheduler.step(network(seen, time.expand(50)), time, z).prev_sample
    assert_same(model.sample(n=50, **asked).images, z, atol=1e-4)


def test_a_flow_cannot_predict_the_noise():
    with pytest.raises(dg.InputError, match="prediction"):
        dg.wrap(Velocity(), dg.Schedule.flow(), prediction="epsilon", shape=ONE).sample(n=1)
