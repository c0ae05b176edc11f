"""Training a VAE or a hierarchical VAE into a model folder."""

import copy
from typing import Any

from driftguide.checkpoints.saving import check_unused
from driftguide.checkpoints.specs import AutoencoderSpec
from driftguide.checkpoints.stored import StoredAutoencoder
from driftguide.data.image_set import ImageSet
from driftguide.networks.autoencoder import Autoencoder, Family, autoencoder_network
from driftguide.results import Trained
from driftguide.training.autoencoding import Autoencoding
from driftguide.training.denoiser import presets
from driftguide.training.loop.budget import Budget
from driftguide.training.loop.learner import Learner
from driftguide.training.loop.run import data_fingerprint, fit, summary, training_format, write_preview
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.recipes import AutoencoderRecipe


def train_autoencoder(
    images: ImageSet, family: Family, stated: dict[str, Any], folder: RunFolder, budget: Budget
) -> Trained:
    """`stated` holds the fields of the recipe that the user gave."""
    images = images.training_images()
    stated = stated | {"data": data_fingerprint(images, folder.earlier_recipe(AutoencoderRecipe))}

    def new_recipe() -> AutoencoderRecipe:
        image = training_format(images, stated.get("image"), presets.LONGEST_SIDE["cpu"])
        values = presets.autoencoder_defaults(family, image) | {"image": image} | stated
        return AutoencoderRecipe.parse(values, "Training settings")

    recipe = folder.resume_or_start(
        AutoencoderRecipe, {"family": family} | stated, new_recipe, lambda: check_unused(folder.out)
    )

    def stored(learner: Learner) -> StoredAutoencoder:
        assert isinstance(learner.ema.network, Autoencoder)
        spec = AutoencoderSpec(image=recipe.image, network=recipe.network, training=summary(learner))
        return StoredAutoencoder(spec, learner.ema.network)

    def preview(learner: Learner) -> None:
        write_preview(copy.deepcopy(stored(learner)).backbone(folder.device, "preview"), folder, learner)

    task = Autoencoding(images.as_format(recipe.image).resized_once(), recipe, folder.device)
    return fit(lambda: autoencoder_network(recipe.network), task, recipe, folder, budget, stored, preview)
