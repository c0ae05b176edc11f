"""The default recipe for fine-tuning a base model."""

import math

import torch

from driftguide.acceleration.tuned_unet import output_size, quantisable_layers
from driftguide.checkpoints.measured import with_measurements
from driftguide.checkpoints.stored import StoredDenoiser
from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.spectrum import Spectrum
from driftguide.networks.unet import UNet, UNetConfig
from driftguide.recipes.recipe import DenoiserRecipe
from driftguide.recipes.timesteps import TimestepDensity
from driftguide.sampling.defaults import Qualities
from driftguide.sampling.registry import DEFAULT_SAMPLER

_LARGE_WIDTH = 128
# On a CPU, a step of a large network holds about this many values of its first feature map.
_ACTIVATIONS_A_STEP = 2**21
# Over long steps, a briefly tuned network needs so much guidance that its samples turn garish.
_LEAST_STEPS = 10
_GENTLE = {"eta": 0.8, "autoguidance": 0.0, "snapshot_guidance": 0.5}


def is_large(network: UNetConfig) -> bool:
    """Whether a network is as wide as published models of photographs are."""
    return network.widths[0] >= _LARGE_WIDTH


def fine_tuning_recipe(
    base: StoredDenoiser, fingerprint: str, image: ImageFormat, spectrum: Spectrum, *, on_cpu: bool
) -> DenoiserRecipe:
    """The default recipe for fine-tuning `base` on images of that fingerprint, format and spectrum."""
    spec = base.spec
    fitting = _ACTIVATIONS_A_STEP // spec.network.activations(image.height, image.width)
    large = is_large(spec.network)
    qualities = _refitted_qualities(base, spectrum)
    return DenoiserRecipe(
        data=fingerprint,
        preset=None,
        image=image,
        schedule=spec.schedule,
        prediction=spec.prediction,
        objective="hybrid" if spec.network.learned_variance else "simple",
        conditional=False,
        clip=spec.recommended.get(spec.sampler or DEFAULT_SAMPLER, {}).get("clip", True),
        qualities=_gentler(qualities) if large and image.shape == spec.image.shape else qualities,
        network=spec.network,
        frozen=_finest_convolutions(base.network, image) if on_cpu else (),
        # What is new in the images shows under medium noise, where ε's own error counts for little.
        density=TimestepDensity.around(0.0, 0.75, image),
        max_loss_weight=5 if spec.prediction == "epsilon" else 1,
        batch_size=min(max(fitting, 4), 32) if on_cpu else 64,
        learning_rate=6e-4 if large else 2e-3,
        warm_up_steps=10,
        decay_after=100 if on_cpu else 1000,
    )


def fine_tuning_examples(recipe: DenoiserRecipe, device: torch.device) -> int:
    """How many small images fine-tuning learns from by default."""
    if device.type == "cuda":
        return 200_000
    return 10_240 if is_large(recipe.network) else 22_000


def _gentler(qualities: Qualities) -> Qualities:
    """The presets with more steps and less autoguidance. `fast` stays as fast as it is."""
    gentler = dict(qualities)
    for quality, settings in qualities.items():
        if quality != "fast":
            gentler[quality] = settings | _GENTLE | {"steps": max(settings.get("steps", 0), _LEAST_STEPS)}
    return gentler


def _finest_convolutions(unet: UNet, image: ImageFormat) -> tuple[str, ...]:
    """The convolutions at full resolution. They cost much and hold few weights, and frozen run in 8 bits."""
    heights = {name: output_size(unet.config, name, image.shape)[0] for name in quantisable_layers(unet)}
    finest = output_size(unet.config, "stem", image.shape)[0]
    coarsest = output_size(unet.config, "middle", image.shape)[0]
    return tuple(name for name, height in heights.items() if height == finest > coarsest)


def _refitted_qualities(base: StoredDenoiser, spectrum: Spectrum) -> Qualities:
    """The base's quality presets, each starting where noise hides the new images' layout as well."""
    spec, _, _ = with_measurements(base.spec, base.network)
    if not spec.spectrum:
        return {}
    schedule = spec.schedule.build()
    more_noise = torch.tensor(math.log(spectrum.coarse_variance / spec.spectrum.coarse_variance))
    refitted: Qualities = {}
    for quality, settings in spec.qualities.items():
        refitted[quality] = {name: value for name, value in settings.items() if name != "snapshot_guidance"}
        if span := settings.get("span"):
            top = int(schedule.nearest(schedule.level(span[1]).log_snr - more_noise.clamp(min=0)))
            refitted[quality]["span"] = [span[0], top]
    return refitted
