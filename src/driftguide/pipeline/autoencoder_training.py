"""`train --family vae` and `hvae`."""

import copy
from typing import Any

import torch

from driftguide.checkpoints.specs import AutoencoderSpec
from driftguide.checkpoints.stored import StoredAutoencoder
from driftguide.data.image_set import ImageSet
from driftguide.networks.autoencoder import Autoencoder, Family, autoencoder_network
from driftguide.pipeline.autoencoder_model import AutoencoderModel
from driftguide.pipeline.training_run import (
    refuse_other_model,
    run_training,
    summary,
    training_format,
    write_preview,
)
from driftguide.support.errors import InputError
from driftguide.training import presets
from driftguide.training.autoencoding import Autoencoding
from driftguide.training.learner import Learner
from driftguide.training.loop import RunOptions
from driftguide.training.recipes import AutoencoderRecipe
from driftguide.training.run_folder import RunFolder


def train_autoencoder(
    family: Family,
    images: ImageSet,
    asked: dict[str, Any],
    folder: RunFolder,
    options: RunOptions,
    device: torch.device,
) -> dict[str, Any]:
    if foreign := [name for name in asked if name not in AutoencoderRecipe.model_fields]:
        flag = {"start_from": "from"}.get(foreign[0], foreign[0])
        raise InputError(f"--{flag} belongs to a DDPM, not to the family {family}. Drop it.")
    images = images.training_images()
    asked = asked | {"data": images.fingerprint}
    if stored := folder.stored_recipe(AutoencoderRecipe):
        folder.refuse_changes(dict(stored), asked)
    recipe = stored or _new_recipe(family, images, asked)

    def stored_model(learner: Learner) -> StoredAutoencoder:
        assert isinstance(learner.average.network, Autoencoder)
        spec = AutoencoderSpec(image=recipe.image, network=recipe.network, training=summary(learner))
        return StoredAutoencoder(spec, learner.average.network)

    def preview(learner: Learner) -> None:
        model = AutoencoderModel(copy.deepcopy(stored_model(learner)), device, {"model": "preview"})
        write_preview(model.job(), folder, learner)

    with folder.held(recipe, lambda: refuse_other_model(folder)):
        result = run_training(
            lambda: autoencoder_network(recipe.network),
            Autoencoding(images.as_format(recipe.image).resized_once(), recipe, device),
            recipe,
            folder,
            options,
            device,
            publish=lambda learner: stored_model(learner).write(folder.out),
            report=preview,
        )
    return result | {"classes": None}


def _new_recipe(family: Family, images: ImageSet, asked: dict[str, Any]) -> AutoencoderRecipe:
    image = training_format(images, asked.get("image"), presets.LONGEST_SIDE["cpu"])
    values = presets.autoencoder_defaults(family, image) | {"image": image} | asked
    return AutoencoderRecipe.parse(values, "Training settings")
