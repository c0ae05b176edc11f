"""`train_detail`: from large images and a model of small ones to a model folder that makes large ones."""

from dataclasses import replace
from typing import Any, Unpack

from driftguide import options
from driftguide.checkpoints.loading import load_parts
from driftguide.checkpoints.saving import check_same_model, storable, write_model
from driftguide.checkpoints.stored import DENOISER_SPEC
from driftguide.commands.inputs import Data, as_images
from driftguide.options import Source
from driftguide.results import Trained
from driftguide.support.declarations import only, takes_options
from driftguide.support.devices import choose_device
from driftguide.support.files import exists
from driftguide.training.budget import Budget
from driftguide.training.detail_run import detail_recipe, fit_detail
from driftguide.training.run_folder import RunFolder

_DEFAULT_MINUTES = 5


@takes_options
def train_detail(
    data: Data, model: Source, out: options.ModelFolder, **asked: Unpack[options.TrainDetail]
) -> Trained:
    """Train a small model that enlarges the samples of `model`, or resume it. `out` may be its own folder."""
    budget = Budget(asked, default_minutes=_DEFAULT_MINUTES)
    stated: dict[str, Any] = dict(only(options.Optimising, asked))
    if (size := asked.get("size")) is not None:
        stated["size"] = (size, size) if isinstance(size, int) else tuple(size)
    with RunFolder.held(out, "detail", choose_device(asked.get("device"))) as folder:
        stored, guide = load_parts(model, only(options.OpenAIFiles, asked))  # type: ignore[arg-type]
        denoiser = replace(stored.as_denoiser(), detail=None)
        classifier = storable(guide)
        folder.world.on_leader(lambda: check_same_model(folder.out, denoiser, classifier))
        images = as_images(data, asked, need_labels=False)
        recipe = detail_recipe(images, denoiser.spec.image, stated, folder)
        if not folder.world.on_leader(lambda: exists(folder.out / DENOISER_SPEC)):
            folder.world.on_leader(lambda: write_model(folder.out, denoiser, classifier))
        classes = (classifier or denoiser).spec.classes
        return {**fit_detail(images, recipe, folder, budget), "classes": classes}
