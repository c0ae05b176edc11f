"""Models whose state is not their image: those with a decoder, and those on an autoencoder's latents."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image

import driftguide
from driftguide import InputError
from driftguide.backbones.latents import Latents
from driftguide.checkpoints import hub
from driftguide.checkpoints.specs import DenoiserSpec
from driftguide.checkpoints.stored import StoredDenoiser
from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.networks.decoder import Decoder, DecoderConfig
from driftguide.networks.unet import UNet, UNetConfig
from driftguide.training.decoder import features, run
from driftguide.training.decoder.task import Batch, Contest
from driftguide.training.denoiser import fine_tuning
from driftguide.training.denoiser import run as denoiser_run
from tests.helpers import TINY, assert_same, checkpoint, randomised, write_bars
from tests.models import latent_pipelines

QUICK = {"batch_size": 2, "preview_every": 0, "device": "cpu", "precision": "float32"}


@pytest.fixture(scope="module", autouse=True)
def _small_networks(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8] * 4, depths=[1] * 4)
    folder = tmp_path_factory.mktemp("resnet")
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(features, "RESNET", str(folder))
        patch.setattr(fine_tuning, "_LARGE_WIDTH", 8)
        patch.setattr(run, "_STEPS_A_DENOISER_STEP", 1)
        patch.setattr(run, "_SAMPLES_AFTER", 1)
        patch.setattr(run, "_SAMPLES", 2)
        yield


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_bars(tmp_path_factory.mktemp("photos"), each=6, shape=(16, 16))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    torch.manual_seed(0)
    config = UNetConfig(channels=3, widths=(8, 8), blocks=1, embedding=8, groups=4, middle_attention_groups=4)
    image = ImageFormat(channels=3, height=8, width=8)
    schedule = ScheduleSpec(kind="linear", timesteps=1000)
    spec = DenoiserSpec(image=image, schedule=schedule, prediction="v", network=config)
    folder = tmp_path_factory.mktemp("base")
    StoredDenoiser(spec, randomised(UNet(config))).write(folder)
    return folder


@pytest.fixture(scope="module")
def enlarging(photos, base, tmp_path_factory):
    out = tmp_path_factory.mktemp("enlarging")
    driftguide.train(photos, out, start_from=base, size=16, steps=3, flip=True, **QUICK)
    driftguide.train_classifier(photos, out, out, steps=2, **QUICK)
    return out


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    return latent_pipelines.saved(latent_pipelines.unconditional, folder, quantised=False)


@pytest.fixture(scope="module")
def on_latents(photos, pipeline, tmp_path_factory):
    out = tmp_path_factory.mktemp("latents")
    driftguide.train(photos, out, autoencoder=pipeline[1], size=16, steps=2, flip=True, **TINY)
    driftguide.train_classifier(photos, out, out, steps=2, **QUICK)
    return out


@pytest.mark.parametrize(("shape", "size"), [((3, 8, 8), (32, 32)), ((1, 7, 10), (21, 30))])
def test_whatever_its_weights_a_decoders_result_shrinks_back_to_its_input(shape, size):
    decoder = randomised(Decoder(DecoderConfig(shape=shape, size=size, width=8, fine_width=4)))
    small = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        large = decoder(small)
    assert (large - F.interpolate(small, size, mode="bicubic")).std() > 0.1
    shrunk = Image.fromarray(large[1, 0].numpy()).resize(shape[:0:-1], Image.Resampling.BICUBIC)
    np.testing.assert_allclose(shrunk, small[1, 0], atol=1e-4)


def test_each_side_of_the_contest_gets_only_the_gradient_of_its_own_loss():
    torch.manual_seed(0)
    config = DecoderConfig(shape=(3, 8, 8), size=(16, 16), width=8, fine_width=4)
    real = torch.randn(2, 3, 16, 16)
    batch = Batch(
        real, torch.randn(2, 3, 8, 8), torch.randn(2, 4, 8, 8), torch.arange(2), 0.0, (slice(16),) * 2, 5
    )
    resnet = features.Features(torch.device("cpu"))
    contest = Contest(config, resnet(real))
    weights = [contest.decoder.out.weight, contest.discriminators[0].projection.weight]

    def gradients(weight):
        return torch.autograd.grad(contest(batch._replace(adversarial_weight=weight), resnet).sum(), weights)

    alone, opposed = gradients(0.0), gradients(1.0)
    assert not torch.allclose(alone[0], opposed[0])
    assert_same(alone[1], opposed[1])
    assert alone[1].any()
    batch = batch._replace(samples=-batch.samples)
    assert_same(gradients(0.0)[0], alone[0])
    assert not torch.allclose(gradients(1.0)[0], opposed[0])
    randomised(contest.discriminators)
    assert_same(gradients(0.0)[0], alone[0])


def test_samples_are_those_of_the_small_model_enlarged(enlarging):
    shutil.copytree(enlarging, "small", ignore=shutil.ignore_patterns("decoder*"))
    large, small = driftguide.load(enlarging), driftguide.load("small")
    assert (large.image.shape, small.image.shape) == ((1, 16, 16), (1, 8, 8))
    samples = large.sample("all", 2, steps=2)
    expected = large.backbone.codec.decode(small.sample("all", 2, steps=2).images)
    assert_same(samples.images, expected.clamp(-1, 1), atol=1e-5)
    assert samples.manifest["codec_digest"]


def test_a_decoders_run_resumes_exactly_and_can_be_added_later(photos, base, enlarging):
    driftguide.train(photos, "parts", start_from=base, steps=3, flip=True, **QUICK)
    assert driftguide.train(photos, "parts", size=16, steps=2, **QUICK)["decoder"]["step"] == 2
    driftguide.train(photos, "parts", steps=3, **QUICK)
    assert_same(checkpoint(Path("parts"), "decoder"), checkpoint(enlarging, "decoder"))
    with pytest.raises(InputError, match="was 16×16 gray and is now 32×32"):
        driftguide.train(photos, "parts", size=32)


def test_a_run_that_stops_before_its_decoder_remembers_its_size(photos, base, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(run, "_train_decoder", lambda *_: None)
        driftguide.train(photos, "run", start_from=base, size=16, steps=1, **QUICK)
    driftguide.train(photos, "run", steps=1, **QUICK)
    assert driftguide.load("run").image.height == 16


def test_an_earlier_releases_run_at_a_larger_size_goes_on_as_it_was(photos, base, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(run, "_LEAST_ZOOM", 100)
        driftguide.train(photos, "run", start_from=base, size=16, steps=1, **QUICK)
    result = driftguide.train(photos, "run", start_from=base, size=16, steps=2, **QUICK)
    assert "decoder" not in result
    assert driftguide.load("run").backbone.shape == (1, 16, 16)


@pytest.mark.parametrize("name", ["enlarging", "on_latents"])
def test_a_converted_copy_samples_follows_examples_and_edits(name, photos, request):
    folder = request.getfixturevalue(name)
    driftguide.convert(folder, "copy")
    model = driftguide.load("copy")
    samples = model.sample("all", 2, steps=2).images
    assert_same(samples, driftguide.load(folder).sample("all", 2, steps=2).images)
    assert not torch.equal(model.sample(n=2, steps=2, like=photos / "down").images, samples)
    assert driftguide.inspect(model)["height"] == 16
    assert "16×16" in Path("copy/README.md").read_text(encoding="utf-8")

    mask = torch.zeros(16, 16, dtype=torch.bool)
    mask[:5] = True
    painted = model.edit(samples, "down", mask=mask, steps=2).images
    assert_same(painted[..., 5:, :], samples[..., 5:, :], atol=1e-6)
    assert not torch.equal(painted, samples)
    with pytest.raises(InputError, match="no place for"):
        driftguide.convert(model, "pipeline", to="diffusers")
    with pytest.raises(InputError, match="bound on pixels"):
        driftguide.likelihood(model, photos)


def test_a_slight_edit_keeps_the_detail_that_the_decoder_would_lose(enlarging):
    shutil.copytree(enlarging, "unguided", ignore=shutil.ignore_patterns("classifier*"))
    model = driftguide.load("unguided")
    grain = torch.rand(1, 1, 16, 16, generator=torch.Generator().manual_seed(0)) - 0.5
    codec = model.backbone.codec
    assert (codec.decode(codec.encode(grain)) - grain).std() > 0.2
    assert (model.edit(grain, method="noise", strength=0.0001).images - grain).std() < 0.02
    with pytest.raises(InputError, match="cannot restore"):
        model.restore(grain, denoise=True)


def test_a_denoiser_learns_the_latents_of_mirrored_images_on_the_scale_of_pixels(
    photos, pipeline, monkeypatch
):
    tasks = []
    monkeypatch.setattr(denoiser_run.DenoiserRun, "fit", lambda self, task, _: tasks.append(task))
    driftguide.train(photos, "run", autoencoder=pipeline[1] / "vqvae", flip=True, **TINY)
    recipe = json.loads(Path("run/denoiser-training/recipe.json").read_text(encoding="utf-8"))["latents"]
    images = driftguide.read_images(photos).images(range(12)).expand(-1, 3, -1, -1)
    with torch.no_grad():
        own = pipeline[0].vqvae.encode(torch.cat([images, images.flip(3)])).latent_dist.mean
    expected = (own - recipe["shift"]) * recipe["scale"]
    learned = tasks[0].batch(range(24)).x0
    distances = (learned[:, None] - expected).abs().amax((2, 3, 4))
    assert max(distances.amin(0).max(), distances.amin(1).max()) < 1e-4
    assert learned.std() == pytest.approx(0.5, abs=0.03)


def test_a_run_on_latents_resumes_with_its_own_copy_of_the_autoencoder(photos, pipeline, on_latents):
    shutil.copytree(pipeline[1] / "vqvae", "autoencoder")
    driftguide.train(photos, "parts", autoencoder="autoencoder", size=16, steps=1, flip=True, **TINY)
    driftguide.train(photos, "parts", autoencoder="autoencoder", size=16, steps=1, **TINY)
    randomised(type(pipeline[0].vqvae).from_pretrained("autoencoder")).save_pretrained("other")
    with pytest.raises(InputError, match="the autoencoder has changed"):
        driftguide.train(photos, "parts", autoencoder="other")
    shutil.rmtree("autoencoder")
    driftguide.train(photos, "parts", steps=2, **TINY)
    assert_same(checkpoint(Path("parts")), checkpoint(on_latents))
    assert driftguide.load("parts").restore(photos / "down/0.png", deblur=1, steps=2).images.shape[2:] == (
        16,
        16,
    )


def test_a_restoration_on_latents_starts_from_the_colours_of_its_input(on_latents, monkeypatch):
    encoded = []
    encode = Latents.encode
    monkeypatch.setattr(Latents, "encode", lambda self, data: encoded.append(data) or encode(self, data))
    rng = torch.Generator().manual_seed(0)
    clean = F.interpolate(torch.rand(1, 3, 6, 6, generator=rng) - 0.5, 48, mode="bicubic")
    noisy = clean + 0.1 * torch.randn(clean.shape, generator=rng)
    driftguide.load(on_latents).restore(noisy, denoise=True, steps=1)
    guess = next(data for data in encoded if data.shape == clean.shape)
    assert (guess - clean).square().mean().sqrt() < (noisy - clean).std()


def test_a_quantising_autoencoder_on_the_hub_is_referred_to_by_its_revision(photos, tmp_path, monkeypatch):
    commit = Path("a" * 40)
    latent_pipelines.unconditional(tmp_path).vqvae.save_pretrained(commit)
    asked = []
    monkeypatch.setattr(hub, "snapshot_download", lambda _, revision, **__: asked.append(revision) or commit)
    driftguide.train(photos, "run", autoencoder="some/autoencoder", steps=1, **TINY)
    asked.clear()
    driftguide.load("run").sample(n=1, steps=1)
    assert set(asked) == {commit.name}
    assert not Path("run/vae").exists()


def test_what_does_not_go_with_an_autoencoder_is_refused(photos, base, pipeline, on_latents):
    folder = pipeline[1]
    faults = {
        "does not exist": {"autoencoder": "missing"},
        "is a UNet2DModel": {"autoencoder": folder / "unet"},
        "Drop `start_from`": {"autoencoder": folder, "start_from": base},
        "Drop `crop`": {"autoencoder": folder, "crop": 8},
        "`objective` simple": {"autoencoder": folder, "objective": "hybrid"},
        "8 pixels or more": {"autoencoder": folder, "size": 4},
        "cannot be fine-tuned": {"start_from": on_latents},
    }
    for message, options in faults.items():
        with pytest.raises(InputError, match=message):
            driftguide.train(photos, "run", **options)
