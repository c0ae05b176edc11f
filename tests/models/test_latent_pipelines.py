"""Latent pipelines, against diffusers' own sampling."""

import json
import shutil
from functools import cache
from pathlib import Path

import diffusers
import pytest
import torch

import driftguide as dg
from driftguide.backbones.pipeline import PipelineBackbone
from driftguide.checkpoints import hub
from driftguide.checkpoints.pipelines import StoredPipeline
from tests.helpers import assert_same, planned, write_bars
from tests.models import latent_pipelines as tiny

BUILDERS = {
    "unconditional": (tiny.unconditional, {}),
    "continuous latents": (tiny.unconditional, {"quantised": False}),
    "dit": (tiny.dit, {}),
    "stable diffusion 1": (tiny.stable_diffusion, {}),
    "stable diffusion 2": (tiny.stable_diffusion, {"version": 2}),
    "stable diffusion 3": (tiny.stable_diffusion_3, {}),
}
WORDS = {"prompt": "a cat", "negative_prompt": "dogs"}
QUICK = {"batch_size": 16, "device": "cpu"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return cache(
        lambda name: tiny.saved(BUILDERS[name][0], tmp_path_factory.mktemp("latent"), **BUILDERS[name][1])
    )


@pytest.fixture(scope="module")
def colour_bars(tmp_path_factory):
    return write_bars(tmp_path_factory.mktemp("colour"), each=20, shape=(16, 16), colour=True)


@pytest.fixture(scope="module")
def steered(built, colour_bars, tmp_path_factory):
    out = tmp_path_factory.mktemp("steered")
    return out, dg.train_classifier(
        colour_bars, built("continuous latents")[1], out, steps=60, flip=True, **QUICK
    )


def changed(folder, name, **fields):
    copy = shutil.copytree(folder, "changed")
    values = json.loads((folder / name).read_text()) | fields
    Path(copy, name).write_text(json.dumps({key: value for key, value in values.items() if value is not ...}))
    return copy


@pytest.mark.parametrize("name", BUILDERS)
def test_images_equal_the_pipelines_own(name, built, monkeypatch):
    pipeline, folder = built(name)
    # The published DiT has its names in the index, where diffusers does not save them.
    model = dg.load(changed(folder, "model_index.json", id2label=tiny.CLASSES), device="cpu")
    classes = ["down", "tabby"] if name == "dit" else None
    words = WORDS if "stable" in name else {}
    asked = {"seed": 3, "sampler": "ddim", **words}
    noise = planned(model, classes, 2, asked).job.plan.noise(range(2)).start()
    own = {"num_inference_steps": 5, "output_type": "np"}
    if words:
        theirs = pipeline(**words, **own, num_images_per_prompt=2, latents=noise).images
    else:
        monkeypatch.setattr(f"{type(pipeline).__module__}.randn_tensor", lambda *_, **__: noise)
        theirs = pipeline([1, 2] if classes else 2, **own).images
    ours = model.sample(classes, 2, times=pipeline.scheduler.timesteps.tolist(), **asked).images
    assert theirs.std() > 0.03
    assert_same(ours.movedim(1, 3), torch.from_numpy(theirs * 2 - 1), atol=1e-4)


def test_the_published_configs_of_stable_diffusion_1_5_are_read_without_weights(tmp_path):
    """The fields that matter, as the stored copies have them: old class names, and no scaling factor."""
    index = {
        "_class_name": "StableDiffusionPipeline",
        "feature_extractor": ["transformers", "CLIPFeatureExtractor"],
        "safety_checker": ["stable_diffusion", "StableDiffusionSafetyChecker"],
        "scheduler": ["diffusers", "PNDMScheduler"],
        "text_encoder": ["transformers", "CLIPTextModel"],
        "tokenizer": ["transformers", "CLIPTokenizer"],
        "unet": ["diffusers", "UNet2DConditionModel"],
        "vae": ["diffusers", "AutoencoderKL"],
    }
    betas = {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012}
    for name, values in {
        "model_index.json": index,
        "scheduler/scheduler_config.json": {"_class_name": "PNDMScheduler", "skip_prk_steps": True, **betas},
        "unet/config.json": {"sample_size": 64, "cross_attention_dim": 768},
        "vae/config.json": {"block_out_channels": [128, 256, 512, 512], "latent_channels": 4},
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(values))
    model = dg.load(tmp_path, device="cpu")
    settings = model.resolve_settings()
    assert (model.image.shape, model.backbone.shape) == ((3, 512, 512), (4, 64, 64))
    assert (model.backbone.codec.scale, settings.clip, settings.cfg_scale) == (0.18215, False, 7.5)
    assert_same(model.schedule.alpha_bars.float(), diffusers.PNDMScheduler(**betas).alphas_cumprod, atol=1e-6)
    assert dg.inspect(tmp_path)["denoiser"]["parameters"] == 859_520_964


@pytest.mark.parametrize(("named", "scale"), [(..., 1), (0.18215, 1), (0.1821501, 0.1821501)])
def test_a_quantised_autoencoder_with_no_scale_of_its_own_is_not_scaled(named, scale, built):
    folder = changed(built("unconditional")[1], "vqvae/config.json", scaling_factor=named)
    assert dg.load(folder).backbone.codec.scale == scale


def test_a_cfg_scale_of_0_is_the_prompt_alone_and_a_guidance_of_0_is_unguided(built):
    model = dg.load(built("stable diffusion 1")[1], device="cpu")

    def images(**asked):
        return model.sample(n=1, seed=0, steps=2, **asked).images

    for scale, guidance in ((0, 1), (0.5, 1), (0, 0.5), (0, 3)):
        wanted = images(**WORDS, cfg_scale=1, guidance=guidance)
        assert_same(images(**WORDS, cfg_scale=scale, guidance=guidance), wanted, atol=1e-5)
    for asked in ({"guidance": 0}, {"guidance": 0, "cfg_scale": 0}, {"guidance": 1e-6}):
        assert_same(images(prompt="a cat", **asked), images(), atol=1e-4)
    assert (images(prompt="a cat", cfg_scale=0) - images()).abs().max() > 1e-3


@pytest.mark.filterwarnings("ignore:__array__ implementation")
@pytest.mark.parametrize("name", ["DDIM", "PNDM", "EulerDiscrete", "DPMSolverMultistep"])
@pytest.mark.parametrize("spacing", ["trailing", "leading", "linspace", ...])
def test_the_timesteps_are_those_of_the_pipelines_scheduler(name, spacing, built):
    fields = {"_class_name": f"{name}Scheduler", "timestep_spacing": spacing, "skip_prk_steps": True}
    folder = Path(changed(built("stable diffusion 1")[1], "scheduler/scheduler_config.json", **fields))
    index = folder / "model_index.json"
    index.write_text(index.read_text().replace("DDIM", name))
    scheduler = getattr(diffusers, f"{name}Scheduler").from_pretrained(folder / "scheduler")
    model = dg.load(folder, device="cpu")
    for steps in (2, 4, None):
        scheduler.set_timesteps(steps or 25)
        ours = planned(model, None, 1, {"steps": steps} if steps else {}).job.plan.timesteps
        assert ours[::-1] == pytest.approx(scheduler.timesteps.unique().tolist(), abs=1)
    assert planned(model, None, 1, {"steps": 1}).job.plan.timesteps == [999]


@pytest.mark.parametrize(
    ("file", "fields", "message"),
    [
        ("model_index.json", {"_class_name": "StableDiffusionXLPipeline"}, "XLPipeline .* not supported"),
        ("model_index.json", {"_class_name": ["own_code", "Pipeline"]}, "not supported"),
        ("model_index.json", {"unet": ["own_code", "UNet2DConditionModel"]}, "unsupported component 'unet'"),
        ("model_index.json", {"controlnet": ["diffusers", "ControlNetModel"]}, "component 'controlnet'"),
        ("model_index.json", {"text_encoder": ...}, "lacks the component 'text_encoder'"),
        ("unet/config.json", {"in_channels": 9}, "inpainting"),
        ("unet/config.json", {"time_cond_proj_dim": 8}, "time_cond_proj_dim"),
    ],
)
def test_what_is_unsupported_is_refused(file, fields, message, built):
    with pytest.raises(dg.InputError, match=message):
        dg.load(changed(built("stable diffusion 1")[1], file, **fields))


def test_the_hub_is_asked_for_weights_only_when_they_run(built, colour_bars, tmp_path, monkeypatch, cli):
    source = built("stable diffusion 1")[1]
    snapshot = tmp_path / ("a" * 40)

    def download(repository, revision=None, allow_patterns=(), local_files_only=False):
        if local_files_only:
            raise FileNotFoundError
        for path in (path for pattern in allow_patterns for path in source.glob(pattern)):
            (snapshot / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, snapshot / path.relative_to(source))
        return str(snapshot)

    monkeypatch.setattr(hub, "snapshot_download", download)
    assert "latent" in cli("likelihood", "some/model", colour_bars, code=2).err
    assert (
        "latent pipeline" in cli("train", colour_bars, "--out", "tuned", "--from", "some/model", code=2).err
    )
    assert "no classifier" in cli("sample", "some/model", "--class", "cat", code=2).err
    assert not list(snapshot.rglob("*.safetensors"))
    dg.train_classifier(colour_bars, "some/model", "steered", steps=1, **QUICK)
    assert [path.parent.name for path in snapshot.rglob("*.safetensors")] == ["vae"]
    asked = {"seed": 0, "steps": 2, **WORDS}
    assert_same(dg.load("steered").sample(n=1, **asked).images, dg.load(source).sample(n=1, **asked).images)


def test_a_prompt_needs_a_model_that_reads_text(built):
    with pytest.raises(dg.InputError, match="reads no text"):
        dg.load(built("dit")[1]).sample(prompt="a cat")


def test_flagged_images_are_blacked_out(built, monkeypatch):
    monkeypatch.setattr(StoredPipeline, "safety_check", lambda *_: lambda images: [True, False])
    images = dg.load(built("stable diffusion 1")[1]).sample(n=2, steps=1, seed=0).images
    assert images.amax((1, 2, 3)).eq(-1).tolist() == [True, False]


def test_a_latent_classifier_steers_with_no_gradient_through_the_large_networks(steered, monkeypatch):
    out, result = steered
    assert result["accuracy_by_noise"][0]["accuracy"] > 0.7
    model = dg.load(out, device="cpu")
    needs_gradient = []
    for network in (model.network, model.backbone.codec.autoencoder().decoder):
        network.register_forward_pre_hook(lambda _, inputs: needs_gradient.append(inputs[0].requires_grad))
    plan = planned(model, "all", 8, {"seed": 0, "steps": 8, "scale": 8}).job.plan
    latents = list(plan.walk(range(8)))[-1].step.x
    assert model.classifier(latents, model.schedule.level(0)).argmax(1).tolist() == [0, 1] * 4
    assert needs_gradient == [False] * 8


def test_a_latent_classifier_is_refused_by_other_latents_and_by_pixels(steered, built, trained):
    for other in (built("dit")[1], trained):
        with pytest.raises(dg.InputError, match="reads latents"):
            dg.load(other, classifier=steered[0])


def test_the_strength_does_not_depend_on_the_scale_of_the_latents(built, colour_bars, monkeypatch):
    """With an ideal denoiser, latents at twenty times the scale, under as much more noise, are the same."""

    def ideal(backbone, call):
        deviation = backbone.codec.unit / 2
        return dg.GaussianMixture(torch.zeros(1, *backbone.shape), deviation).denoiser

    monkeypatch.setattr(PipelineBackbone, "denoiser", ideal)
    moves = []
    for scale in (1.0, 20.0):
        shutil.rmtree("changed", ignore_errors=True)
        folder = changed(built("continuous latents")[1], "vqvae/config.json", scaling_factor=scale)
        dg.train_classifier(colour_bars, folder, f"at-{scale}", steps=3, **QUICK)
        model = dg.load(f"at-{scale}", device="cpu")
        level = dg.Level.of(1 / (1 + (0.3 * scale) ** 2))
        x = level.alpha.float() * scale * torch.randn(4, 4, 8, 8, generator=torch.Generator().manual_seed(0))
        for cap in (0, 1e-3):
            guide = dg.Guidance(dg.class_guide(model.classifier, 0), 5, cap, unit=model.backbone.codec.unit)
            gradient = dg.guided(model.denoiser, guide)(x, level).gradient
            moves.append(gradient * (level.sigma**2 / level.alpha).float() / scale)
    torch.testing.assert_close(moves[0], moves[2], rtol=0.02, atol=0.02 * float(moves[0].std()))


def test_an_ordinary_classifier_sees_decoded_images_and_can_be_distilled(built):
    seen = []

    def red_or_green(images):
        seen.append(images.shape[1:])
        return 30 * (images[:, :2] - images[:, :2].mean((0, 2, 3), keepdim=True).detach())[:, :, 4, 4]

    classifier = dg.CleanClassifier(red_or_green, ["red", "green"])
    folder = built("stable diffusion 3")[1]
    images = dg.load(folder, classifier=classifier).sample("all", 4, seed=0, steps=4, prompt="a cat").images
    assert images.isfinite().all()
    assert set(seen) == {(3, 16, 16)}
    dg.distil(folder, classifier, "student", n=24, steps=2, **QUICK)
    assert dg.load("student").sample("red", 1, steps=2, prompt="a cat").images.shape == (1, 3, 16, 16)


def test_edit_and_restore_work_through_the_codec(steered, colour_bars):
    model = dg.load(steered[0], device="cpu")
    image = dg.read_images(colour_bars).images([0])
    mask = torch.zeros(16, 16, dtype=torch.bool)
    mask[3:9, 5:12] = True
    painted = model.edit(image, "down", mask=mask, seed=0).images
    assert_same(painted[..., ~mask], image[..., ~mask])
    assert (painted - image).abs().max() > 0.05
    assert model.edit(image, "down", seed=0).images.shape == image.shape
    assert model.restore(image[..., ::2, ::2], upscale=2, seed=0).images.shape == image.shape
