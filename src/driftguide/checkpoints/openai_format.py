"""Reading the `.pt` files of OpenAI's guided-diffusion and improved-diffusion into our networks."""

import re
from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from driftguide.checkpoints.openai_flags import PRESETS, Flags
from driftguide.checkpoints.openai_shapes import infer_config, is_classifier
from driftguide.checkpoints.specs import ClassifierSpec, DenoiserSpec
from driftguide.checkpoints.stored import StoredClassifier, StoredDenoiser, with_weights
from driftguide.networks.encoder_classifier import EncoderClassifier, EncoderClassifierConfig
from driftguide.networks.unet import UNet, UNetConfig
from driftguide.support.errors import InputError
from driftguide.support.files import exists
from driftguide.support.tensors import OWN_NETWORK_REMEDY, Tensors, read_tensors, without_wrappers

_RENAMED = {
    "time_embed.0": "time1",
    "time_embed.2": "time2",
    "label_emb": "label",
    "input_blocks.0.0": "stem",
    "out.0": "out_norm",
    "out.2": "out",
    "out.3": "out",
    "out.2.c_proj": "out",
    "out.2.qkv_proj": "pool.qkv",
    "in_layers.0": "norm1",
    "in_layers.2": "conv1",
    "emb_layers.1": "condition",
    "out_layers.0": "norm2",
    "out_layers.3": "conv2",
    "skip_connection": "shortcut",
    "proj_out": "out",
}


def is_openai_file(path: Path) -> bool:
    return path.suffix.lower() in (".pt", ".pth") and exists(path) and path.is_file()


def has_preset(path: Path) -> bool:
    return path.stem.lower() in map(str.lower, PRESETS)


def read_openai(path: Path, flags: Flags | None) -> StoredDenoiser | StoredClassifier:
    """Read a denoiser or a classifier. Without `flags`, the file must have its published name."""
    tensors = without_wrappers(read_tensors(path))
    if "input_blocks.0.0.weight" not in tensors:
        raise InputError(
            f"{path} is not an OpenAI checkpoint: it has no 'input_blocks'. {OWN_NETWORK_REMEDY}"
        )
    if flags is None and not has_preset(path):
        raise InputError(
            f"{path} does not store its image size, heads or schedule, and a wrong guess would load without "
            "an error. Give `driftguide convert` the `flags` that it was trained with, in quotes, or a "
            f"`preset`: {', '.join(PRESETS)}."
        )
    flags = flags or Flags.of_preset(path.stem)
    try:
        config = infer_config(tensors, flags, str(path))
        read = _read_classifier if is_classifier(tensors) else _read_denoiser
        return read(tensors, config, flags, path)
    except InputError:
        raise
    except (LookupError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} is not laid out as OpenAI's scripts save a network ({error}). Check the file and flags."
        ) from error


def _read_denoiser(tensors: Tensors, config: UNetConfig, flags: Flags, path: Path) -> StoredDenoiser:
    described = {
        "image": _image(config, flags),
        "schedule": flags.schedule,
        "prediction": "x0" if flags.predict_xstart else "epsilon",
        "network": config,
        "classes": _numbered(config.class_count) or None,
    }
    converted = dict(_convert(tensors, config, by_head=not flags.use_new_attention_order))
    spec = DenoiserSpec.parse(described | flags.sampling(learned_variance=config.learned_variance), str(path))
    return StoredDenoiser(spec, with_weights(lambda: UNet(config), converted, path))


def _read_classifier(tensors: Tensors, encoder: UNetConfig, flags: Flags, path: Path) -> StoredClassifier:
    if tensors["out.0.weight"].ndim != 1:
        raise InputError(
            f"{path} has a spatial --classifier_pool. Only attention and adaptive are supported."
        )
    converted = dict(_convert(tensors, encoder, by_head=True))
    converted["out.weight"] = converted["out.weight"].flatten(1)
    config = EncoderClassifierConfig(
        class_count=len(converted["out.weight"]),
        encoder=encoder,
        schedule=flags.schedule,
        pooled_positions=len(converted["pool.places"]) - 1 if "pool.places" in converted else None,
    )
    described = {"image": _image(encoder, flags), "classes": _numbered(config.class_count), "network": config}
    spec = ClassifierSpec.parse(described, str(path))
    return StoredClassifier(spec, with_weights(lambda: EncoderClassifier(config), converted, path))


def _image(config: UNetConfig, flags: Flags) -> dict[str, int]:
    return {"channels": config.channels, "height": flags.image_size, "width": flags.image_size}


def _numbered(count: int) -> list[str]:
    return [str(label) for label in range(count)]


def _convert(tensors: Tensors, config: UNetConfig, *, by_head: bool) -> Iterator[tuple[str, Tensor]]:
    """The tensors under our names. With `by_head`, attention's channels go by head and then by q, k, v."""
    for name, tensor in tensors.items():
        if name == "out.2.positional_embedding":
            yield "pool.places", tensor.T
            continue
        module, _, parameter = name.rpartition(".")
        module = _RENAMED.get(module) or _rename_block(module, config)
        tensor = tensor.squeeze(2) if tensor.ndim == 3 else tensor
        if not module.endswith(".qkv"):
            yield f"{module}.{parameter}", tensor
            continue
        heads = config.head_count(len(tensor) // 3, up=module.startswith("up."))
        grouped = tensor.unflatten(0, (heads if by_head and module != "pool.qkv" else 1, 3, -1))
        for role, part in zip(("query", "key", "value"), grouped.unbind(1), strict=True):
            yield f"{module.removesuffix('qkv')}{role}.{parameter}", part.flatten(0, 1)


def _rename_block(module: str, config: UNetConfig) -> str:
    match = re.fullmatch(r"(?:(input|output)_blocks\.(\d+)|middle_block)\.(\d)\.(.+)", module)
    if not match:
        return module
    side = match[1]
    number = int(match[2] or 0)
    position = int(match[3])
    layer = match[4]
    part = "attention" if layer in ("norm", "qkv", "proj_out") else "block"
    suffix = "" if layer in ("op", "conv") else f".{_RENAMED.get(layer, layer)}"
    level, within = divmod(number, config.blocks + 1)
    if side is None:
        return f"middle.{position // 2}.{part}{suffix}"
    if side == "input":
        return f"down.{number - level - 1}.{part}{suffix}" if within else f"downsample.{level - 1}{suffix}"
    return f"upsample.{level}{suffix}" if position and part == "block" else f"up.{number}.{part}{suffix}"
