import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler, UNet2DModel

import driftguide
from driftguide.acceleration.calibration import Calibration
from driftguide.acceleration.choice import Tuner
from driftguide.acceleration.tuned_unet import quantisable_layers
from driftguide.checkpoints import hub
from driftguide.support.tensors import read_tensors
from tests.helpers import assert_same, needs_cifar10, planned

BUILT_IN = Path(driftguide.__file__).parent / "builtin"


@pytest.fixture(scope="module")
def cifar10():
    needs_cifar10()
    return driftguide.load("cifar10", device="cpu")


@torch.no_grad()
def test_the_real_weights_and_their_steps_agree_with_diffusers(cifar10):
    unet = UNet2DModel.from_pretrained(hub.download(hub.CIFAR10.repository)[0]).eval()
    noise = driftguide.Noise(0, range(3), (3, 32, 32))
    x, timesteps = noise.start(), torch.tensor([0, 500, 999])
    assert_same(cifar10.network(x, timesteps), unet(x, timesteps).sample, atol=1e-4)

    x, output = x[1:2], unet(x[1:2], 500).sample
    levels, denoiser = (
        [cifar10.schedule.level(t) for t in (500, 480)],
        driftguide.guided(cifar10.denoiser, clip=True),
    )
    for sampler, scheduler, options in (
        (driftguide.ddpm, DDPMScheduler(), {"generator": torch.Generator().manual_seed(0)}),
        (driftguide.ddim, DDIMScheduler(), {"use_clipped_model_output": True}),
    ):
        scheduler.set_timesteps(50)
        fresh = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
        ours = next(sampler(denoiser, x, levels, lambda _, fresh=fresh: fresh))
        assert_same(ours.x, scheduler.step(output, 500, x, **options).prev_sample, atol=1e-4)


def test_cifar10_makes_the_class_asked_for_in_five_calls(cifar10):
    samples = cifar10.sample(["horse", "ship"], 2)
    found = cifar10.classifier(samples.images, cifar10.schedule.level(0)).argmax(1)
    assert [cifar10.classes[label] for label in found] == ["horse", "ship"]
    assert samples.manifest["network_calls"] == 5


def test_scale_0_and_the_published_algorithms_have_no_directions(cifar10):
    def weight(**options):
        return planned(cifar10, "ship", 1, {"seed": 0, **options}).manifest()["settings"]["directions"]

    assert weight() > 0
    assert weight(scale=0) == weight(cap=0) == weight(sampler="ddpm") == weight(sampler="ddim") == 0
    assert_same(cifar10.sample("ship", 1, scale=0).images, cifar10.sample(n=1).images)


def test_a_cached_model_makes_no_request(cifar10, monkeypatch):
    monkeypatch.setattr(hub, "snapshot_download", lambda *_, **__: pytest.fail("the hub was asked"))
    assert driftguide.load("cifar10").stored.hub == hub.CIFAR10


def test_without_a_network_fashion_samples_and_cifar10_says_what_to_do(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}

    def sample(name):
        command = [sys.executable, "-m", "driftguide", "sample", name, "-n", "1"]
        return subprocess.run(command, env=offline, capture_output=True, text=True)

    failed = sample("cifar10")
    assert (failed.returncode, failed.stderr.count("\n")) == (2, 1)
    assert "hf download google/ddpm-cifar10-32" in failed.stderr
    assert sample("fashion").returncode == 0


def test_fashion_makes_the_class_asked_for():
    model = driftguide.load("fashion", device="cpu")
    assert (
        " ".join(model.classes) == "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot"
    )
    bright = model.sample(["trouser", "sneaker"], 40).images[:, 0] > -0.5
    rows, columns = bright.any(2).sum(1), bright.any(1).sum(1)
    assert ((rows > columns) == torch.tensor([True, False] * 20)).sum() >= 36


@pytest.mark.parametrize("name", ["cifar10", "fashion"])
def test_each_fits_in_ten_megabytes_and_has_a_card(name):
    assert sum(path.stat().st_size for path in (BUILT_IN / name).iterdir()) < 10**7
    assert "driftguide train-classifier" in (BUILT_IN / name / "README.md").read_text(encoding="utf-8")


def test_a_mistyped_folder_is_not_sent_to_the_hub(tmp_path, monkeypatch):
    (tmp_path / "runs").mkdir()
    monkeypatch.setattr(hub, "download", lambda *_: pytest.fail("asked the hub"))
    with pytest.raises(driftguide.InputError, match="runs/pets does not exist"):
        driftguide.load("runs/pets")


def test_the_bundled_calibration_is_that_of_cifar10(cifar10):
    tuner = Tuner(cifar10.network, cifar10.image.shape, cifar10.schedule, cifar10.spec.prediction)
    bundled = Calibration.from_tensors(read_tensors(tuner.bundled_calibration))
    assert bundled.peaks.keys() == quantisable_layers(cifar10.network).keys()
    exact = cifar10.network(bundled.inputs[-1:], bundled.timesteps[-1:])
    assert_same(exact, bundled.outputs[-1:], atol=1e-3)


def test_loading_and_sampling_import_nothing_slow():
    slow = ["torch._dynamo", "sympy", "matplotlib", "pyarrow", "pandas", "scipy", "huggingface_hub"]
    series = Path(__file__).parents[1] / "released/format2/series"
    script = (
        "import sys, driftguide; driftguide.load(sys.argv[1]).sample(n=1, steps=1); "
        "driftguide.sample('fashion', n=1, steps=1); print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", script, series], text=True).split()
    assert not set(slow) & set(imported)
