"""Training a denoiser on the latents of a published autoencoder."""

from dataclasses import replace

import torch

from driftguide.backbones.latents import Encoding, Latents
from driftguide.checkpoints.components import Component
from driftguide.checkpoints.latents import StoredLatents, find_autoencoder, load_autoencoder
from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.kinds.registry import kind_of
from driftguide.options import Source
from driftguide.recipes.recipe import DenoiserRecipe
from driftguide.results import Trained
from driftguide.support.errors import InputError
from driftguide.training.denoiser.run import train_denoiser
from driftguide.training.inputs.latents import some_latents
from driftguide.training.inputs.preparation import training_format
from driftguide.training.loop.budget import TrainingBudget
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.overrides import DenoiserOverrides

# The presets suit data that varies as much as pixels do.
_DEVIATION = 0.5


def train_on_latents(
    images: ImageSet,
    source: Source | None,
    overrides: DenoiserOverrides,
    folder: RunFolder,
    budget: TrainingBudget,
) -> Trained:
    """Train on the latents of the autoencoder `source`. A resumed run needs none."""
    device = folder.device
    earlier = folder.earlier_recipe(DenoiserRecipe)
    if earlier is None:
        assert source is not None
        folder.check_holds_no_model()
        training = images.training_images()
        latents = folder.world.on_leader(lambda: _new_latents(source, training, overrides.image, device))
    elif earlier.latents:
        latents = StoredLatents.beside(earlier.latents, folder.out)
        if source:
            component = find_autoencoder(source)
            overrides = replace(overrides, autoencoder=_digest(component, latents, device))
            # A run that was killed before it first saved its model has no copy yet.
            if latents.local and not component.hub:
                latents = replace(latents, local=component.path)
    else:
        raise InputError(
            f"The run in {folder.out} learns pixels. Drop `autoencoder`, or choose another `out`."
        )
    if overrides.image:
        # The channels are the autoencoder's, whatever the data has.
        overrides = replace(overrides, image=latents.image.at_size(*overrides.image.shape[1:]))
    return train_denoiser(images, None, overrides, folder, budget, latents)


def _new_latents(
    source: Source, images: ImageSet, wanted: ImageFormat | None, device: torch.device
) -> StoredLatents:
    """The latents of that autoencoder, shifted and scaled to suit the images."""
    kind_of(images.format).require_pictures("An `autoencoder`")
    component = find_autoencoder(source)
    network = load_autoencoder(component, device)
    config = network.config
    image = training_format(images.format, wanted, 256 if device.type == "cuda" else 128)
    image = ImageFormat.parse(dict(image) | {"channels": config.in_channels}, f"The autoencoder {source}")
    channels = config.get("vq_embed_dim") or config.latent_channels
    factor = 2 ** (len(config.block_out_channels) - 1)
    unscaled = Latents(lambda: network, image, channels, factor, 1.0, 0.0, device)
    if min(unscaled.shape[1:]) < 4:
        raise InputError(f"This autoencoder needs images of {4 * factor} pixels or more. Raise `size`.")
    latents = some_latents(images.as_format(image), unscaled)
    measured = {"scale": _DEVIATION / latents.std(), "shift": latents.mean()}
    fields = {name: float(f"{value:.4g}") for name, value in measured.items()}
    own = {"image": image, "channels": channels, "factor": factor, "digest": unscaled.digest}
    spec = Encoding.parse(fields | own | dict(component.hub or {}), f"The latents of {source}")
    return StoredLatents(spec, None if component.hub else component.path)


def _digest(component: Component, latents: StoredLatents, device: torch.device) -> str:
    """The digest that `latents` would have with that autoencoder."""
    network = load_autoencoder(component, device)
    return replace(latents.on(device), autoencoder=lambda: network, scale=1.0, shift=0.0).digest
