"""Writing a denoiser as a diffusers pipeline, without diffusers."""

from pathlib import Path
from typing import Any

from driftguide.checkpoints.diffusers_files import CONFIG, INDEX, SCHEDULER, WEIGHTS
from driftguide.checkpoints.diffusers_names import their_name
from driftguide.checkpoints.diffusers_schedulers import TARGETS
from driftguide.checkpoints.specs import DenoiserSpec
from driftguide.checkpoints.stored import StoredDenoiser
from driftguide.networks.unet import UNetConfig
from driftguide.support.errors import InputError
from driftguide.support.files import write_json
from driftguide.support.tensors import write_tensors

# For each of our ways to resample: diffusers' name for it, and its blocks without attention.
_RESAMPLING = {
    "convolution": ("conv", "DownBlock2D", "UpBlock2D"),
    "residual": ("resnet", "ResnetDownsampleBlock2D", "ResnetUpsampleBlock2D"),
}


def write_pipeline(denoiser: StoredDenoiser, folder: Path, *, clip: bool) -> None:
    spec = denoiser.spec
    _check_expressible(spec)
    weights = denoiser.network.state_dict()
    renamed = {their_name(name, spec.network.blocks): tensor for name, tensor in weights.items()}
    write_tensors(folder / "unet" / f"{WEIGHTS}.safetensors", renamed)
    write_json(folder / "scheduler" / SCHEDULER, _scheduler_fields(spec, clip))
    parts = {"scheduler": ["diffusers", "DDPMScheduler"], "unet": ["diffusers", "UNet2DModel"]}
    write_json(folder / INDEX, {"_class_name": "DDPMPipeline"} | parts)
    # This comes last: it is what makes a folder a pipeline.
    write_json(folder / "unet" / CONFIG, _unet_fields(spec))


def _check_expressible(spec: DenoiserSpec) -> None:
    config = spec.network
    obstacles = {
        "patch": config.patch != 1,
        "input_skip": config.input_skip,
        "time_width": config.time_width not in (None, config.widths[0]),
        "time_scale": config.time_scale != 1,
        "heads": config.heads is not None and len(_head_widths(config)) > 1,
        "middle_attention_groups": config.middle_attention_groups is None and not config.scale_shift,
    }
    described = [f"'{name}' = {getattr(config, name)}" for name, holds in obstacles.items() if holds]
    _, height, width = spec.image.shape
    halvings = len(config.widths) - 1
    if height % 2**halvings or width % 2**halvings:
        described.append(f"an 'image' of {height}×{width}, which does not halve {halvings} times")
    if described:
        raise InputError(
            f"diffusers' UNet2DModel cannot express {' or '.join(described)}. "
            "`driftguide train `preset` diffusers` makes a model that it can."
        )


def _unet_fields(spec: DenoiserSpec) -> dict[str, Any]:
    config = spec.network
    channels, height, width = spec.image.shape
    levels = range(len(config.widths))
    resampling, down, up = _RESAMPLING[config.resample]
    return {
        "_class_name": "UNet2DModel",
        "sample_size": height if height == width else [height, width],
        "in_channels": channels,
        "out_channels": channels * (2 if config.learned_variance else 1),
        "block_out_channels": config.widths,
        "down_block_types": ["AttnDownBlock2D" if at in config.down_attention else down for at in levels],
        "up_block_types": ["AttnUpBlock2D" if at in config.up_attention else up for at in levels[::-1]],
        "layers_per_block": config.blocks,
        "time_embedding_dim": config.embedding,
        "flip_sin_to_cos": config.cosines_first,
        "freq_shift": config.frequency_shift,
        "downsample_padding": config.downsample_padding,
        "downsample_type": resampling,
        "upsample_type": resampling,
        "attention_head_dim": min(_head_widths(config), default=None) if config.heads else config.head_width,
        "add_attention": config.middle_attention,
        "norm_num_groups": config.groups,
        "attn_norm_num_groups": config.middle_attention_groups,
        "norm_eps": config.norm_eps,
        "dropout": config.dropout,
        "resnet_time_scale_shift": "scale_shift" if config.scale_shift else "default",
        "num_class_embeds": config.label_rows or None,
    }


def _head_widths(config: UNetConfig) -> set[int]:
    return {width // config.head_count(width, up=up) for width, up in config.attended()}


def _scheduler_fields(spec: DenoiserSpec, clip: bool) -> dict[str, Any]:
    betas = spec.schedule.build().betas.tolist()
    schedules: dict[str, dict[str, Any]] = {
        "linear": {"beta_schedule": "linear", "beta_start": betas[0], "beta_end": betas[-1]},
        "cosine": {"beta_schedule": "squaredcos_cap_v2"},
        "given": {"trained_betas": betas},
    }
    return schedules[spec.schedule.kind] | {
        "_class_name": "DDPMScheduler",
        "num_train_timesteps": len(betas),
        "prediction_type": {ours: theirs for theirs, ours in TARGETS.items()}[spec.prediction],
        "variance_type": "learned_range" if spec.network.learned_variance else "fixed_small",
        "clip_sample": clip,
    }
