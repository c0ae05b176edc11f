from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from driftguide import ClassifierFree, Guidance, InputError, Prediction, Schedule, class_guide, guided
from tests.helpers import assert_same

SCHEDULE = Schedule.linear()


def constant(value):
    return lambda x, level: Prediction(torch.full_like(x, value))


def linear_guide(direction):
    return lambda x, level: (x * direction).sum(1)


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("frozen", [False, True])
def test_the_gradient_is_right_in_every_mode_and_leaves_weights_alone(mode, frozen):
    layer = torch.nn.Linear(3, 2).requires_grad_(not frozen)
    layer.bias.grad = torch.ones(2)
    with mode():
        x = torch.randn(4, 3)
        guide = class_guide(lambda x, level: layer(x), [0, 1, 1, 0])
        found = guided(constant(0), Guidance(guide, scale=2))(x, SCHEDULE.level(5)).gradient
    with torch.no_grad():
        assert_same(found, 2 * (torch.eye(2)[[0, 1, 1, 0]] - layer(x).softmax(1)) @ layer.weight, atol=1e-6)
    assert layer.weight.grad is None
    assert layer.bias.grad.tolist() == [1, 1]


@given(st.integers(0, 999), st.floats(0.01, 2), st.floats(0.1, 100))
def test_the_cap_shortens_each_sample_on_its_own(index, cap, scale):
    level, x = SCHEDULE.level(index), torch.zeros(3, 2, dtype=torch.float64)
    guide = linear_guide(torch.tensor([[0, 0], [3e-3, 4e-3], [30, -40]], dtype=torch.float64))
    free, capped = (
        guided(constant(0), Guidance(guide, scale, c))(x, level).guided_x0(level) for c in (0, cap)
    )
    for before, after in zip(free, capped, strict=True):
        size, limit = before.square().mean().sqrt(), cap * level.sigma
        assert_same(after, before if size <= limit else before * limit / size, atol=1e-9)


def test_guidance_acts_only_inside_its_interval():
    guidance = Guidance(linear_guide(1), interval=(100, 200))
    active = [
        guided(lambda x, _: Prediction(x), guidance)(torch.ones(1, 1), SCHEDULE.level(t)).gradient is not None
        for t in (99, 100, 200, 201)
    ]
    assert active == [False, True, True, False]


@pytest.mark.parametrize(("scale", "expected"), [(0, 0.1), (1, 0.4), (2, 0.7), (5, 1.0)])
def test_the_classifier_free_mix_comes_before_the_clip_and_the_gradient_after(scale, expected):
    steered = guided(
        constant(0.1),
        Guidance(linear_guide(1), 9),
        classifier_free=ClassifierFree(constant(0.4), scale),
        clip=True,
    )
    prediction = steered(torch.zeros(1, 1), SCHEDULE.level(500))
    assert prediction.x0.item() == pytest.approx(expected)
    assert prediction.guided_x0(SCHEDULE.level(500)).item() > 20


@pytest.mark.parametrize("guide", [lambda x, _: x.mean(), lambda x, _: x.sum(1).detach()])
def test_a_guide_that_cannot_steer_each_sample_is_refused(guide):
    with pytest.raises(InputError, match="one differentiable score per sample"):
        guided(lambda x, _: Prediction(x), Guidance(guide))(torch.ones(2, 2), SCHEDULE.level(1))
