"""Against the tensors that guided-diffusion itself gave for three small random checkpoints."""

import json
import math
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import driftguide
from driftguide import Bound, Guidance, class_guide, ddim, ddpm, guided
from driftguide.diffusion import bound
from driftguide.diffusion.prediction import noise_from
from driftguide.diffusion.process import Transition, diffuse
from driftguide.sampling.grids import respaced_grid
from driftguide.training.denoiser.task import denoising_losses
from tests.helpers import assert_same, last, shared

TERMS = {"rtol": 1e-3, "atol": 1e-6}


@pytest.fixture(scope="module")
def adm():
    folder = shared("fixtures/adm")
    manifest = json.loads((folder / "manifest.json").read_text())

    def flags(*names):
        return " ".join(
            f"--{key} {value}" for name in names for key, value in manifest[name]["flags"].items()
        )

    first = driftguide.load(
        folder / "model1.pt",
        classifier=folder / "classifier.pt",
        flags=flags("model1", "classifier"),
        device="cpu",
    )
    second = driftguide.load(folder / "model2.pt", flags=flags("model2"), device="cpu")
    return SimpleNamespace(first=first, second=second, expected=load_file(folder / "expected.safetensors"))


def test_networks_and_schedules(adm):
    x, t, y = (adm.expected[name] for name in "xty")
    assert_same(adm.first.network(x, t), adm.expected["model1.out"], atol=1e-4)
    assert_same(adm.second.network(x, t, y), adm.expected["model2.out"], atol=1e-4)
    assert_same(adm.first.schedule.alpha_bars, adm.expected["linear.alphas_cumprod"], atol=1e-12)
    assert_same(adm.second.schedule.alpha_bars, adm.expected["cosine.alphas_cumprod"], atol=1e-12)


@pytest.mark.parametrize("name", ["classifier", "classifier_hc16"])
def test_the_classifier_and_its_gradient(adm, name, monkeypatch):
    classifier, level = adm.first.classifier, adm.first.schedule.level(adm.expected["t"])
    if name == "classifier_hc16":
        monkeypatch.setattr("driftguide.checkpoints.openai_shapes._CLASSIFIER_HEAD_WIDTH", 16)
        path = shared("fixtures/adm/classifier.pt")
        classifier = driftguide.load(
            path.with_name("model1.pt"), classifier=path, flags="--image_size 32"
        ).classifier
    assert_same(classifier(adm.expected["x"], level), adm.expected[f"{name}.logits"], atol=1e-4)
    guidance = Guidance(class_guide(classifier, adm.expected["y"].tolist()))
    gradient = guided(adm.first.denoiser, guidance)(adm.expected["x"], level).gradient
    assert_same(gradient, adm.expected[f"{name}.grad"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "sampler", "respacing"), [("ancestral", ddpm, "10"), ("ddim", ddim, "ddim10")]
)
def test_trajectories(adm, name, sampler, respacing):
    model, expected = adm.first, adm.expected
    levels, noise = respaced_grid(model.schedule, respacing), expected["ancestral.noise"].__getitem__
    assert [int(level.index) for level in levels[-2::-1]] == expected[f"{name}.timestep_map"].tolist()
    betas = torch.stack([step.beta for step in Transition.along(levels)]).flip(0)
    assert_same(betas, expected[f"{name}.betas"], atol=1e-12)
    guidance = Guidance(class_guide(model.classifier, expected["y"].tolist()), scale=2)
    steps = sampler(guided(model.denoiser, guidance, clip=True), expected["x_T"], levels, noise)
    path = torch.stack([step.x for step in steps])
    assert_same(path[0], expected[f"{name}.x"][0], atol=1e-4)
    assert_same(path, expected[f"{name}.x"], atol=2e-3)
    unguided = last(sampler(guided(model.denoiser, clip=True), expected["x_T"], levels, noise))
    assert_same(unguided, expected[f"{name}.unguided_final"], atol=2e-3)


def approximate_decoder_bits(x0, kernel, values):
    """The same bins under the tanh approximation of the CDF, with probabilities floored at 1e-12."""

    def cdf(edge):
        z = (edge - kernel.mean) * torch.exp(-kernel.log_variance / 2)
        return (1 + torch.tanh((2 / math.pi) ** 0.5 * (z + 0.044715 * z**3))) / 2

    half_bin = 1 / (values - 1)
    mass = cdf(x0 + half_bin).where(x0 < 0.999, 1) - cdf(x0 - half_bin).where(x0 > -0.999, 0)
    return -mass.clamp(min=1e-12).log2().mean((1, 2, 3))


def hybrid_losses(adm):
    model, x0, noise = adm.first, adm.expected["x0"], adm.expected["loss.noise"]
    parts = []
    for t in adm.expected["loss.t"]:
        step = Transition.at(model.schedule, t)
        output = model.network(diffuse(x0, step.noisier, noise), t)
        parts.append(torch.stack(denoising_losses(output, x0, noise, step, "epsilon", "hybrid", 256)))
    return torch.stack(parts).unbind(1)


def bound_terms(adm):
    model, x0 = adm.first, adm.expected["x0"]
    terms = Bound(guided(model.denoiser, clip=True), model.schedule)
    steps = zip(Transition.along(respaced_grid(model.schedule, "10")), adm.expected["bpd.noise"], strict=True)
    return terms.prior(x0), torch.stack([terms.step(x0, step, noise) for step, noise in steps], 1)


def test_all_terms_but_the_decoder_agree_as_they_are(adm):
    (simple, bits), (prior, terms) = hybrid_losses(adm), bound_terms(adm)
    noisy = adm.expected["loss.t"] > 0
    torch.testing.assert_close(simple, adm.expected["loss.mse"], **TERMS)
    torch.testing.assert_close(bits[noisy], adm.expected["loss.vb"][noisy], **TERMS)
    torch.testing.assert_close(prior, adm.expected["bpd.prior"], **TERMS)
    torch.testing.assert_close(terms[:, :-1], adm.expected["bpd.vb"][:, :-1], **TERMS)
    assert not torch.allclose(bits[~noisy], adm.expected["loss.vb"][~noisy], **TERMS)


def test_their_approximate_cdf_is_the_whole_difference(adm, monkeypatch):
    monkeypatch.setattr(bound, "decoder_bits", approximate_decoder_bits)
    (simple, bits), (prior, terms) = hybrid_losses(adm), bound_terms(adm)
    found = {"loss.vb": bits, "loss.total": simple + bits, "bpd.vb": terms, "bpd.total": prior + terms.sum(1)}
    torch.testing.assert_close(found, {name: adm.expected[name] for name in found}, **TERMS)


def test_the_errors_along_the_bound(adm):
    x0, denoiser = adm.expected["x0"], guided(adm.first.denoiser, clip=True)
    for column, level in enumerate(respaced_grid(adm.first.schedule, "10")[:-1]):
        noise = adm.expected["bpd.noise"][column]
        predicted = denoiser(x := diffuse(x0, level, noise), level).x0
        for name, error in (("xstart_mse", predicted - x0), ("mse", noise_from(predicted, x, level) - noise)):
            torch.testing.assert_close(
                error.square().mean((1, 2, 3)), adm.expected[f"bpd.{name}"][:, column], **TERMS
            )
