from pathlib import Path

import pytest
import torch

import driftguide
from driftguide.acceleration.choice import candidates
from driftguide.acceleration.training_unet import for_training
from driftguide.checkpoints.loading import load_denoiser
from driftguide.checkpoints.specs import DenoiserSpec
from driftguide.checkpoints.stored import StoredDenoiser
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.kinds.registry import kind_of
from driftguide.networks.unet import UNet, UNetConfig
from driftguide.sampling.settings import Settings
from driftguide.training.denoiser.fine_tuning import fine_tuning_recipe
from driftguide.training.denoiser.presets import PRESETS
from driftguide.training.loop.optimiser import orthogonalise
from driftguide.tuning.untuned import with_presets
from tests.helpers import TINY, assert_same, checkpoint, needs_cifar10, planned, randomised

FROZEN = ("down.0.block.conv1", "up.2.block.conv2", "upsample.0")
needs_int8 = pytest.mark.skipif(
    candidates(torch.device("cpu")) != ["int8", "bfloat16"], reason="needs 8-bit and 16-bit products"
)


@pytest.fixture(scope="module")
def wide(trained, tmp_path_factory):
    """A model that is wide enough for 8 bits."""
    torch.manual_seed(0)
    config = UNetConfig(channels=1, widths=(128, 128), blocks=1, embedding=16, middle_attention=False)
    image = driftguide.load(trained).image
    schedule = ScheduleSpec(kind="linear", timesteps=1000)
    spec = DenoiserSpec(image=image, schedule=schedule, prediction="epsilon", network=config)
    folder = tmp_path_factory.mktemp("wide")
    StoredDenoiser(spec, randomised(UNet(config))).write(folder)
    return folder


def test_frozen_layers_keep_their_weights_and_a_resumed_run_is_exact(wide, bars):
    options = {"batch_size": 2, "preview_every": 0, "device": "cpu"}
    driftguide.train(bars, "whole", steps=4, start_from=wide, **options)
    driftguide.train(bars, "parts", steps=2, start_from=wide, **options)
    driftguide.train(bars, "parts", steps=4, **options)
    assert_same(checkpoint(Path("parts")), checkpoint(Path("whole")))
    before, after = (driftguide.load(folder).network.state_dict() for folder in (wide, "whole"))
    kept = {name.rpartition(".")[0] for name in before if torch.equal(before[name], after[name])}
    assert kept >= set(FROZEN)
    assert not kept & {"stem", "down.0.block.norm1", "down.1.block.conv1", "out"}


@needs_int8
def test_the_gradient_through_8_bit_layers_is_close_to_the_exact_one(wide):
    unet = load_denoiser(wide, {}).network.requires_grad_()
    for name in FROZEN:
        unet.get_submodule(name).requires_grad_(False)
    fast = for_training(unet, (1, 8, 8), lambda: {name: torch.ones(128) for name in FROZEN})
    x = torch.randn(4, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    learning = [weight for weight in unet.parameters() if weight.requires_grad]
    exact, found = (
        torch.cat([part.flatten() for part in torch.autograd.grad((output - x).square().sum(), learning)])
        for output in (network(x, torch.tensor([5, 100, 400, 900])) for network in (unet, fast))
    )
    assert 0 < (found - exact).norm() < 0.05 * exact.norm()


def test_orthogonalising_in_16_bits_is_stable_on_a_matrix_of_low_rank():
    rng = torch.Generator().manual_seed(0)
    matrices = (
        torch.randn(3, 64, 64, generator=rng)
        * torch.logspace(0, -4, 64)
        @ torch.randn(64, 300, generator=rng)
    )
    found = orthogonalise(matrices, torch.bfloat16).float()
    assert torch.linalg.svdvals(found).max() < 1.5
    assert (found - orthogonalise(matrices)).norm() < 0.25 * found.norm()


def test_qualities_get_gentler_and_start_higher_for_images_of_stronger_contrast():
    needs_cifar10()
    base = load_denoiser("cifar10", {})
    backbone = base.backbone(torch.device("cpu"), "cifar10")
    stronger = backbone.spectrum.model_copy(
        update={"coarse": (4 * torch.tensor(backbone.spectrum.coarse)).tolist()}
    )
    same, higher = (
        fine_tuning_recipe(base, "fingerprint", base.spec.image, spectrum, on_cpu=True).qualities
        for spectrum in (backbone.spectrum, stronger)
    )
    presets = backbone.tuned_presets
    gentle = {"eta": 0.8, "autoguidance": 0, "snapshot_guidance": 0.5}
    assert {name: Settings(**values) for name, values in same.items()} == {
        "fast": presets["fast"],
        "balanced": presets["balanced"].changed(steps=10, **gentle),
        "best": presets["best"].changed(**gentle),
    }
    stored = with_presets(
        base.spec.model_copy(update={"qualities": same}), kind_of(base.spec.image), clip=True
    )
    assert [stored.qualities[name]["snapshot_guidance"] for name in same] == [1, 0.5, 0.5]
    tops = [backbone.schedule.level(found["balanced"]["span"][1]).log_snr for found in (same, higher)]
    assert (tops[0] - tops[1]).exp() == pytest.approx(4, rel=0.02)


def test_a_fine_tuned_model_samples_with_its_bases_qualities(trained, bars):
    quality = {"steps": 3, "span": [5, 600], "polish_steps": 1}
    load_denoiser(trained, {}).described(qualities={"balanced": quality}).write(Path("base"))
    driftguide.train(bars, "tuned", steps=1, start_from="base", batch_size=2)
    assert driftguide.load("tuned").resolve_settings().steps == 3


def test_the_base_is_kept_as_the_snapshot_and_sampling_moves_away_from_it(trained, bars):
    driftguide.train(bars, "tuned", steps=2, start_from=trained, batch_size=2)
    driftguide.train(bars, "tuned", steps=4)
    driftguide.convert("tuned", "copy")
    settings = {"n": 2, "steps": 1, "span": (300, 300), "autoguidance": 0, "clip": False}
    tuned = driftguide.load("copy")
    base = driftguide.load(trained)
    assert_same(tuned.backbone.snapshot.network.state_dict(), base.network.state_dict())
    level = tuned.schedule.level(300)
    plan = planned(tuned, None, 2, {"seed": 0, **settings}).job.plan
    x = next(plan.walk(range(2))).x
    strong, weak = tuned.denoiser(x, level).x0, base.denoiser(x, level).x0
    assert (strong - weak).abs().max() > 0.01
    samples = tuned.sample(**settings, snapshot_guidance=2)
    assert_same(samples.images, (3 * strong - 2 * weak).clamp(-1, 1), atol=1e-4)
    assert samples.manifest["network_calls"] == 2


def test_a_run_from_nothing_gains_its_snapshot_across_a_resume(bars, trained, monkeypatch):
    tiny = PRESETS["tiny"]
    early = tiny._replace(defaults=lambda image: tiny.defaults(image).changed(snapshot_step=3))
    monkeypatch.setitem(PRESETS, "tiny", early)
    weights = {}
    for steps in (2, 3, 5):
        driftguide.train(bars, "run", steps=steps, **TINY)
        model = driftguide.load("run")
        weights[steps] = model.network.state_dict()
        assert model.resolve_settings().snapshot_guidance == (steps > 2)
    assert_same(model.backbone.snapshot.network.state_dict(), weights[3])
    with pytest.raises(driftguide.InputError, match="needs a snapshot"):
        driftguide.load(trained).sample(snapshot_guidance=1)
