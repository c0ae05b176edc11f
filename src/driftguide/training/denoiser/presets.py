"""Default recipes: a network sized to the images, and the settings that suit it."""

import math
from typing import Any

from driftguide.data.pixels import ImageFormat
from driftguide.networks.autoencoder import AutoencoderConfig, Family
from driftguide.networks.classifier import ConvClassifierConfig
from driftguide.networks.feature_head import FeatureHeadConfig
from driftguide.networks.patch_classifier import PatchClassifierConfig
from driftguide.networks.unet import UNetConfig
from driftguide.training.timesteps import TimestepDensity

LONGEST_SIDE = {"tiny": 32, "cpu": 64, "gpu": 128, "diffusers": 32, "ddpm-cifar10": 32}
"""The presets, and the side to which each shrinks larger images when no size is given."""
FILTERED = ("tiny", "cpu", "gpu")
"""The presets whose networks have `NoiseFilters`, if they predict v."""
FEW_LABELS = 500
"""With fewer images than this in a typical class, a head on the denoiser's features is chosen."""
_SERIES_PLACES = 64
_PIXELS_A_STEP = 2**15


def denoiser_defaults(preset: str, image: ImageFormat) -> dict[str, Any]:
    if preset == "ddpm-cifar10":
        return _ho_recipe()
    if preset == "diffusers":
        plain = {"network": _exportable_network(image), "learning_rate": 4e-3, "adamw_rate_factor": 1}
        return denoiser_defaults("cpu", image) | plain
    side = max(image.height, image.width)
    patch = 2 if side > {"tiny": 0, "cpu": 20, "gpu": 64}[preset] else 1
    levels = max(2, 1 + math.ceil(math.log2(side / patch / 8)))
    network: dict[str, Any]
    if preset == "gpu":
        widths = (128, 192, *[256] * levels)[:levels]
        attended = range(max(1, levels - 2), levels)
        network = {"widths": widths, "blocks": 2, "embedding": 512, "head_width": 64, "dropout": 0.1}
        network |= {"down_attention": tuple(attended), "up_attention": tuple(attended)}
    else:
        widths = (16,) * levels if preset == "tiny" else (48, *[96] * (levels - 1))
        network = {"widths": widths, "blocks": 1, "embedding": 2 * widths[0], "head_width": widths[0]}
        network |= {"groups": 8, "middle_attention_groups": 8}
    return {
        "network": network | {"patch": patch, "scale_shift": True, "input_skip": True},
        "prediction": "v",
        "density": TimestepDensity.around(-0.5, 0.85, image),
        "batch_size": {"tiny": 16, "cpu": 32, "gpu": 128}[preset],
        "learning_rate": 1e-3 if preset == "gpu" else 5e-3,
        "adamw_rate_factor": 1 if preset == "gpu" else 3,
        "decay_after": 2000 if preset == "gpu" else 300,
        "weight_decay": 0.05,
        "snapshot_step": 4000 if preset == "gpu" else 400,
    }


def series_defaults(image: ImageFormat, timesteps: int) -> dict[str, Any]:
    patch = math.ceil(image.width / _SERIES_PLACES)
    levels = max(2, 1 + math.ceil(math.log2(image.width / patch / 16)))
    width = 32 * min(8, max(2, math.ceil(image.channels * patch / 32)))
    network = {"widths": (width,) * levels, "blocks": 1, "embedding": 64, "groups": 8, "patch": patch}
    network |= {"middle_attention_groups": 8, "scale_shift": True, "resample": "residual", "dropout": 0.1}
    return {
        "network": network | {"series": {"length": image.width, "timesteps": timesteps}},
        "prediction": "v",
        "density": TimestepDensity(kind="logistic", centre=-0.7, spread=0.9),
        "batch_size": 64,
        "learning_rate": 3e-3,
        "decay_after": 300,
        "weight_decay": 0.1,
        "stops_early": True,
    }


def crop_defaults(usual: dict[str, Any], *, on_cpu: bool) -> dict[str, Any]:
    """Edits and restoration need faint noise more than a layout, and the more steps the better."""
    fitting = max(4, _PIXELS_A_STEP // usual["image"].height ** 2) if on_cpu else usual["batch_size"]
    return {
        "density": TimestepDensity(kind="logistic", centre=-0.9, spread=0.85),
        "batch_size": min(usual["batch_size"], fitting),
    }


def _exportable_network(image: ImageFormat) -> dict[str, Any]:
    """No patches, no input skip, and only the halvings that the sides allow, as diffusers does not pad."""
    wanted = max(1, math.ceil(math.log2(max(image.shape[1:]) / 8)))
    divisor = math.gcd(*image.shape[1:])
    halvings = min(wanted, (divisor & -divisor).bit_length() - 1)
    network = {"widths": (32, 64, *[96] * halvings)[: halvings + 1], "blocks": 1, "embedding": 96}
    return network | {"groups": 8, "middle_attention_groups": 8, "head_width": 32, "scale_shift": True}


def _ho_recipe() -> dict[str, Any]:
    """Ho et al. 2020, appendix B. They also flip the images, and train for 800,000 steps."""
    network = {
        "widths": (128, 256, 256, 256),
        "blocks": 2,
        "embedding": 512,
        "dropout": 0.1,
        "norm_eps": 1e-6,
    }
    network |= {"down_attention": (1,), "up_attention": (1,), "downsample_padding": 0}
    return {
        "network": network | {"cosines_first": False, "frequency_shift": 1},
        "prediction": "epsilon",
        "density": TimestepDensity(kind="uniform"),
        "batch_size": 128,
        "optimiser": "adamw",
        "learning_rate": 2e-4,
        "warm_up_steps": 5000,
        "decay_after": None,
        "most_ema_decay": 0.9999,
    }


def autoencoder_defaults(family: Family, image: ImageFormat) -> dict[str, Any]:
    return {
        "network": AutoencoderConfig.sized_for(family, image.shape),
        "batch_size": 32,
        "learning_rate": 2e-3,
        "decay_after": 500,
        "weight_decay": 0.05,
    }


def _shift(shape: tuple[int, ...]) -> int:
    return round(min(shape[1:]) / 16)


def head_defaults(image: ImageFormat, class_count: int, unet: UNetConfig) -> dict[str, Any]:
    return {
        "network": FeatureHeadConfig.sized_for(unet, class_count),
        "density": TimestepDensity.around(0.0, 0.55, image),
        "shift": _shift(image.shape),
        "batch_size": 128,
        "optimiser": "adamw",
        "learning_rate": 1e-3,
        "decay_after": 1000,
        "weight_decay": 1.0,
        "label_smoothing": 0.1,
    }


def classifier_defaults(kind: str, image: ImageFormat, class_count: int) -> dict[str, Any]:
    if kind == "patches":
        return {
            "network": PatchClassifierConfig(channels=image.channels, class_count=class_count),
            "density": TimestepDensity(kind="logistic", centre=-3.5, spread=0.7),
            "shift": 4,
            "batch_size": 16,
            "learning_rate": 3e-3,
            "decay_after": 300,
            "weight_decay": 0.1,
        }
    usual = _convolutional(image.shape, class_count)
    if image.is_series:
        return usual | {"batch_size": 64, "density": TimestepDensity(kind="logistic", spread=0.8)}
    return usual | {"density": TimestepDensity.around(-0.25, 0.65, image)}


def latent_classifier_defaults(shape: tuple[int, int, int], class_count: int) -> dict[str, Any]:
    """Latents repeat themselves less than pixels do, so their classes drown in about the same noise."""
    centre = -0.25 + max(0, math.log(math.sqrt(shape[1] * shape[2]) / 32))
    density = TimestepDensity(kind="logistic", centre=round(centre, 3), spread=0.65)
    return _convolutional(shape, class_count) | {"density": density}


def _convolutional(shape: tuple[int, int, int], class_count: int) -> dict[str, Any]:
    return {
        "network": ConvClassifierConfig.sized_for(shape, class_count),
        "shift": _shift(shape),
        "batch_size": 128,
        "learning_rate": 3e-3,
        "decay_after": 500,
        "weight_decay": 0.1,
    }
