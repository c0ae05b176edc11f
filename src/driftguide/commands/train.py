"""`train`: from data to a model folder, for any family of model."""

from dataclasses import replace
from typing import Any, Unpack

from driftguide import options
from driftguide.checkpoints.latents import StoredLatents
from driftguide.checkpoints.loading import load_denoiser
from driftguide.checkpoints.sources import holds_recordings
from driftguide.checkpoints.stored import StoredDenoiser
from driftguide.commands.inputs import Data, as_images, is_recording
from driftguide.kinds.registry import kind_of
from driftguide.networks.autoencoder import Family
from driftguide.recipes.recipe import AutoencoderRecipe, DenoiserRecipe
from driftguide.results import Trained
from driftguide.support.console import log
from driftguide.support.declarations import exactly, only, takes_options
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError
from driftguide.training.autoencoder import train_autoencoder
from driftguide.training.decoder.run import train_with_decoder, two_sizes
from driftguide.training.denoiser.on_latents import train_on_latents
from driftguide.training.denoiser.run import train_denoiser
from driftguide.training.inputs.preparation import format_at
from driftguide.training.loop.budget import TrainingBudget
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.overrides import DenoiserOverrides, Overrides, RecordingOverrides


@takes_options
def train(data: Data, out: options.ModelFolder, **asked: Unpack[options.Train]) -> Trained:
    """Train a diffusion model or a VAE into the folder `out`, or resume the run that is there."""
    budget = TrainingBudget(**only(options.Budget, asked))
    with RunFolder.locked(out, "denoiser", choose_device(asked.get("device"))) as folder:
        if is_recording(data, asked):
            return _train_on_recordings(data, asked, folder, budget)
        if holds_recordings(folder.out):
            folder.check_holds_no_model()
        vae_folder = replace(folder, part="autoencoder")
        family = asked.get("family")
        if earlier_vae := vae_folder.earlier_recipe(AutoencoderRecipe):
            family = family or earlier_vae.network.family
            vae_folder.check_unchanged(earlier_vae, family=family)
        if family is None or family == "ddpm":
            return _train_ddpm(data, asked, folder, budget)
        return _train_vae(data, asked, family, vae_folder, budget)


def _train_on_recordings(
    data: Any, asked: options.Train, folder: RunFolder, budget: TrainingBudget
) -> Trained:
    # Images would wait for pandas.
    from driftguide.data.recordings.table import read_table
    from driftguide.training.recordings.run import train_recordings

    own = exactly(options.TrainOnRecordings, {**asked, "signals": None}, "recordings")
    if folder.holds_its_model() and not holds_recordings(folder.out):
        folder.check_holds_no_model()
    table = read_table(data, only(options.RecordingReading, own))
    log.info(f"Found {table}")
    overrides = RecordingOverrides(**only(options.Learning, own), window=own.get("window"))
    return train_recordings(table, overrides, folder, budget)


def _train_vae(
    data: Data, asked: options.Train, family: Family, folder: RunFolder, budget: TrainingBudget
) -> Trained:
    if foreign := list(only(options.DenoiserChoices, asked)):
        raise InputError(f"`{foreign[0]}` belongs to a DDPM, not to the family {family}. Drop it.")
    size = asked.get("size")
    images = as_images(data, asked, size=size, need_labels=False)
    kind_of(images.format).require_pictures("A VAE")
    overrides = Overrides(**only(options.Optimising, asked), image=format_at(images.format, size))
    return train_autoencoder(images, family, overrides, folder, budget)


def _train_ddpm(data: Data, asked: options.Train, folder: RunFolder, budget: TrainingBudget) -> Trained:
    earlier = folder.earlier_recipe(DenoiserRecipe)
    base = _load_base(asked.get("start_from"))
    size = asked.get("size")
    crop = asked.get("crop", earlier.crop if earlier else None)
    conditional = asked.get("conditional")
    if conditional is None:
        conditional = _is_conditional_by_default(earlier, base)
    _check_together(asked | {"crop": crop, "conditional": conditional})
    like = earlier.settings()["image"] if earlier else base.image if base else None
    images = as_images(data, asked, size=crop or size, need_labels=conditional, like=like)
    overrides = DenoiserOverrides(
        **only(options.Optimising, asked),
        image=format_at(images.format, size),
        crop=crop,
        preset=asked.get("preset"),
        objective=asked.get("objective"),
        prediction=asked.get("prediction"),
        schedule=asked.get("schedule"),
        timesteps=asked.get("timesteps"),
        conditional=conditional,
        start_from=base.digest if base else None,
    )
    if asked.get("autoencoder") or (earlier and earlier.latents):
        return train_on_latents(images, asked.get("autoencoder"), overrides, folder, budget)
    if sizes := two_sizes(images, base, overrides.image, folder):
        return train_with_decoder(images, base, overrides, sizes, folder, budget)
    return train_denoiser(images, base, overrides, folder, budget)


def _check_together(asked: options.Train) -> None:
    if asked.get("crop") and asked.get("size"):
        raise InputError("`crop` keeps the images' own resolution. Drop it, or drop `size`.")
    if asked.get("crop") and asked.get("conditional"):
        raise InputError("An image's label may not hold for its crops. Turn `conditional` off.")
    rivals = [name for name in ("start_from", "crop") if asked.get(name)]
    if asked.get("autoencoder") and rivals:
        raise InputError(f"A model of latents learns whole images from nothing. Drop `{rivals[0]}`.")


def _load_base(source: options.Source | None) -> StoredDenoiser | None:
    if source is None:
        return None
    base = load_denoiser(source, {}).as_denoiser()
    if base.spec.schedule.build().is_continuous:
        raise InputError("A model in continuous time cannot be fine-tuned here. Choose another `start_from`.")
    if isinstance(base.codec, StoredLatents):
        raise InputError("A model of latents cannot be fine-tuned. Resume its run, or drop `start_from`.")
    return base


def _is_conditional_by_default(earlier: DenoiserRecipe | None, base: StoredDenoiser | None) -> bool:
    """A resumed run stays as it was, and a fine-tuned model is conditional if its base is."""
    if earlier:
        return earlier.conditional
    if base and base.spec.classes:
        log.info("The base model has classes, so labels are learned too, unless `conditional` is off.")
        return True
    return False
