import json
import os
import shutil

import pytest
import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from safetensors.torch import load_file

import driftguide
from driftguide import InputError
from tests.helpers import assert_same, randomised

SMALL = {
    "sample_size": 8,
    "block_out_channels": (16, 32),
    "norm_num_groups": 4,
    "layers_per_block": 1,
    "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
    "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
}
WEIGHTS = "unet/diffusion_pytorch_model.safetensors"


def save(folder, scheduler=None, **changes):
    unet = randomised(UNet2DModel(**SMALL | changes))
    DDPMPipeline(unet, scheduler or DDPMScheduler()).save_pretrained(folder)
    return unet


def edit(path, **changes):
    values = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({name: value for name, value in values.items() if value != "drop"}))


@torch.no_grad()
def assert_parity(folder, unet):
    model = driftguide.load(folder, device="cpu")
    x, timesteps = torch.randn(3, *model.image.shape), torch.tensor([0, 321, 999])
    assert_same(model.network(x, timesteps), unet(x, timesteps).sample, atol=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"flip_sin_to_cos": False, "freq_shift": 1},
        {"norm_eps": 0.1},
        {"downsample_padding": 0},
        {"attention_head_dim": None},
        {"resnet_time_scale_shift": "scale_shift"},
        {"resnet_time_scale_shift": "scale_shift", "attn_norm_num_groups": 2},
        {"add_attention": False, "layers_per_block": 2, "time_embedding_dim": 24, "dropout": 0.5},
        {"in_channels": 1, "out_channels": 2, "sample_size": (8, 12)},
        {"down_block_types": ("AttnDownBlock2D", "DownBlock2D")},
    ],
    ids=str,
)
def test_the_unet_agrees_with_diffusers(tmp_path, changes):
    assert_parity(tmp_path, save(tmp_path, **changes))


def test_a_flat_folder_with_old_names_a_bin_file_and_missing_fields(tmp_path):
    unet, flat = save(tmp_path / "new"), tmp_path / "old"
    flat.mkdir()
    for name in ("unet/config.json", "scheduler/scheduler_config.json"):
        shutil.copy(tmp_path / "new" / name, flat)
    absent = ("flip_sin_to_cos", "freq_shift", "norm_eps", "downsample_padding", "attention_head_dim")
    edit(flat / "config.json", **dict.fromkeys(absent, "drop"))
    tensors = load_file(tmp_path / "new" / WEIGHTS)
    for new, old in {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}.items():
        tensors = {name.replace(new, old): value for name, value in tensors.items()}
    torch.save(tensors, flat / "diffusion_pytorch_model.bin")
    assert_parity(flat, unet)
    assert_parity(flat / "diffusion_pytorch_model.bin", unet)


@pytest.mark.parametrize(
    "options",
    [
        {"beta_schedule": "squaredcos_cap_v2"},
        {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012},
        {"beta_schedule": "sigmoid"},
        {"num_train_timesteps": 500},
        {"trained_betas": [0.5] * 12, "num_train_timesteps": 12},
    ],
    ids=str,
)
def test_schedules_agree_with_diffusers(tmp_path, options):
    scheduler = DDPMScheduler(**options)
    save(tmp_path, scheduler)
    assert_same(driftguide.load(tmp_path).schedule.alpha_bars.float(), scheduler.alphas_cumprod, atol=1e-6)


def test_the_prediction_target_and_clipping_are_taken_over(tmp_path):
    save(tmp_path, DDPMScheduler(prediction_type="v_prediction", clip_sample=False))
    facts = driftguide.inspect(tmp_path)
    assert (facts["denoiser"]["prediction"], facts["defaults"]["clip"]) == ("v", False)


@pytest.mark.parametrize(
    ("file", "field", "value"),
    [
        ("unet/config.json", "center_input_sample", True),
        ("unet/config.json", "act_fn", "mish"),
        ("unet/config.json", "time_embedding_type", "fourier"),
        ("unet/config.json", "mid_block_scale_factor", 1.41),
        ("unet/config.json", "down_block_types", ["SkipDownBlock2D", "DownBlock2D"]),
        ("unet/config.json", "class_embed_type", "timestep"),
        ("unet/config.json", "upsample_type", "resnet"),
        ("unet/config.json", "a_field_from_the_future", 1),
        ("unet/config.json", "_class_name", "UNet2DConditionModel"),
        ("scheduler/scheduler_config.json", "rescale_betas_zero_snr", True),
        ("scheduler/scheduler_config.json", "beta_schedule", "laplace"),
        ("scheduler/scheduler_config.json", "_class_name", "ScoreSdeVeScheduler"),
        ("model_index.json", "vqvae", ["diffusers", "VQModel"]),
    ],
)
def test_what_is_unsupported_is_refused_by_name(tmp_path, field, file, value):
    save(tmp_path)
    edit(tmp_path / file, **{field: value})
    with pytest.raises(InputError, match=f"'{field}"):
        driftguide.load(tmp_path)


def test_a_missing_scheduler_is_never_guessed(tmp_path):
    save(tmp_path)
    shutil.rmtree(tmp_path / "scheduler")
    with pytest.raises(InputError, match="schedule is unknown"):
        driftguide.load(tmp_path)


def test_a_config_far_larger_than_its_weights_allocates_nothing(tmp_path):
    save(tmp_path)
    edit(tmp_path / "unet/config.json", block_out_channels=[2**20, 2**20])
    with pytest.raises(InputError, match="does not fit the configuration"):
        driftguide.load(tmp_path)


def test_code_in_a_weights_file_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    save(tmp_path)
    (tmp_path / WEIGHTS).unlink()
    torch.save({"conv_in.weight": Trap()}, (tmp_path / WEIGHTS).with_suffix(".bin"))
    with pytest.raises(InputError, match="could run code"):
        driftguide.load(tmp_path)
    assert not (tmp_path / "ran").exists()
