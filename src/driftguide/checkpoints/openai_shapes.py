"""What the names and shapes in an OpenAI state dict tell of its network, checked against the flags."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from driftguide.checkpoints.openai_flags import Flags
from driftguide.networks.unet import UNetConfig
from driftguide.support.errors import InputError

_CLASSIFIER_HEAD_WIDTH = 64
_UPSAMPLING_BLOCK = re.compile(r"output_blocks\.\d+\.[12]\.in_layers\.0\.weight")


def is_classifier(tensors: Mapping[str, Tensor]) -> bool:
    return not any(name.startswith("output_blocks.") for name in tensors)


def infer_config(tensors: Mapping[str, Tensor], flags: Flags, origin: str) -> UNetConfig:
    """The config of the U-Net, or of a classifier's encoder."""
    embedding, time_width = tensors["time_embed.0.weight"].shape
    channels = tensors["input_blocks.0.0.weight"].shape[1]
    classifier = is_classifier(tensors)
    numbers = {int(match[1]) for name in tensors if (match := re.match(r"input_blocks\.(\d+)\.", name))}
    levels = _count_levels(tensors, len(numbers), flags.image_size)
    firsts = [f"input_blocks.{1 + level * len(numbers) // levels}" for level in range(levels)]
    blocks = len(numbers) // levels - 1
    widths = [tensors[f"{first}.0.out_layers.3.weight"].shape[0] for first in firsts]
    attention = [level for level, first in enumerate(firsts) if f"{first}.1.qkv.weight" in tensors]
    outputs = channels if classifier else tensors["out.2.weight"].shape[0]
    if channels == 6 or outputs not in (channels, 2 * channels):
        raise InputError(
            f"{origin} takes {channels} channels and gives {outputs}. Upsamplers are not supported."
        )
    values: dict[str, Any] = {
        "channels": channels,
        "widths": widths,
        "blocks": blocks,
        "embedding": embedding,
        "time_width": None if time_width == widths[0] else time_width,
        "time_scale": flags.time_scale,
        "scale_shift": tensors["middle_block.0.emb_layers.1.weight"].shape[0] == 2 * widths[-1],
        "resample": "convolution" if f"input_blocks.{blocks + 1}.0.op.weight" in tensors else "residual",
        "down_attention": attention,
        "up_attention": attention,
        "learned_variance": outputs != channels,
        "class_count": len(tensors.get("label_emb.weight", ())),
        "null_label": "label_emb.weight" not in tensors,
    }
    heads = {"head_width": _CLASSIFIER_HEAD_WIDTH} if classifier else flags.heads
    config = UNetConfig.parse(values | heads, f"{origin} with these flags")
    _check_flags(config, flags, classifier, origin)
    return config


def _count_levels(tensors: Mapping[str, Tensor], input_blocks: int, image_size: int) -> int:
    """The number of resolutions. Going down, a resampling block has the same shapes as a plain one."""
    if convolutions := sum(name.endswith(".op.weight") for name in tensors):
        return convolutions + 1
    if not is_classifier(tensors):
        return 1 + sum(bool(_UPSAMPLING_BLOCK.fullmatch(name)) for name in tensors)
    if "out.2.positional_embedding" in tensors:
        side = (tensors["out.2.positional_embedding"].shape[1] - 1) ** 0.5
        levels = int(image_size / side).bit_length()
        if side * 2 ** (levels - 1) != image_size or input_blocks % levels:
            raise InputError(
                f"The classifier's pool does not fit --image_size {image_size}. Correct the flag."
            )
        return levels
    # These are the only sizes for which OpenAI's script builds a classifier.
    return {64: 4, 128: 5, 256: 6, 512: 7}[image_size]


def _check_flags(config: UNetConfig, flags: Flags, classifier: bool, origin: str) -> None:
    """Refuse flags that contradict the shapes. They are another file's, so the rest are wrong too."""
    base = config.time_width or config.widths[0]
    sides = [flags.image_size // 2**level for level in range(len(config.widths))]
    found: dict[str, Any] = {
        "use_scale_shift_norm": config.scale_shift,
        "resblock_updown": config.resample == "residual",
        "attention_resolutions": {sides[level] for level in config.down_attention},
    }
    if classifier:
        found = {f"classifier_{name}": value for name, value in found.items()}
        found |= {"classifier_width": base, "classifier_depth": config.blocks}
    else:
        found |= {"num_channels": base, "num_res_blocks": config.blocks, "class_cond": config.class_count > 0}
        found |= {"learn_sigma": config.learned_variance, "channel_mult": [w / base for w in config.widths]}
    for name, value in found.items():
        stated = given = getattr(flags, name)
        if isinstance(given, str):
            numbers = [float(number) for number in filter(None, given.split(","))]
            stated = set(numbers) & set(sides) if isinstance(value, set) else numbers or None
        if stated is not None and stated != value:
            raise InputError(
                f"{origin} does not fit the flags: they say --{name} {given} at --image_size "
                f"{flags.image_size}, and its shapes say {value}. Give the flags that it was trained with."
            )
