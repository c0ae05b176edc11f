"""State dicts with the names and shapes that OpenAI's scripts save, written out from the format's rules."""

import torch


def openai_state(width, blocks, multipliers, attention, *, classes=0, outputs=6, residual=True, pool=None):
    """`attention` lists levels. `pool` is a classifier's (positions, classes). Use it on any device."""
    state, embedding = {}, 4 * width

    def layer(name, *shape):
        fan_in = torch.Size(shape[1:]).numel()
        state[f"{name}.weight"] = torch.randn(shape) / fan_in**0.5 if shape[1:] else torch.ones(shape)
        state[f"{name}.bias"] = torch.randn(shape[0]) / 10

    def block(name, inputs, outputs):
        layer(f"{name}.in_layers.0", inputs)
        layer(f"{name}.in_layers.2", outputs, inputs, 3, 3)
        layer(f"{name}.emb_layers.1", 2 * outputs, embedding)
        layer(f"{name}.out_layers.0", outputs)
        layer(f"{name}.out_layers.3", outputs, outputs, 3, 3)
        if inputs != outputs:
            layer(f"{name}.skip_connection", outputs, inputs, 1, 1)

    def attend(name, channels):
        layer(f"{name}.norm", channels)
        layer(f"{name}.qkv", 3 * channels, channels, 1)
        layer(f"{name}.proj_out", channels, channels, 1)

    def resample(name, convolution, channels):
        block(name, channels, channels) if residual else layer(
            f"{name}.{convolution}", channels, channels, 3, 3
        )

    widths = [int(width * multiplier) for multiplier in multipliers]
    layer("time_embed.0", embedding, width)
    layer("time_embed.2", embedding, embedding)
    if classes:
        state["label_emb.weight"] = torch.randn(classes, embedding)
    layer("input_blocks.0.0", widths[0], 3, 3, 3)
    skips = [widths[0]]
    for level, channels in enumerate(widths):
        for _ in range(blocks):
            block(f"input_blocks.{len(skips)}.0", skips[-1], channels)
            if level in attention:
                attend(f"input_blocks.{len(skips)}.1", channels)
            skips.append(channels)
        if level < len(widths) - 1:
            resample(f"input_blocks.{len(skips)}.0", "op", channels)
            skips.append(channels)
    block("middle_block.0", channels, channels)
    attend("middle_block.1", channels)
    block("middle_block.2", channels, channels)
    if pool:
        layer("out.0", channels)
        if pool[0] is None:
            layer("out.3", pool[1], channels, 1, 1)
            return state
        state["out.2.positional_embedding"] = torch.randn(channels, pool[0] + 1)
        layer("out.2.qkv_proj", 3 * channels, channels, 1)
        layer("out.2.c_proj", pool[1], channels, 1)
        return state
    for number in range(len(skips)):
        level = len(widths) - 1 - number // (blocks + 1)
        block(f"output_blocks.{number}.0", channels + skips.pop(), channels := widths[level])
        if level in attention:
            attend(f"output_blocks.{number}.1", channels)
        if level and number % (blocks + 1) == blocks:
            resample(f"output_blocks.{number}.{1 + (level in attention)}", "conv", channels)
    layer("out.0", channels)
    layer("out.2", outputs, channels, 3, 3)
    return state
