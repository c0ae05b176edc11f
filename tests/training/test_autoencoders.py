import math
from pathlib import Path

import pytest
import torch
from torch.distributions import Normal

import driftguide
from driftguide.networks.autoencoder import AutoencoderConfig, _gaussian, autoencoder_network
from tests.helpers import assert_same, checkpoint, randomised, write_bars

QUICK = {"batch_size": 8, "preview_every": 0, "device": "cpu"}


@pytest.fixture(scope="module", params=["vae", "hvae"])
def autoencoder(request, bars, tmp_path_factory):
    out = tmp_path_factory.mktemp(request.param)
    driftguide.train(bars, out, family=request.param, steps=80, **QUICK)
    return out


def normal(output):
    mean, log_variance = _gaussian(output)
    return Normal(mean, (log_variance / 2).exp())


@pytest.mark.parametrize("family", ["vae", "hvae"])
@torch.no_grad()
def test_the_latent_terms_average_to_log_q_over_p(family):
    torch.manual_seed(0)
    config = AutoencoderConfig(family=family, shape=(1, 4, 4), widths=(8,), top=2, lower_channels=1)
    network, x = randomised(autoencoder_network(config)), torch.rand(1, 1, 4, 4).expand(20_000, -1, -1, -1)
    terms = network(x, torch.randn(len(x), config.latents))
    ours = (terms["prior"] + terms.get("steps", 0)) * 16 * math.log(2)

    features, ratio = network.encode(x), 0
    if family == "hvae":
        lower = normal(network.lower_posterior(features))
        features = network.upward(z1 := lower.sample())
    top = normal(network.to_top(features))
    z = top.sample()
    if family == "hvae":
        ratio = (lower.log_prob(z1) - normal(network.lower_prior(network.from_top(z))).log_prob(z1)).sum(
            (1, 2, 3)
        )
    ratio += (top.log_prob(z) - Normal(0, 1).log_prob(z)).sum(1)
    assert abs(ours.mean() - ratio.mean()) < 4 * (ratio.var() * 2 / len(x)).sqrt()


def test_it_works_with_sample_likelihood_eval_and_inspect(cli, autoencoder, bars, dino):
    assert cli("sample", autoencoder, "-n", 6, "--out", "out", "--json").json["network_calls"] == 1
    assert driftguide.read_images("out").format.shape == (1, 8, 8)
    bound = cli("likelihood", autoencoder, bars, "--json").json
    assert 0 < bound["bits_per_dim"] < 5.5  # An untrained one needs more than 8.
    assert bound["prior"] > 0.001  # The top latent carries something.
    assert (bound["steps"] != 0) == (cli("inspect", autoencoder, "--json").json["family"] == "hvae")
    assert cli("eval", "out", "--reference", bars, "--features", dino, "--json").json["frechet"] > 0
    model = driftguide.load(autoencoder)
    assert_same(model.sample(n=3, batch_size=1).images, model.sample(n=3).images, atol=1e-5)


def test_guiding_one_is_an_error(cli, autoencoder, bars):
    for arguments in (("--class", "down"), ("--scale", 2), ("--classifier", "fashion"), ("--trajectory",)):
        assert "in one step" in cli("sample", autoencoder, *arguments, code=2).err
    assert "is a VAE" in cli("train-classifier", bars, "--model", autoencoder, "--out", "o", code=2).err
    assert "is a VAE" in cli("tune", autoencoder, "--reference", bars, code=2).err


def test_it_resumes_at_any_shape(cli):
    data = write_bars(Path("data"), each=2, shape=(18, 23), colour=True)
    driftguide.train(data, "whole", family="hvae", steps=4, **QUICK)
    driftguide.train(data, "parts", family="hvae", steps=2, **QUICK)
    driftguide.train(data, "parts", steps=4, **QUICK)
    assert_same(checkpoint(Path("parts"), "autoencoder"), checkpoint(Path("whole"), "autoencoder"))
    assert driftguide.load("parts").sample(n=1).images.shape == (1, 3, 18, 23)
    assert "--family was hvae" in cli("train", data, "--out", "parts", "--family", "ddpm", code=2).err
    assert (
        "--schedule"
        in cli("train", data, "--out", "o", "--family", "vae", "--schedule", "cosine", code=2).err
    )
