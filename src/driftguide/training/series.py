"""Every decision of training that depends on whether the data is images, series, or has units."""

import math

from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.networks.series import SeriesConfig
from driftguide.networks.unet import UNetConfig
from driftguide.plots.series import Bands, bands_of
from driftguide.sampling.defaults import Recommendations
from driftguide.support.errors import InputError
from driftguide.training.overrides import DenoiserOverrides, Overrides
from driftguide.training.recipes import ClassifierDefaults, DenoiserDefaults
from driftguide.training.timesteps import TimestepDensity
from driftguide.tuning import untuned

_MAX_PATCHES = 64
_SERIES_FOR_BANDS = 2000


def can_be_resized(image: ImageFormat) -> bool:
    return not image.is_series


def has_spectrum(image: ImageFormat) -> bool:
    return not image.is_series


def suits_a_feature_head(image: ImageFormat) -> bool:
    """Whether a feature head may be the default classifier. It is only for gray or colour images."""
    return not image.units


def in_units_of(model: ImageFormat, images: ImageSet) -> ImageSet:
    """The data in a base model's format if either has units. Pixels keep their own colour and depth."""
    return images.as_format(model) if model.units or images.format.units else images


def share_to_set_aside(image: ImageFormat) -> float:
    """Series are often few, and their held-out loss decides when the run stops, so they hold out more."""
    return 0.1 if image.is_series else 0.04


def check_flip(image: ImageFormat, overrides: Overrides) -> None:
    if image.is_series and overrides.flip:
        raise InputError("`flip` would run signals backwards. Drop it.")


def check_denoiser_overrides(image: ImageFormat, overrides: DenoiserOverrides) -> None:
    name = overrides.first_given("crop", "image", "preset", "prediction", "objective")
    if image.is_series and name:
        raise InputError(f"Signals have one network and recipe. Drop `{name.replace('image', 'size')}`.")


def denoiser_defaults(image: ImageFormat, timesteps: int) -> DenoiserDefaults | None:
    """The network and settings that series have in place of a preset. None for images."""
    if not image.is_series:
        return None
    patch = math.ceil(image.width / _MAX_PATCHES)
    levels = max(2, 1 + math.ceil(math.log2(image.width / patch / 16)))
    width = 32 * min(8, max(2, math.ceil(image.channels * patch / 32)))
    network = UNetConfig(
        channels=image.channels,
        widths=(width,) * levels,
        blocks=1,
        embedding=64,
        groups=8,
        middle_attention_groups=8,
        patch=patch,
        scale_shift=True,
        resample="residual",
        dropout=0.1,
        series=SeriesConfig(length=image.width, timesteps=timesteps),
    )
    return DenoiserDefaults(
        network=network,
        prediction="v",
        density=TimestepDensity(kind="logistic", centre=-0.7, spread=0.9),
        batch_size=64,
        learning_rate=3e-3,
        decay_after=300,
        weight_decay=0.1,
        stops_early=True,
    )


def classifier_defaults(image: ImageFormat, for_images: ClassifierDefaults) -> ClassifierDefaults:
    """The defaults of a convolutional classifier, adapted if the data is series."""
    if not image.is_series:
        return for_images
    return for_images.changed(batch_size=64, density=TimestepDensity(kind="logistic", spread=0.8))


def classifier_recommendations(image: ImageFormat) -> Recommendations:
    return untuned.series_guidance() if image.is_series else {}


def why_strength_is_not_fitted(image: ImageFormat) -> str | None:
    return "signals are guided gently, so that they stay as varied as real ones" if image.is_series else None


def bands(data: ImageSet) -> Bands | None:
    """The range that real series span, which is drawn behind samples. None for images."""
    if not data.format.is_series:
        return None
    few = data.at_random(_SERIES_FOR_BANDS, 0)
    return bands_of(few.images(range(len(few))), few.class_names)
