"""Time series of one length, with any number of channels. Their planes are one row high."""

import math
from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np
from PIL import Image
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.data.units import Axes, Units
from driftguide.evaluation.downstream import Forest
from driftguide.kinds.values import ValueKind
from driftguide.networks.series import SeriesConfig
from driftguide.networks.unet import UNetConfig
from driftguide.plots.grid import Grid
from driftguide.plots.series import Bands, SeriesGrid, bands_of, line_picture
from driftguide.recipes.augmenting import AugmentDefaults, Edit
from driftguide.recipes.recipe import ClassifierDefaults, DenoiserDefaults
from driftguide.recipes.timesteps import TimestepDensity
from driftguide.sampling.settings import Settings

_MAX_PATCHES = 64
_SERIES_FOR_BANDS = 2000


class Series(ValueKind):
    noun = "signals"
    example = ImageFormat.of_units(
        Units(axes=Axes(shape=(2, 16)), lows=(950, -0.1), highs=(1050, 0.1), bounded=False)
    )
    is_spatial = False
    is_tiny = True
    # Six deviations. A fault or a burst may take one series there, but not much of a table.
    far = 3.0
    max_far_share = 0.25
    # Series are often few, and their held-out loss decides when a run stops.
    held_out_share = 0.1
    refused_options: ClassVar[Mapping[str, str]] = {
        "flip": "Mirroring would run signals backwards.",
        **dict.fromkeys(
            ("crop", "size", "preset", "prediction", "objective"), "Signals have one network and recipe."
        ),
    }
    sampling = Settings(steps=20)
    # Gentle guidance keeps samples as varied as real series.
    guidance = Settings(scale=2, cap=0)
    augmenting = AugmentDefaults(
        denoiser_steps=250,
        classifier_steps=250,
        edits=(
            Edit(0.3, 0.002, steps=8, guidance=0.3, varies="time", weight=3),
            Edit(1, 0.4, steps=8, surplus=0.25),
        ),
        folds=4,
        scored_folds=4,
    )
    learner = Forest()

    @classmethod
    def holds(cls, data_format: ImageFormat) -> bool:
        return data_format.is_series

    def __str__(self) -> str:
        channels, _, steps = self.format.shape
        return f"signals of {steps:,} steps" + (f" in {channels} channels" if channels > 1 else "")

    def judged_together(self, items: ImageSet) -> Iterator[ImageSet]:
        sources = items.rows["source"]
        files = (items.subset(np.flatnonzero(sources == source)) for source in np.unique(sources))
        return (file.at_random(_SERIES_FOR_BANDS, 0) for file in files)

    def picture(self, planes: Tensor) -> Image.Image:
        return line_picture(planes)

    def grid(self, bands: Bands) -> Grid:
        return SeriesGrid(self.format, bands)

    def change_picture(self, original: Tensor, result: Tensor, change: Tensor) -> Image.Image:
        return line_picture(result - original)

    def map_files(self, stem: str, original: Tensor, change: Tensor) -> dict[str, bytes]:
        return {}

    def denoiser_defaults(self, timesteps: int) -> DenoiserDefaults:
        image = self.format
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

    def classifier_defaults(self, usual: ClassifierDefaults) -> ClassifierDefaults:
        return usual.changed(batch_size=64, density=TimestepDensity(kind="logistic", spread=0.8))

    def bands(self, data: ImageSet) -> Bands:
        few = data.at_random(_SERIES_FOR_BANDS, 0)
        return bands_of(few.images(range(len(few))), few.class_names)
