"""The names of a U-Net's tensors, ours and diffusers'."""

import re

_OURS = {
    "time_embedding.linear_1": "time1",
    "time_embedding.linear_2": "time2",
    "class_embedding": "label",
    "conv_in": "stem",
    "conv_norm_out": "out_norm",
    "conv_out": "out",
}
_OUR_LAYERS = {
    "time_emb_proj": "condition",
    "conv_shortcut": "shortcut",
    "group_norm": "norm",
    "to_q": "query",
    "to_k": "key",
    "to_v": "value",
    "to_out.0": "out",
}
_THEIRS = {ours: theirs for theirs, ours in _OURS.items()}
_THEIR_LAYERS = {ours: theirs for theirs, ours in _OUR_LAYERS.items()}
_THEIR_BLOCK = re.compile(r"(?:(down|up)_blocks\.(\d+)|mid_block)\.(resnets|attentions)\.(\d+)\.(.+)")


def our_name(name: str, blocks: int) -> str:
    """Our name for a tensor of a diffusers U-Net with that many `blocks` on each level."""
    module, _, parameter = name.replace(".proj_attn.", ".to_out.0.").rpartition(".")
    if match := re.fullmatch(r"(down|up)_blocks\.(\d+)\.(?:down|up)samplers\.0\.(.+)", module):
        layer = "" if match[3] == "conv" else f".{_OUR_LAYERS.get(match[3], match[3])}"
        return f"{match[1]}sample.{match[2]}{layer}.{parameter}"
    if match := _THEIR_BLOCK.fullmatch(module):
        side, level, kind, number, layer = match.groups()
        stage = int(level or 0) * (blocks + (side == "up")) + int(number)
        part = "block" if kind == "resnets" else "attention"
        return f"{side or 'middle'}.{stage}.{part}.{_OUR_LAYERS.get(layer, layer)}.{parameter}"
    return f"{_OURS.get(module, module)}.{parameter}"


def their_name(name: str, blocks: int) -> str:
    """diffusers' name for one of our tensors: the inverse of `our_name`."""
    module, _, parameter = name.rpartition(".")
    if match := re.fullmatch(r"(down|up)sample\.(\d+)\.?(.*)", module):
        side, level, layer = match.groups()
        layer = _THEIR_LAYERS.get(layer, layer or "conv")
        return f"{side}_blocks.{level}.{side}samplers.0.{layer}.{parameter}"
    if match := re.fullmatch(r"(down|middle|up)\.(\d+)\.(block|attention)\.(.+)", module):
        side, stage, part, layer = match.groups()
        level, number = divmod(int(stage), {"down": blocks, "middle": 2, "up": blocks + 1}[side])
        group = "mid_block" if side == "middle" else f"{side}_blocks.{level}"
        kind = "resnets" if part == "block" else "attentions"
        return f"{group}.{kind}.{number}.{_THEIR_LAYERS.get(layer, layer)}.{parameter}"
    return f"{_THEIRS[module]}.{parameter}"
