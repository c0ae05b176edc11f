"""Reading a DINOv2 model in transformers' format, as the network of a locator's features."""

from pathlib import Path

import torch

from driftguide.checkpoints import hub
from driftguide.checkpoints.stored import with_weights
from driftguide.networks.patch_features import PatchFeatures, PatchFeaturesConfig
from driftguide.support.errors import InputError, as_input_error
from driftguide.support.files import read_json, user_path
from driftguide.support.hub_errors import from_hub
from driftguide.support.tensors import Tensors, prefixed, read_tensors, under

_CONFIG = "config.json"
_WEIGHTS = "model.safetensors"


def read_dinov2(name: str) -> PatchFeatures:
    """The network in a folder, or at an id on the hub."""
    folder = _folder(name)
    fields = read_json(folder / _CONFIG)
    if fields.get("model_type") != "dinov2" or fields.get("use_swiglu_ffn"):
        raise InputError(f"'{name}' is not DINOv2's small, base or large model. Give one as `features`.")
    with as_input_error(f"'{name}' is not a whole DINOv2 model", "Download it again.", KeyError):
        config = PatchFeaturesConfig(
            width=fields["hidden_size"],
            blocks=fields["num_hidden_layers"],
            heads=fields["num_attention_heads"],
            hidden=fields["hidden_size"] * fields["mlp_ratio"],
            patch=fields["patch_size"],
            grid=fields["image_size"] // fields["patch_size"],
        )
        tensors = _renamed(read_tensors(folder / _WEIGHTS), config)
    # A locator stores these in 16 bits, and must learn from the very weights that it stores.
    rounded = {key: tensor.half() for key, tensor in tensors.items()}
    return with_weights(lambda: PatchFeatures(config), rounded, folder / _WEIGHTS)


def _folder(name: str) -> Path:
    if user_path(name).is_dir():
        return user_path(name)
    remedy = f"Without a connection, run `hf download {name} --local-dir DIR` elsewhere, and give `features`."
    with from_hub(name, f"Cannot download '{name}'", remedy):
        return Path(hub.snapshot_download(name, revision=None, allow_patterns=[_CONFIG, _WEIGHTS]))


def _renamed(theirs: Tensors, config: PatchFeaturesConfig) -> Tensors:
    positions = theirs["embeddings.position_embeddings"]
    ours = prefixed("embed", under("embeddings.patch_embeddings.projection", theirs))
    ours["class_token"] = theirs["embeddings.cls_token"] + positions[:, :1]
    ours["positions"] = positions[:, 1:].transpose(1, 2).unflatten(2, (config.grid, config.grid))
    for number in range(config.blocks):
        ours |= prefixed(f"blocks.{number}", _block(under(f"encoder.layer.{number}", theirs)))
    return ours


def _block(theirs: Tensors) -> Tensors:
    """One block's weights, with the three projections joined and each layer scale folded in."""
    ours = {}
    for part in ("weight", "bias"):
        projections = [theirs[f"attention.attention.{name}.{part}"] for name in ("query", "key", "value")]
        ours[f"qkv.{part}"] = torch.cat(projections)
        ours |= {f"{norm}.{part}": theirs[f"{norm}.{part}"] for norm in ("norm1", "norm2")}
        ours[f"fc1.{part}"] = theirs[f"mlp.fc1.{part}"]
        for name, source, number in (("out", "attention.output.dense", 1), ("fc2", "mlp.fc2", 2)):
            scale = theirs[f"layer_scale{number}.lambda1"]
            ours[f"{name}.{part}"] = theirs[f"{source}.{part}"] * (
                scale if part == "bias" else scale[:, None]
            )
    return ours
