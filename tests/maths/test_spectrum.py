import numpy as np
import pytest
import scipy.fft
import torch

from driftguide import InputError, Level, Model
from driftguide.diffusion.noise import Noise
from driftguide.diffusion.prediction import Prediction
from driftguide.diffusion.schedule import Schedule
from driftguide.diffusion.spectrum import GaussianImages, Spectrum
from driftguide.guidance.autoguidance import Autoguidance
from tests.helpers import assert_same, bar_logits, planned

SHAPE, LEVEL = (3, 4, 5), Level.of(0.3)


@pytest.fixture(scope="module")
def known():
    """Images with a known covariance, and the model that is fitted to them."""
    rng = np.random.default_rng(0)
    variances = rng.uniform(0.1, 2, SHAPE)
    basis = scipy.fft.idctn(np.eye(60).reshape(60, *SHAPE), axes=(1, 2, 3), norm="ortho").reshape(60, 60)
    covariance = basis.T @ np.diag(variances.ravel()) @ basis
    images = torch.tensor(rng.multivariate_normal(np.full(60, 0.2), covariance, 40_000)).float()
    fitted = GaussianImages(Spectrum.fit(images.reshape(-1, *SHAPE)), SHAPE, torch.device("cpu"))
    return torch.tensor(covariance).float(), fitted


def test_the_denoiser_is_the_conditional_mean(known):
    (covariance, model), x = known, torch.linspace(-1, 1, 60)
    gain = 0.3**0.5 * covariance @ (0.3 * covariance + 0.7 * torch.eye(60)).inverse()
    expected = 0.2 + gain @ (x - 0.3**0.5 * 0.2)
    assert_same(model.denoiser(x.reshape(1, *SHAPE), LEVEL).x0.flatten(), expected, atol=0.02)


def test_draws_have_the_noised_covariance(known):
    covariance, model = known
    root = (model.draw(torch.eye(60).reshape(60, *SHAPE), LEVEL) - LEVEL.alpha * model.mean).flatten(1)
    assert_same(root.T @ root, 0.3 * covariance + 0.7 * torch.eye(60), atol=0.01)


def test_a_trained_model_can_sketch_and_polish(model):
    samples = model.sample("all", 60, steps=6, span=(5, 500), sketch_steps=4, polish_steps=1)
    assert (samples.manifest["network_calls"], len(samples.manifest["timesteps"])) == (6, 7)
    assert (bar_logits(samples.images).argmax(1) == torch.arange(60) % 2).float().mean() > 0.7
    with pytest.raises(InputError, match="no room"):
        model.sample(n=1, sketch_steps=2)
    without = Model(model.stored.described(spectrum=None), None, model.device, model.names)
    with pytest.raises(InputError, match="has none"):
        without.sample(n=1, span=(0, 500), sketch_steps=2, autoguidance=0)


def test_the_sketch_is_guided(model):
    settings = {"steps": 2, "span": (5, 500), "sketch_steps": 4, "scale": 3, "cap": 0, "clip": False}
    plan = planned(model, "all", 2, {"seed": 0, **settings}).job.plan
    level, gaussian = (
        plan.stages[0].levels[0],
        GaussianImages(model.spec.spectrum, model.image.shape, model.device),
    )
    x = gaussian.draw(Noise(0, range(2), model.image.shape).start(), level).requires_grad_()
    (gradient,) = torch.autograd.grad(model.classifier(x, level).log_softmax(1).trace(), x)
    push = 3 * level.sigma**2 / level.alpha * gradient
    assert push.abs().max() > 0.1
    assert_same(next(plan.walk(range(2))).step.x0, gaussian.denoiser(x, level).x0 + push, atol=1e-3)


def test_a_quality_without_measurements_scales_the_steps(model):
    steps = [model.resolve_settings(quality=name).steps for name in ("fast", "balanced", "best")]
    assert steps == [6, 12, 24]


def test_a_classes_gaussian_has_its_closed_form():
    rng = torch.Generator().manual_seed(0)
    mixing = torch.randn(60, 60, generator=rng) / 8
    examples = (0.3 + torch.randn(50_000, 60, generator=rng) @ mixing).reshape(-1, *SHAPE)
    overall = GaussianImages(Spectrum.fit(examples / 2), SHAPE, torch.device("cpu"))
    own = overall.with_coarse_moments(*(moment[None] for moment in overall.coarse_moments(examples)))
    covariance = mixing.T @ mixing
    x = torch.randn(1, 60, generator=rng)
    gain = LEVEL.alpha * covariance @ torch.linalg.inv(0.3 * covariance + 0.7 * torch.eye(60))
    expected = 0.3 + (x - LEVEL.alpha * 0.3) @ gain.T
    assert_same(own.denoiser(x.reshape(1, *SHAPE), LEVEL).x0.flatten(1), expected, atol=0.05)


@pytest.mark.parametrize("timestep", [50, 500])
def test_autoguidance_stresses_only_what_the_gaussian_lacks(timestep):
    torch.manual_seed(0)
    level, x = Schedule.linear().level(timestep), torch.randn(2, 1, 4, 4)
    weak = GaussianImages(Spectrum.fit(torch.randn(50, 1, 4, 4)), (1, 4, 4), torch.device("cpu")).denoiser
    stressed = Autoguidance(weak, 2.0)
    assert_same(stressed(weak)(x, level).x0, weak(x, level).x0)
    brighter = stressed(lambda x, level: Prediction(weak(x, level).x0 + 0.1))(x, level).x0
    assert_same(brighter, weak(x, level).x0 + 0.1 * (1 + 2 * (1 - float(level.alpha_bar))), atol=1e-6)
