import io
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

import driftguide
from driftguide.generation.damage import blurred, noise_deviation, resampled
from driftguide.generation.noise_profile import noise_profile
from driftguide.guidance.measurement import _remaining_variances, conditioned
from tests.helpers import assert_same, bar_logits, flat, save_image
from tests.models.test_devices import META, LikeAGpu


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def error(first, second):
    return float((first - second).square().mean().sqrt() / 2)


@pytest.fixture(scope="module")
def fashion():
    return driftguide.load("fashion", device="cpu")


@pytest.fixture(scope="module")
def clothes(fashion):
    return fashion.sample(["bag", "dress", "sneaker", "coat"], 4, quality="fast").images


def test_conditioning_is_the_gaussian_formula():
    level = driftguide.Level.of(0.6)
    matrix = normal(5, 24, seed=1)
    x0 = normal(2, 1, 4, 6)
    measured = normal(2, 5, seed=2)
    basis = torch.eye(24).view(24, 1, 4, 6)
    covariance = torch.fft.irfft2(torch.fft.rfft2(basis) * _remaining_variances(x0, level), (4, 6)).flatten(1)
    found = conditioned(x0, level, lambda x: x.flatten(1) @ matrix.T, measured, torch.tensor([0.1, 1.0]))
    for row, deviation in enumerate((0.1, 1.0)):
        gain = (
            covariance @ matrix.T @ (matrix @ covariance @ matrix.T + deviation**2 * torch.eye(5)).inverse()
        )
        prior = x0[row].flatten()
        assert_same(found[row].flatten(), prior + gain @ (measured[row] - matrix @ prior), atol=5e-3)


@given(st.integers(1, 20), st.integers(1, 20), st.floats(0.4, 5))
def test_the_blur_is_scipys(height, width, sigma):
    image = normal(1, 3, height, width)
    assert np.allclose(blurred(image, sigma), gaussian_filter(image, (0, 0, sigma, sigma)), atol=1e-3)


@pytest.mark.parametrize("factor", [2, 3, 4, 7])
def test_resampling_is_pillows_away_from_the_edges(factor):
    image = normal(1, 1, 9 * factor, 12 * factor)
    expected = np.array(Image.fromarray(image[0, 0].numpy()).resize((12, 9), Image.Resampling.BICUBIC))
    assert np.allclose(resampled(image, factor)[0, 0, 2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 64, 64), (3, 32, 32), (3, 300, 400)])
@pytest.mark.parametrize("deviation", [0.03, 0.2])
def test_the_level_of_noise_is_found(shape, deviation):
    image = blurred(normal(1, *shape), 3)[0] * 2
    assert noise_deviation(image + deviation * normal(*shape, seed=1)) == pytest.approx(deviation, rel=0.12)


def scene():
    """Gentle colours from dark to bright, with a few edges."""
    ramp = torch.linspace(-0.55, 0.55, 96)
    return ramp + blurred(normal(1, 3, 96, 96, seed=7), 8)[0] + 0.15 * (ramp[:, None] * 9).sin().sign()


def as_jpeg(image):
    file = io.BytesIO()
    driftguide.to_pil(image).save(file, "JPEG", quality=85, subsampling="4:2:0")
    return torch.tensor(np.array(Image.open(file))).permute(2, 0, 1) / 127.5 - 1


NOISES = {
    "jpeg": lambda x, n: as_jpeg(x + 0.15 * n),
    "correlated": lambda x, n: x + 0.25 * blurred(n[None], 0.8)[0],
    "alike in the channels": lambda x, n: x + 0.1 * n[:1] + 0.03 * n.flip(1),
    "mostly blue": lambda x, n: x + torch.tensor([0.04, 0.04, 0.15])[:, None, None] * n,
    "in the shadows": lambda x, n: x + 0.07 * (-x).exp() * n,
    "gray": lambda x, n: x[:1] + 0.15 * blurred(n[None, :1], 0.5)[0],
}


@pytest.mark.parametrize("kind", NOISES)
def test_any_noise_reaches_the_network_as_white_noise_of_its_timestep(kind):
    class Watching(torch.nn.Module):
        def forward(self, x, timesteps):
            alpha_bar = float(schedule.alpha_bars[int(timesteps[0])])
            seen.append((x[0] / alpha_bar**0.5, (1 / alpha_bar - 1) ** 0.5))
            return x

    seen = []
    schedule = driftguide.Schedule.linear()
    model = driftguide.wrap(Watching(), schedule, prediction="x0", shape=(3, 96, 96))
    noisy = NOISES[kind](scene(), normal(3, 96, 96))
    clean = scene()[: len(noisy)]
    (record,) = model.restore(noisy, denoise=True).manifest["restorations"]
    assert record["noise"] == pytest.approx(error(noisy, clean), rel=0.2)
    (state, level), (opposite, _) = seen[-2:]
    profile = noise_profile(noisy, noise_deviation(noisy))
    assert_same((state + opposite)[: len(noisy)] / 2, profile.stabilised(noisy), atol=1e-3)
    noise = (state - profile.stabilised(clean)) / level
    for half in noise.chunk(2, 2):
        assert_same(F.unfold(half[None], 2)[0].cov(), torch.eye(12), atol=0.3)


@pytest.mark.parametrize("deviation", [0, 0.05, 0.15])
def test_white_noise_and_texture_have_no_profile(deviation):
    strength = (25 * blurred(normal(1, 1, 96, 96, seed=3), 4)[0] - 1).exp().clamp(max=3)
    image = scene() + 0.05 * strength * normal(1, 96, 96, seed=4) + deviation * normal(3, 96, 96)
    assert noise_profile(image, noise_deviation(image)) is None


def test_a_plain_border_does_not_hide_the_noise():
    noisy = NOISES["jpeg"](scene(), normal(3, 96, 96))
    framed = F.pad(noisy, (0, 0, 24, 24), value=0.3)
    assert noise_profile(framed, 0).level == pytest.approx(noise_profile(noisy, 0).level, rel=0.2)


def test_correlated_and_uneven_noise_is_removed_beside_white_noise(fashion, clothes):
    clean = 0.6 * clothes.view(2, 2, 28, 28).permute(0, 2, 1, 3).reshape(1, 56, 56)
    noise = normal(1, 56, 56)
    noises = [0.4 * blurred(noise[None], 0.8)[0], 0.1 * noise, 0.1 * (-clean).exp() * noise]
    noisy = clean + torch.stack(noises)
    restored = fashion.restore(noisy, denoise=True).images
    for before, after in zip(noisy, restored, strict=True):
        assert error(after, clean) < 0.85 * error(before, clean)
    gentle = fashion.restore(noisy[0], denoise=True, noise=0.01).images
    assert error(gentle, noisy[0]) < 0.3 * error(restored[0], noisy[0])


def test_denoising_gives_the_mean_or_several_answers(fashion, clothes):
    noisy = clothes + 0.2 * normal(*clothes.shape)
    mean = fashion.restore(noisy, denoise=True)
    assert error(mean.images, clothes) < 0.05
    assert mean.manifest["network_calls"] == 1
    assert [row["noise"] for row in mean.manifest["restorations"]] == pytest.approx([0.1] * 4, abs=0.02)
    answers = fashion.restore(noisy, denoise=True, n=3).images.unflatten(0, (4, 3))
    assert error(answers, clothes[:, None]) < 0.07
    assert error(answers[:, 0], answers[:, 1]) > 0.01


def test_a_colour_model_denoises_a_gray_image():
    class Shrinking(torch.nn.Module):
        def forward(self, x, timesteps):
            seen.append(x)
            return x / 2

    seen = []
    model = driftguide.wrap(Shrinking(), driftguide.Schedule.linear(), prediction="x0", shape=(3, 32, 32))
    assert model.restore(0.1 * normal(1, 32, 32, seed=5), denoise=True, noise=0.05).images.shape == (
        1,
        1,
        32,
        32,
    )
    assert_same(seen[0].flatten(2)[0].corrcoef(), torch.eye(3), atol=0.12)


def test_enlarging_agrees_with_its_input_whatever_the_batch(fashion, clothes):
    small = resampled(clothes, 4)
    large = fashion.restore(small, upscale=4, precision="float32")
    assert error(resampled(large.images, 4), small) < 0.01
    assert large.manifest["measurement_error"] < 0.01
    assert error(large.images, clothes) < error(F.interpolate(small, 28, mode="bicubic"), clothes)
    assert (
        error(fashion.restore(small, upscale=4, batch_size=1, precision="float32").images, large.images)
        < 0.005
    )


@pytest.fixture(scope="module")
def photo():
    return driftguide.load("photo", device="cpu")


def test_the_default_model_is_photo_unless_there_is_an_aim(monkeypatch):
    noisy = scene() + 0.2 * normal(3, 96, 96)
    assert driftguide.restore(noisy, out="out", denoise=True)["model"] == "photo"
    assert error(driftguide.read_images("out").whole(0), scene()) < 0.015

    def refuse(name, **_):
        raise driftguide.InputError(name)

    monkeypatch.setattr("driftguide.commands.load.load", refuse)
    with pytest.raises(driftguide.InputError, match="cifar10"):
        driftguide.restore(noisy, classes="cat", denoise=True)


def test_enlarging_adds_no_specks_unless_answers_are_drawn(photo):
    clean = scene()[None]
    small = resampled(clean, 4)
    least, again = (photo.restore(small, upscale=4, seed=seed).images for seed in (0, 1))
    assert torch.equal(least, again)
    assert error(least, clean) < 0.8 * error(F.interpolate(small, 96, mode="bicubic"), clean)
    sky = torch.tensor([-0.2, 0.2, 0.7])[:, None, None].expand(3, 12, 12)
    errors = (photo.restore(sky, upscale=4).images - sky[:, :1, :1]).abs()
    assert errors[..., 4:-4, 4:-4].max() < 0.02
    assert errors.max() < 0.04  # The network knows least at the edges.
    for asked in ({"n": 2}, {"steps": 3}):
        first, second = (photo.restore(small, upscale=4, seed=seed, **asked).images for seed in (0, 1))
        assert error(first, second) > 0.001


def test_deblurring_comes_closer_than_its_input(fashion, clothes):
    soft = blurred(clothes, 1.5) + 0.01 * normal(*clothes.shape)
    assert error(fashion.restore(soft, deblur=1.5).images, clothes) < 0.7 * error(soft, clothes)


def test_a_class_decides_what_the_input_leaves_open(model):
    restored = model.restore(torch.full((1, 1, 1), 0.25), "all", upscale=8, n=40)
    assert (bar_logits(restored.images).argmax(1) == torch.arange(40) % 2).float().mean() > 0.75


@pytest.mark.parametrize(
    "operator",
    [
        lambda x: x.flatten(1)[:, ::3],
        lambda x: torch.fft.fft2(x, norm="ortho")[..., :5, :],
        lambda x: (F.avg_pool2d(x, 2) / 2).exp(),
    ],
    ids=["pixels", "complex", "nonlinear"],
)
def test_any_operator(fashion, clothes, operator):
    measured = operator(clothes)
    restored = fashion.restore(measured, operator=SimpleNamespace(A=operator))
    assert (operator(restored.images) - measured).abs().mean() < 0.02
    assert error(restored.images, clothes) < 0.12


class Masking(torch.nn.Module):
    """A stand-in for deepinv's `Inpainting`, whose images are in [0, 1]."""

    def __init__(self, mask, sigma):
        super().__init__()
        self.register_buffer("mask", mask)
        self.noise_model = SimpleNamespace(sigma=torch.tensor(sigma))

    def A(self, x):
        return self.mask * x

    A_adjoint = A


def deepinv_masking(mask, sigma):
    physics = pytest.importorskip("deepinv").physics
    return physics.Inpainting(mask.shape[1:], mask, noise_model=physics.GaussianNoise(sigma))


@pytest.mark.parametrize("masking", [Masking, deepinv_masking])
@pytest.mark.parametrize("masks", [1, 3])
def test_physics_take_images_from_0_to_1(fashion, clothes, masking, masks):
    physics = masking((normal(masks, 1, 28, 28) > -0.5).float(), 0.01)
    measured = physics.A((clothes[:3] + 1) / 2)
    restored = fashion.restore(measured, operator=physics, n=2, batch_size=3, steps=4)
    for answers in restored.images.unflatten(0, (3, 2)).unbind(1):
        assert error(answers, clothes[:3]) < 0.07
        assert (physics.A((answers + 1) / 2) - measured).abs().mean() < 0.01
    assert {row["noise"] for row in restored.manifest["restorations"]} == {0.01}


@pytest.mark.parametrize(
    ("of_model", "of_operator"), [(META, "cpu"), ("cpu", META)], ids=["model", "operator"]
)
def test_the_operator_and_the_model_may_be_on_different_devices(monkeypatch, of_model, of_operator):
    class Halving(torch.nn.Module):
        def forward(self, x, timesteps):
            return x / 2

    monkeypatch.setattr("driftguide.commands.load.choose_device", lambda _: torch.device(of_model))
    physics = Masking(torch.ones(2, 1, 8, 8, device=of_operator), 0.0)
    with LikeAGpu() as mode:
        model = driftguide.wrap(Halving(), driftguide.Schedule.linear(), prediction="x0", shape=(1, 8, 8))
        assert len(model.restore(torch.zeros(2, 1, 8, 8), operator=physics, steps=1)) == 2
    assert mode.used


def test_operators_that_cannot_work(model):
    measured = torch.zeros(2, 1, 8, 8)
    for operator, cause in (
        (lambda x: x + torch.randn_like(x), "add no noise"),
        (lambda x: x.detach(), "differentiable"),
        (lambda x: x[..., :3], r"turns \(1, 1, 8, 8\) into \(1, 1, 8, 3\)"),
        (3, "must be a function"),
    ):
        with pytest.raises(driftguide.InputError, match=cause):
            model.restore(measured, operator=operator)


def test_the_command_takes_any_sizes_and_keeps_their_order(cli, trained):
    for name, shape in (("a", (5, 21)), ("b", (4, 4)), ("c", (13, 9))):
        save_image(Path(f"in/{name}.png"), flat(128, shape))
    options = ("--model", trained, "--upscale", 2, "-n", 2, "--steps", 3)
    result = cli("restore", "in", *options, "--class", "down", "--out", "out", "--json").json
    sizes = [Image.open(f"out/images/{name}-{turn}.png").size for name in "abc" for turn in (1, 2)]
    assert sizes == [(42, 10)] * 2 + [(8, 8)] * 2 + [(18, 26)] * 2
    assert [row["source"] for row in result["restorations"]][::2] == ["a.png", "b.png", "c.png"]
    assert result["measurement_error"] < 0.01
    assert "differ from their inputs" in cli("restore", "in", *options).out


def test_clear_messages(cli, trained, bars):
    save_image(Path("large.png"), flat(0, (200, 200)))
    for arguments, cause in {
        (): "exactly one of --upscale, --deblur and --denoise",
        ("--upscale", 2, "--denoise"): "exactly one",
        ("--upscale", 1): "--upscale cannot be 1",
        ("--upscale", 32): "past the limit",
        ("--denoise", "--sampler", "smc", "--class", "down"): "any sampler but smc",
        ("--denoise", "--like", bars / "down"): "model's own size",
    }.items():
        assert cause in cli("restore", "large.png", "--model", trained, *arguments, code=2).err
    assert not list(Path().glob("samples/*/*"))


def test_the_sharp_edges_of_a_small_scan_are_not_taken_for_noise():
    steps = torch.linspace(-1, 1, 32)
    disc = (steps[:, None] ** 2 + steps**2 < 0.6).float()[None] - 0.5
    noise = 0.03 * torch.randn(disc.shape, generator=torch.Generator().manual_seed(0))
    assert noise_deviation(disc + noise) == pytest.approx(0.03, rel=0.3)
    assert noise_deviation(disc) == 0
