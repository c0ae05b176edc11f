"""The presets for a new denoiser: a network sized to the images, and the settings that suit it."""

import math
from collections.abc import Callable
from typing import NamedTuple

from driftguide.data.pixels import ImageFormat
from driftguide.networks.unet import UNetConfig
from driftguide.recipes.recipe import DenoiserDefaults
from driftguide.recipes.timesteps import TimestepDensity


class Preset(NamedTuple):
    defaults: Callable[[ImageFormat], DenoiserDefaults]
    longest_side: int
    """The side to which larger images are shrunk when no size is given."""
    has_filters: bool
    """Whether the network gets `NoiseFilters`, where its prediction and objective allow them."""
    examples: int
    """How many small images a run learns from by default."""


def _tiny(image: ImageFormat) -> DenoiserDefaults:
    network = _small_network(image, (16,) * _levels(image, patch=2), patch=2)
    return _cpu(image).changed(network=network, batch_size=16)


def _cpu(image: ImageFormat) -> DenoiserDefaults:
    patch = 2 if max(image.height, image.width) > 20 else 1
    widths = (48, *[96] * (_levels(image, patch) - 1))
    return DenoiserDefaults(
        network=_small_network(image, widths, patch),
        prediction="v",
        density=TimestepDensity.around(-0.5, 0.85, image),
        batch_size=32,
        learning_rate=5e-3,
        adamw_rate_factor=3,
        decay_after=300,
        weight_decay=0.05,
        snapshot_step=400,
    )


def _gpu(image: ImageFormat) -> DenoiserDefaults:
    patch = 2 if max(image.height, image.width) > 64 else 1
    levels = _levels(image, patch)
    attended = tuple(range(max(1, levels - 2), levels))
    network = UNetConfig(
        channels=image.channels,
        widths=(128, 192, *[256] * levels)[:levels],
        blocks=2,
        embedding=512,
        head_width=64,
        dropout=0.1,
        down_attention=attended,
        up_attention=attended,
        patch=patch,
        scale_shift=True,
        input_skip=True,
    )
    return _cpu(image).changed(
        network=network,
        batch_size=128,
        learning_rate=1e-3,
        adamw_rate_factor=1,
        decay_after=2000,
        snapshot_step=4000,
    )


def _diffusers(image: ImageFormat) -> DenoiserDefaults:
    """A network that diffusers can run: no patches, no input skip, and no halving that needs padding."""
    wanted = max(1, math.ceil(math.log2(max(image.height, image.width) / 8)))
    divisor = math.gcd(image.height, image.width)
    halvings = min(wanted, (divisor & -divisor).bit_length() - 1)
    widths = (32, 64, *[96] * halvings)[: halvings + 1]
    network = _small_network(image, widths, patch=1).model_copy(update={"embedding": 96, "input_skip": False})
    return _cpu(image).changed(network=network, learning_rate=4e-3, adamw_rate_factor=1)


def _ddpm_cifar10(image: ImageFormat) -> DenoiserDefaults:
    """The recipe of Ho et al. 2020, appendix B. They also flip the images, and train for 800,000 steps."""
    network = UNetConfig(
        channels=image.channels,
        widths=(128, 256, 256, 256),
        blocks=2,
        embedding=512,
        dropout=0.1,
        norm_eps=1e-6,
        down_attention=(1,),
        up_attention=(1,),
        downsample_padding=0,
        cosines_first=False,
        frequency_shift=1,
    )
    return DenoiserDefaults(
        network=network,
        prediction="epsilon",
        density=TimestepDensity(kind="uniform"),
        batch_size=128,
        optimiser="adamw",
        learning_rate=2e-4,
        warm_up_steps=5000,
        decay_after=None,
        most_ema_decay=0.9999,
    )


def _levels(image: ImageFormat, patch: int) -> int:
    """How many resolutions it takes to reach a side of about 8."""
    return max(2, 1 + math.ceil(math.log2(max(image.height, image.width) / patch / 8)))


def _small_network(image: ImageFormat, widths: tuple[int, ...], patch: int) -> UNetConfig:
    return UNetConfig(
        channels=image.channels,
        widths=widths,
        blocks=1,
        embedding=2 * widths[0],
        head_width=widths[0],
        groups=8,
        middle_attention_groups=8,
        patch=patch,
        scale_shift=True,
        input_skip=True,
    )


PRESETS = {
    "tiny": Preset(_tiny, longest_side=32, has_filters=True, examples=100_000),
    "cpu": Preset(_cpu, longest_side=64, has_filters=True, examples=400_000),
    "gpu": Preset(_gpu, longest_side=128, has_filters=True, examples=2_560_000),
    "diffusers": Preset(_diffusers, longest_side=32, has_filters=False, examples=400_000),
    "ddpm-cifar10": Preset(_ddpm_cifar10, longest_side=32, has_filters=False, examples=2_560_000),
}
