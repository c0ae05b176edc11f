"""Reading a diffusers pipeline of a `UNet2DModel` and a scheduler, without diffusers."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import torch
from pydantic import ConfigDict, Field, PositiveInt, model_validator

from driftguide.checkpoints.diffusers_names import our_name
from driftguide.checkpoints.specs import DenoiserSpec
from driftguide.checkpoints.stored import StoredDenoiser, with_weights
from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.schedule import MOST_TIMESTEPS, ScheduleSpec
from driftguide.networks.unet import UNet, UNetConfig
from driftguide.sampling.settings import DEFAULTS
from driftguide.support.errors import InputError
from driftguide.support.files import read_json
from driftguide.support.records import Record
from driftguide.support.tensors import read_tensors

WEIGHTS = "diffusion_pytorch_model"
TARGETS = {"epsilon": "epsilon", "sample": "x0", "v_prediction": "v"}
BETA_SCHEDULERS = re.compile(r"(DDPM|DDIM|PNDM|DPMSolver|DEIS|UniPC|Euler|Heun|LMS|KDPM2|RePaint|SASolver)")


class _UNetFields(Record):
    """With diffusers' defaults. A `Literal` lists all that is supported; other values are refused."""

    sample_size: PositiveInt | tuple[PositiveInt, PositiveInt]
    in_channels: Literal[1, 3] = 3
    out_channels: int = 3
    block_out_channels: tuple[PositiveInt, ...] = (224, 448, 672, 896)
    down_block_types: tuple[Literal["DownBlock2D", "AttnDownBlock2D", "ResnetDownsampleBlock2D"], ...] = (
        "DownBlock2D",
        *["AttnDownBlock2D"] * 3,  # type: ignore[arg-type]
    )
    up_block_types: tuple[Literal["UpBlock2D", "AttnUpBlock2D", "ResnetUpsampleBlock2D"], ...] = (
        *["AttnUpBlock2D"] * 3,  # type: ignore[arg-type]
        "UpBlock2D",
    )
    layers_per_block: PositiveInt = 2
    time_embedding_dim: PositiveInt | None = None
    flip_sin_to_cos: bool = True
    freq_shift: float = 0
    downsample_padding: Literal[0, 1] = 1
    attention_head_dim: PositiveInt | None = 8
    add_attention: bool = True
    norm_num_groups: PositiveInt = 32
    attn_norm_num_groups: PositiveInt | None = None
    norm_eps: float = 1e-5
    dropout: float = 0.0
    resnet_time_scale_shift: Literal["default", "scale_shift"] = "default"
    num_train_timesteps: int | None = None
    act_fn: Literal["silu", "swish"] = "silu"
    center_input_sample: Literal[False] = False
    time_embedding_type: Literal["positional"] = "positional"
    mid_block_type: Literal["UNetMidBlock2D"] = "UNetMidBlock2D"
    mid_block_scale_factor: Annotated[float, Field(ge=1, le=1)] = 1
    downsample_type: Literal["conv", "resnet"] = "conv"
    upsample_type: Literal["conv", "resnet"] = "conv"
    class_embed_type: None = None
    num_class_embeds: Annotated[int, Field(gt=0, le=100_000)] | None = None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if not len(self.down_block_types) == len(self.up_block_types) == len(self.block_out_channels) > 0:
            raise ValueError("down_block_types, up_block_types and block_out_channels differ in length")
        if self.out_channels not in (self.in_channels, 2 * self.in_channels):
            raise ValueError("out_channels must equal in_channels, or twice that for a learned variance")
        if len(self._resampling()) > 1:
            raise ValueError(
                "'downsample_type', 'upsample_type' and the blocks mix conv and resnet resampling"
            )
        return self

    def _resampling(self) -> set[str]:
        sides = ((self.down_block_types, self.downsample_type), (self.up_block_types, self.upsample_type))
        return {
            chosen if "Attn" in block else "resnet" if "Resnet" in block else "conv"
            for blocks, chosen in sides
            for block in blocks[:-1]
        }

    def translated(self) -> dict[str, Any]:
        scale_shift = self.resnet_time_scale_shift == "scale_shift"
        return {
            "channels": self.in_channels,
            "widths": self.block_out_channels,
            "blocks": self.layers_per_block,
            "embedding": self.time_embedding_dim or 4 * self.block_out_channels[0],
            "groups": self.norm_num_groups,
            "norm_eps": self.norm_eps,
            "scale_shift": scale_shift,
            "dropout": self.dropout,
            "down_attention": [at for at, kind in enumerate(self.down_block_types) if "Attn" in kind],
            "up_attention": [at for at, kind in enumerate(self.up_block_types[::-1]) if "Attn" in kind],
            "middle_attention": self.add_attention,
            "middle_attention_groups": self.attn_norm_num_groups
            or (None if scale_shift else self.norm_num_groups),
            "head_width": self.attention_head_dim,
            "cosines_first": self.flip_sin_to_cos,
            "frequency_shift": self.freq_shift,
            "downsample_padding": self.downsample_padding,
            "resample": "residual" if "resnet" in self._resampling() else "convolution",
            "class_count": self.num_class_embeds or 0,
            "null_label": self.num_class_embeds is None,
            "learned_variance": self.out_channels != self.in_channels,
        }


class SchedulerFields(Record):
    """What defines the process. The remaining fields set up diffusers' own samplers."""

    model_config = ConfigDict(extra="ignore")

    num_train_timesteps: Annotated[int, Field(ge=2, le=MOST_TIMESTEPS)] = 1000
    beta_start: Annotated[float, Field(gt=0)] = 1e-4
    beta_end: Annotated[float, Field(gt=0)] = 0.02
    beta_schedule: Literal["linear", "scaled_linear", "squaredcos_cap_v2", "sigmoid"] = "linear"
    trained_betas: list[float] | None = None
    prediction_type: Literal["epsilon", "sample", "v_prediction"] = "epsilon"
    predict_epsilon: Literal[True] = True
    variance_type: (
        Literal["fixed_small", "fixed_small_log", "fixed_large", "fixed_large_log", "learned_range"] | None
    ) = None
    clip_sample: bool = True
    clip_sample_range: Annotated[float, Field(ge=1, le=1)] = 1
    thresholding: Literal[False] = False
    rescale_betas_zero_snr: Literal[False] = False

    def process(self) -> dict[str, Any]:
        return {
            "schedule": self.schedule(),
            "prediction": TARGETS[self.prediction_type],
            "recommended": {} if self.clip_sample else {name: {"clip": False} for name in DEFAULTS},
        }

    def schedule(self) -> ScheduleSpec:
        count, start, end = self.num_train_timesteps, self.beta_start, self.beta_end
        if self.trained_betas is not None:
            return ScheduleSpec.of(torch.tensor(self.trained_betas, dtype=torch.float64))
        if self.beta_schedule == "squaredcos_cap_v2":
            return ScheduleSpec(kind="cosine", timesteps=count)
        if (self.beta_schedule, count, start, end) == ("linear", 1000, 1e-4, 0.02):
            return ScheduleSpec(kind="linear", timesteps=count)
        ramp = torch.linspace(0, 1, count, dtype=torch.float64)
        if self.beta_schedule == "scaled_linear":
            return ScheduleSpec.of((start**0.5 + (end**0.5 - start**0.5) * ramp).square())
        ramp = torch.sigmoid(12 * ramp - 6) if self.beta_schedule == "sigmoid" else ramp
        return ScheduleSpec.of(start + (end - start) * ramp)


class PipelineFiles(NamedTuple):
    config: Path
    scheduler: Path
    weights: Path

    @classmethod
    def in_folder(cls, folder: Path) -> "PipelineFiles":
        """Where the files should be, in the nested layout or the flat one."""
        nested = (folder / "unet" / "config.json").is_file()
        unet, scheduler = (folder / "unet", folder / "scheduler") if nested else (folder, folder)
        names = [WEIGHTS + suffix for suffix in (".safetensors", ".bin", ".fp16.safetensors")]
        weights = next((name for name in names if (unet / name).is_file()), names[0])
        return cls(unet / "config.json", scheduler / "scheduler_config.json", unet / weights)


def is_pipeline(folder: Path) -> bool:
    """`config.json` alone is not enough: a folder of data may have one."""
    config, *others = PipelineFiles.in_folder(folder)
    return config.is_file() and any(path.is_file() for path in others)


def read_pipeline(folder: Path) -> StoredDenoiser:
    files = PipelineFiles.in_folder(folder)
    _refuse_latent_models(folder)
    unet = _UNetFields.parse(_fields(files.config, re.compile("UNet2DModel$")), f"Unsupported {files.config}")
    if not files.scheduler.is_file():
        raise InputError(
            f"{files.scheduler} is missing, so the schedule is unknown. Give the whole pipeline."
        )
    scheduler = SchedulerFields.parse(
        _fields(files.scheduler, BETA_SCHEDULERS), f"Unsupported {files.scheduler}"
    )
    height, width = (unet.sample_size,) * 2 if isinstance(unet.sample_size, int) else unet.sample_size
    config = UNetConfig.parse(unet.translated(), f"Unsupported {files.config}")
    image = {"channels": unet.in_channels, "height": height, "width": width}
    described = scheduler.process() | {
        "image": ImageFormat.parse(image, f"sample_size in {files.config}"),
        "network": config,
        "classes": [str(label) for label in range(config.class_count)] or None,
    }
    tensors = {
        our_name(str(name), config.blocks): value for name, value in read_tensors(files.weights).items()
    }
    network = with_weights(lambda: UNet(config), tensors, files.weights)
    return StoredDenoiser(DenoiserSpec.parse(described, str(folder)), network)


def _refuse_latent_models(folder: Path) -> None:
    index = folder / "model_index.json"
    if index.is_file() and (extra := {"vae", "vqvae", "text_encoder", "mel"} & read_json(index).keys()):
        raise InputError(
            f"{index} has the unsupported component '{min(extra)}'. Use a model that works on pixels."
        )


def _fields(path: Path, supported: re.Pattern[str]) -> dict[str, Any]:
    values = read_json(path)
    if "_class_name" in values and not supported.match(str(values["_class_name"])):
        raise InputError(
            f"Unsupported {path}: '_class_name' cannot be {values['_class_name']}. "
            "Use a UNet2DModel with a DDPM-style scheduler."
        )
    return {name: value for name, value in values.items() if not name.startswith("_")}
