"""Reading a diffusers pipeline of a `UNet2DModel` and a scheduler, without diffusers."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from driftguide.checkpoints import diffusers_files as files
from driftguide.checkpoints.diffusers_names import our_name
from driftguide.checkpoints.diffusers_schedulers import listed_scheduler, read_process
from driftguide.checkpoints.specs import DenoiserSpec
from driftguide.checkpoints.stored import StoredDenoiser, with_weights
from driftguide.data.pixels import ImageFormat
from driftguide.networks.unet import UNet, UNetConfig
from driftguide.support.errors import InputError
from driftguide.support.files import read_json
from driftguide.support.records import Record
from driftguide.support.tensors import without_wrappers

# diffusers' EMAModel saves its own state among the network's fields.
_EMA_FIELDS = {
    "decay",
    "min_decay",
    "optimization_step",
    "update_after_step",
    "use_ema_warmup",
    "inv_gamma",
    "power",
}
_DownBlocks = tuple[Literal["DownBlock2D", "AttnDownBlock2D", "ResnetDownsampleBlock2D"], ...]
_UpBlocks = tuple[Literal["UpBlock2D", "AttnUpBlock2D", "ResnetUpsampleBlock2D"], ...]


class _UNetFields(Record):
    """The config of a UNet2DModel, with diffusers' defaults. A `Literal` lists all supported values."""

    sample_size: PositiveInt | tuple[PositiveInt, PositiveInt]
    in_channels: Literal[1, 3] = 3
    out_channels: int = 3
    block_out_channels: tuple[PositiveInt, ...] = (224, 448, 672, 896)
    down_block_types: _DownBlocks = ("DownBlock2D", "AttnDownBlock2D", "AttnDownBlock2D", "AttnDownBlock2D")
    up_block_types: _UpBlocks = ("AttnUpBlock2D", "AttnUpBlock2D", "AttnUpBlock2D", "UpBlock2D")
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
        """The same network, as the fields of our `UNetConfig`."""
        scale_shift = self.resnet_time_scale_shift == "scale_shift"
        usual_groups = None if scale_shift else self.norm_num_groups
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
            "middle_attention_groups": self.attn_norm_num_groups or usual_groups,
            "head_width": self.attention_head_dim,
            "cosines_first": self.flip_sin_to_cos,
            "frequency_shift": self.freq_shift,
            "downsample_padding": self.downsample_padding,
            "resample": "residual" if "resnet" in self._resampling() else "convolution",
            "class_count": self.num_class_embeds or 0,
            "null_label": self.num_class_embeds is None,
            "learned_variance": self.out_channels != self.in_channels,
        }


def read_pipeline(folder: Path, part: Path | None = None) -> StoredDenoiser:
    """Read a pipeline's denoiser. `part` is the U-Net's folder or weights, if the user has named those."""
    listed = listed_scheduler(folder / files.INDEX)
    part = part or files.unet_folder(folder)
    config_file = (part if part.is_dir() else part.parent) / files.CONFIG
    unet = _read_unet_fields(config_file)
    if not (scheduler := files.scheduler_file(folder)).is_file():
        raise InputError(
            f"{scheduler} is missing, so the schedule is unknown. Give the whole pipeline, or save the "
            "scheduler that it was trained with there."
        )
    height, width = (unet.sample_size,) * 2 if isinstance(unet.sample_size, int) else unet.sample_size
    config = UNetConfig.parse(unet.translated(), f"Unsupported {config_file}")
    image = {"channels": unet.in_channels, "height": height, "width": width}
    described = read_process(scheduler, listed) | {
        "image": ImageFormat.parse(image, f"sample_size in {config_file}"),
        "network": config,
        "classes": [str(label) for label in range(config.class_count)] or None,
    }
    weights = files.default_weights(part) if part.is_dir() else part
    saved = without_wrappers(files.read_weights(weights))
    tensors = {our_name(name, config.blocks): value for name, value in saved.items()}
    network = with_weights(lambda: UNet(config), tensors, weights)
    return StoredDenoiser(DenoiserSpec.parse(described, str(folder)), network)


def _read_unet_fields(path: Path) -> _UNetFields:
    values = read_json(path)
    if (kind := values.get("_class_name", "UNet2DModel")) != "UNet2DModel":
        raise InputError(f"Unsupported {path}: '_class_name' cannot be {kind}. Use a UNet2DModel.")
    own = {name: value for name, value in values.items() if name[:1] != "_" and name not in _EMA_FIELDS}
    return _UNetFields.parse(own, f"Unsupported {path}")
