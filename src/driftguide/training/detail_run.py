"""Training a detail model, which enlarges another model's samples."""

from functools import partial
from typing import Any

from driftguide.checkpoints.specs import MAX_FACTOR, DetailSpec
from driftguide.checkpoints.stored import StoredDetail
from driftguide.data.image_set import ImageSet
from driftguide.data.limits import check_model_size
from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.blocks import detail_of
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.networks.unet import UNet
from driftguide.results import Trained
from driftguide.support.errors import InputError
from driftguide.training import presets
from driftguide.training.budget import Budget
from driftguide.training.denoiser_run import new_network
from driftguide.training.denoising import Denoising
from driftguide.training.examples import Examples, ExampleSource, ImageSource, Order
from driftguide.training.held_out import count_to_set_aside, divide
from driftguide.training.learner import Learner
from driftguide.training.recipes import DetailRecipe
from driftguide.training.run import fit, summary
from driftguide.training.run_folder import RunFolder

_USUAL_FACTOR = 4
_TILE = 32


class _DetailSource(ExampleSource):
    recipe: DetailRecipe

    def __call__(self, positions: range) -> Examples:
        examples = super().__call__(positions)
        return examples._replace(noise=detail_of(examples.noise, self.recipe.factor))


class Detailing(Denoising):
    """Denoising of crops, under noise that leaves the mean of each block as it is."""

    def _source(self, data: ImageSet, label_dropout: float) -> ExampleSource:
        recipe = self.recipe
        crops = ImageSource(data, Order.shuffled(data, recipe.seed), recipe, crop=recipe.image.height)
        return _DetailSource(crops, recipe)


def detail_recipe(
    data: ImageSet, small: ImageFormat, stated: dict[str, Any], folder: RunFolder
) -> DetailRecipe:
    """That of the run to resume, or of a new one for a model of `small` images."""

    def check_free() -> None:
        if any((folder.out / f"detail.{suffix}").exists() for suffix in ("json", "safetensors")):
            raise InputError(
                f"{folder.out} already holds a detail model, which would be lost. Choose another `out`."
            )

    stated = stated | {"data": data.training_images().pixel_fingerprint}
    return folder.resume_or_start(DetailRecipe, stated, partial(_new_recipe, data, small, stated), check_free)


def fit_detail(data: ImageSet, recipe: DetailRecipe, folder: RunFolder, budget: Budget) -> Trained:
    height, width = recipe.size
    large = recipe.image.model_copy(update={"height": height, "width": width})
    training, held_out = divide(data.as_format(large), recipe.set_aside)
    task = Detailing(
        training.resized_once(), recipe, folder.device, held_out.resized_once() if held_out else None
    )

    def stored(learner: Learner) -> StoredDetail:
        assert isinstance(learner.ema.network, UNet)
        described = recipe.model_dump(include={"image", "schedule", "prediction", "network", "factor"})
        return StoredDetail(DetailSpec(**described, training=summary(learner)), learner.ema.network)

    return fit(partial(new_network, recipe), task, recipe, folder, budget, stored, lambda _: None)


def _new_recipe(data: ImageSet, small: ImageFormat, stated: dict[str, Any]) -> DetailRecipe:
    factor = _factor(data.format, small, stated.get("size"))
    size = factor * small.height, factor * small.width
    check_model_size(*size)
    side = factor * min(_TILE // factor, small.height, small.width)
    tile = small.model_copy(update={"height": side, "width": side})
    schedule = ScheduleSpec(kind="linear", timesteps=1000)
    values = presets.detail_defaults(tile, factor, schedule.timesteps)
    values |= {"image": tile, "schedule": schedule, "size": size, "set_aside": count_to_set_aside(data)}
    return DetailRecipe.parse(values | stated, "Training settings")


def _factor(data: ImageFormat, small: ImageFormat, asked: tuple[int, int] | None) -> int:
    available = min(data.height // small.height, data.width // small.width)
    if available < 2:
        raise InputError(
            f"The images are {data.height}×{data.width}, and hold no detail beyond the model's "
            f"{small.height}×{small.width}. Give images of at least twice that size."
        )
    if asked is None:
        return min(available, _USUAL_FACTOR)
    sizes = {(k * small.height, k * small.width): k for k in range(2, min(available, MAX_FACTOR) + 1)}
    if asked not in sizes:
        choices = ", ".join(f"{height}x{width}" for height, width in sizes)
        raise InputError(f"`size` must be a multiple of the model's that the images reach: {choices}.")
    return sizes[asked]
