import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import driftguide
from driftguide import DivergedError, InputError
from driftguide.data.pixels import quantise
from driftguide.networks.unet import UNet
from driftguide.sampling.registry import SAMPLERS
from tests.helpers import assert_same

EVERY_WAY = [{"sampler": name} for name in SAMPLERS if name != "smc"] + [{"sampler": "ddpm", "form": "score"}]


def standing(images):
    """Whether each image's bar runs down, judged without any network."""
    return (images.mean(2).flatten(1).std(1) > images.mean(3).flatten(1).std(1)).float()


@pytest.mark.parametrize("way", EVERY_WAY, ids=str)
def test_scale_zero_is_unguided_and_scale_one_is_not(model, way):
    unguided = model.sample(n=2, steps=5, **way).images
    assert_same(model.sample("down", 2, steps=5, scale=0, **way).images, unguided)
    assert not torch.allclose(model.sample("down", 2, steps=5, scale=1, **way).images, unguided, atol=1e-3)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_samplers_defaults_make_the_class_asked_for(model, sampler):
    pairs = 10 if sampler == "smc" else 40  # Each of its images takes many particles.
    found = standing(model.sample(["down", "across"], 2 * pairs, sampler=sampler).images)
    assert (found == torch.tensor([1, 0] * pairs)).float().mean() >= 0.7


def test_unguided_samples_hold_both_classes_and_keep_the_background(model):
    images = model.sample(n=40).images
    assert 0.2 < standing(images).mean() < 0.8
    assert images.flatten(1).median(1).values.abs().max() < 0.1


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_53_steps_make_53_network_calls(model, sampler, monkeypatch):
    images, forward = [], UNet.forward
    monkeypatch.setattr(
        UNet,
        "forward",
        lambda self, x, *more, **named: images.append(len(x)) or forward(self, x, *more, **named),
    )
    manifest = model.sample("down", 1, sampler=sampler, steps=53).manifest
    assert (len(images), sum(images)) == (53, manifest["network_calls"])


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_an_image_depends_on_its_seed_and_index_and_not_on_the_batch(model, sampler):
    def sample(n, **options):
        return model.sample("all", n, sampler=sampler, steps=6, **options).images

    together = sample(5, batch_size=5)
    assert_same(sample(5, batch_size=2), together, atol=1e-3)
    assert_same(sample(3, batch_size=1), together[:3], atol=1e-3)
    assert not torch.allclose(sample(5, seed=1), together, atol=0.1)


def test_loading_and_sampling_work_in_inference_mode(trained, model):
    with torch.inference_mode():
        found = driftguide.load(trained, device="cpu").sample("down", 2, steps=3)
    assert_same(found.images, model.sample("down", 2, steps=3).images)


def test_a_users_own_guide_steers(model):
    def left_is_bright(x, level):
        return x[..., 1:3].mean((1, 2, 3))

    plain, steered = model.sample(n=64).images, model.sample(n=64, guide=left_is_bright).images
    assert steered[..., 1:3].mean() > plain[..., 1:3].mean() + 0.2


def test_a_saved_run_reads_back_and_repeats_from_its_manifest(model, tmp_path):
    samples = model.sample(["down", "ACROSS "], 3, seed=7, steps=4, sampler="ddim", eta=0.5)
    samples.save("out")
    assert samples._repr_png_() == (tmp_path / "out/grid.png").read_bytes()
    assert np.array_equal(Image.open("out/images/across/1.png"), quantise(samples.images[1])[..., 0])
    assert driftguide.read_images("out").class_counts == {"across": 1, "down": 2}
    saved = json.loads((tmp_path / "out/manifest.json").read_text())
    again = driftguide.load(saved["model"], classifier=saved["classifier"], device=saved["device"])
    assert_same(
        again.sample(saved["classes"], saved["n"], seed=saved["seed"], **saved["settings"]).images,
        samples.images,
    )


def test_pixels_are_rounded_and_not_truncated():
    assert quantise(torch.tensor([[[99.6, 99.4]]]) / 127.5 - 1).flatten().tolist() == [100, 99]


def test_images_are_written_as_they_finish_and_survive_an_interruption(model, tmp_path):
    def interrupting(x, level):
        if (tmp_path / "out/images/1.png").exists():
            raise KeyboardInterrupt
        return x.sum((1, 2, 3))

    with pytest.raises(KeyboardInterrupt):
        model.sample_to("out", n=10**9, batch_size=2, steps=2, guide=interrupting)
    assert (
        json.loads((tmp_path / "out/manifest.json").read_text())["count"]
        == len(driftguide.read_images("out"))
        == 2
    )


def test_a_nan_sample_is_an_error_and_never_a_png(model, tmp_path):
    with pytest.raises(DivergedError, match="not finite"):
        model.sample_to("out", n=2, steps=2, guide=lambda x, level: x.sum((1, 2, 3)) * torch.nan)
    assert not (tmp_path / "out").exists()


def test_class_names_stay_inside_the_output_folder(trained, tmp_path):
    path = shutil.copytree(trained, tmp_path / "model") / "classifier.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"classes": ["../../up", ".."]}))
    driftguide.load(path).sample_to("a/out", "all", 2, steps=1)
    found = {
        file.relative_to(tmp_path / "a/out").parent.parent.name for file in (tmp_path / "a").rglob("?.png")
    }
    assert found == {"images"}
    assert len(list((tmp_path / "a/out/images").iterdir())) == 2


def test_a_misspelt_setting_is_refused(model):
    with pytest.raises(InputError, match=r"no option 'scael'\. Did you mean `scale`"):
        model.sample("down", scael=3)


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_an_accelerator_agrees_with_the_cpu_and_trains(bars, trained, model, device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"needs {device}")
    found = driftguide.load(trained, device=device).sample("all", 4, steps=5).images
    assert_same(found, model.sample("all", 4, steps=5).images, atol=0.05)
    assert driftguide.train(bars, "run", steps=3, objective="hybrid", device=device)["step"] == 3
    for kind in ("convolutional", "feature-head"):
        assert driftguide.train_classifier(bars, "run", kind, kind=kind, steps=3, device=device)["step"] == 3
