from pathlib import Path

import pytest
import torch
from diffusers import DDPMPipeline, DDPMScheduler, ScoreSdeVeScheduler, UNet2DModel

import driftguide
from driftguide import InputError, Schedule
from tests.helpers import assert_same, randomised, write_bars
from tests.models.openai_layout import openai_state


@torch.no_grad()
def assert_exports(model, labels=None):
    driftguide.convert(model, "exported", to="diffusers")
    pipeline, back = DDPMPipeline.from_pretrained("exported"), driftguide.load("exported", device="cpu")
    x, timesteps = torch.randn(2, *model.image.shape), torch.tensor([3, 400])
    ours = model.network(x, timesteps, labels)
    assert ours.std() > 0.1
    assert_same(pipeline.unet(x, timesteps, labels).sample, ours, atol=1e-4)
    assert_same(back.network(x, timesteps, labels), ours, atol=1e-5)
    assert_same(pipeline.scheduler.alphas_cumprod, model.schedule.alpha_bars.float(), atol=1e-6)
    assert back.spec.prediction == model.spec.prediction
    return pipeline


@pytest.mark.parametrize("options", [{}, {"conditional": True, "objective": "hybrid", "timesteps": 500}])
def test_the_diffusers_preset_exports(options):
    data = write_bars(Path("data"), each=2, shape=(10, 20))
    driftguide.train(data, "run", preset="diffusers", steps=1, batch_size=2, device="cpu", **options)
    model = driftguide.load("run", device="cpu")
    randomised(model.network)
    pipeline = assert_exports(model, torch.tensor([0, 2]) if options else None)
    assert pipeline.scheduler.config.prediction_type == "v_prediction"
    if not options:
        assert pipeline(num_inference_steps=2, output_type="np").images.shape == (1, 10, 20, 1)


@pytest.mark.parametrize("residual", [True, False])
@pytest.mark.parametrize("heads", ["--num_head_channels 16", "--num_heads 2 --noise_schedule cosine"])
def test_openai_models_export(residual, heads):
    torch.save(openai_state(32, 1, (1, 2, 2), (1,), classes=3, residual=residual), "model.pt")
    model = driftguide.load("model.pt", flags=f"--image_size 8 {heads}", device="cpu")
    assert_exports(model, torch.tensor([0, 2]))


def test_what_diffusers_cannot_express_is_refused_by_name(cli):
    assert (
        "'patch' = 2 or 'input_skip'"
        in cli("convert", "fashion", "--to", "diffusers", "--out", "o", code=2).err
    )
    torch.save(openai_state(64, 1, (0.5, 1), (0,)), "model.pt")
    flags = "--image_size 8 --diffusion_steps 100 --rescale_timesteps True"
    message = cli("convert", "model.pt", "--flags", flags, "--to", "diffusers", "--out", "o", code=2).err
    assert all(f"'{field}'" in message for field in ("time_width", "time_scale", "heads"))
    assert not Path("o").exists()


def test_an_export_leaves_any_other_pipeline_alone(cli):
    Path("other").mkdir()
    Path("other/model_index.json").write_text("{}")
    assert "would be lost" in cli("convert", "fashion", "--to", "diffusers", "--out", "other", code=2).err


def test_a_wrapped_diffusers_unet_samples_as_the_loaded_one_does():
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    unet = randomised(UNet2DModel(8, block_out_channels=(32, 32), layers_per_block=1, **blocks))
    scheduler = DDPMScheduler(prediction_type="v_prediction")
    DDPMPipeline(unet, scheduler).save_pretrained("saved")
    wrapped, loaded = driftguide.wrap(unet, scheduler, device="cpu"), driftguide.load("saved", device="cpu")
    assert_same(wrapped.sample(n=2, steps=3).images, loaded.sample(n=2, steps=3).images, atol=1e-3)


def test_a_plain_module_is_wrapped():
    class AlwaysGray(torch.nn.Module):
        def forward(self, x, timesteps):
            return torch.full_like(x, 0.25)

    model = driftguide.wrap(AlwaysGray(), Schedule.cosine(50), prediction="x0", shape=(1, 3, 5))
    assert_same(model.sample(n=1).images, torch.full((1, 1, 3, 5), 0.25))
    with pytest.raises(InputError, match="wrong guess"):
        driftguide.wrap(AlwaysGray(), Schedule.cosine(50))
    with pytest.raises(InputError, match="no DDPM schedule"):
        driftguide.wrap(AlwaysGray(), ScoreSdeVeScheduler(), shape=(1, 3, 5))
    with pytest.raises(InputError, match="wrapped network"):
        driftguide.convert(model, "out")
