import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import driftguide as dg
from driftguide.diffusion.schedule import CLEAN
from tests.helpers import assert_same, last

SCHEDULE = dg.Schedule.linear()
THREE = dg.GaussianMixture([[-1.0, 0], [1, 0], [0, 1.5]], 0.2, weights=[0.2, 0.3, 0.5])


def gradient(data, guide, x, level):
    return dg.guided(data.denoiser, dg.Guidance(guide))(x, level).gradient


@given(st.integers(0, 999), st.floats(0.2, 2))
def test_a_clean_guide_has_the_closed_form_gradient(timestep, spread):
    data, level, x = dg.GaussianMixture([[0.0]], spread), SCHEDULE.level(timestep), torch.ones(1, 1).double()
    gain = float(level.alpha * spread**2 / (level.alpha_bar * spread**2 + 1 - level.alpha_bar))
    for through, jacobian in ((True, gain), (False, float(level.alpha))):
        with torch.inference_mode():
            found = gradient(data, dg.CleanGuide(lambda x0: x0[:, 0] ** 2, through), x, level)
        assert float(found) == pytest.approx(2 * gain * jacobian)


def test_the_denoiser_runs_once_however_many_guides_there_are():
    calls, guide = [], dg.CleanGuide(lambda x0: x0[:, 0])
    denoiser = dg.guided(lambda x, at: calls.append(at) or THREE.denoiser(x, at), dg.Guidance([guide, guide]))
    assert not denoiser(torch.ones(2, 2), SCHEDULE.level(300)).x0.requires_grad
    assert len(calls) == 1


@given(st.floats(-3, 3), st.floats(-3, 3))
def test_weighted_guides_add_up(first, second):
    x, level = torch.tensor([[0.3, 0.2]]).double(), SCHEDULE.level(250)
    guides = [dg.class_guide(THREE.classifier, 0), dg.CleanGuide(lambda x0: x0[:, 1])]
    parts = [gradient(THREE, guide, x, level) for guide in guides]
    together = gradient(THREE, list(zip(guides, (first, second), strict=True)), x, level)
    assert_same(together, first * parts[0] + second * parts[1], atol=1e-9)


def test_blending_and_avoiding_by_hand():
    logits = torch.tensor([[0.2, 0.3, 0.5]]).log()
    guide = dg.class_guide(lambda *_: logits, blend={0: 0.25, 1: 0.75}, avoid=[2])
    assert float(guide(None, CLEAN)) == pytest.approx(math.log(0.2**0.25 * 0.3**0.75 * 0.5))


def test_avoiding_a_class_leaves_the_others_in_proportion():
    denoiser = dg.guided(THREE.denoiser, dg.Guidance(dg.class_guide(THREE.classifier, avoid=[2])))
    noise = dg.Noise(0, range(2000), [2])
    x = last(dg.dpmpp(denoiser, noise.start(), dg.make_grid(SCHEDULE, 40), noise))
    assert THREE.responsibilities(x).mean(0).tolist() == pytest.approx([0.4, 0.6, 0], abs=0.03)


def test_inversion_is_second_order():
    x0 = THREE.sample(50)[0]

    def error(steps):
        levels = dg.make_grid(SCHEDULE, steps, "quadratic", (0, 500))
        start = last(dg.invert(THREE.denoiser, x0, levels))
        return float(
            (last(dg.dpmpp(THREE.denoiser, start, levels[:-1], None)) - levels[-2].alpha * x0).abs().mean()
        )

    assert error(40) < min(error(20) / 3, 0.003)
