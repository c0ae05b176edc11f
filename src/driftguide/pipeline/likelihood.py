"""`likelihood`: a model's variational bound on a data set."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from driftguide.data.image_set import ImageSet
from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.likelihood import Bound
from driftguide.diffusion.noise import Noise, Stream
from driftguide.diffusion.process import Variance
from driftguide.guidance.compose import guided
from driftguide.pipeline.autoencoder_model import AutoencoderModel
from driftguide.pipeline.inputs import Data, as_images
from driftguide.pipeline.loading import AnyModel, as_model
from driftguide.pipeline.model import Model
from driftguide.plots.curves import plot_bound
from driftguide.support.console import log, progress_bar
from driftguide.support.devices import without_tf32
from driftguide.support.errors import DivergedError, InputError
from driftguide.support.files import report_folder, write_json
from driftguide.support.names import listing

DEFAULT_IMAGES = 200
DEFAULT_TERMS = 8
_BANDS = 16
_RESULT, _PLOT = "likelihood.json", "likelihood.png"


def likelihood(
    model: AnyModel,
    data: Data,
    *,
    n: int = DEFAULT_IMAGES,
    terms: int | str = DEFAULT_TERMS,
    split: str | None = None,
    variance: Variance | None = None,
    per_image: bool = False,
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """The bound in bits/dim on `n` random images, as the sum of `prior`, `steps` and `decoder`.

    Args:
        terms: How many terms to draw for each image besides the decoder's, or "all". For a VAE, how many
            times to draw the latents.
        split: The default is the test split, or else the validation split, or else all images.
        out: A folder for the result and the plot. Without it nothing is written.
    """
    if n < 1:
        raise InputError(f"The number of images must be at least 1, not {n}.")
    model = as_model(model, device)
    count, size = _term_count(terms, model), model.batch_size(batch_size)
    images = as_images(data)
    split = split or next((name for name in ("test", "validation") if name in images.splits), None)
    images = _in_model_format((images.split(split) if split else images).at_random(n, seed), model.image)
    if isinstance(model, Model):
        estimator: _Diffusion | _Latent = _Diffusion(model, variance, images, count, seed)
    elif variance or count is None:
        raise InputError("A VAE has no timesteps, so --variance and --terms all do not apply. Drop that.")
    else:
        estimator = _Latent(model, images.values, count, seed)
    folder = None if out is None else report_folder(out, [_RESULT, _PLOT])

    began, batches = time.perf_counter(), []
    with without_tf32(model.device):
        for indices, x0 in _batches(images, size):
            batches.append(estimator(x0.to(model.device), indices))
    parts = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
    totals = torch.stack(list(parts.values())).sum(0)
    if not totals.isfinite().all():
        raise DivergedError("The bound is not finite. Check that the model's weights are sound.")
    if len(totals) == 1:
        log.warning("One image gives no standard error. --terms all takes most of the chance out.")
    result: dict[str, Any] = {
        "bits_per_dim": float(totals.mean()),
        "standard_error": float(totals.std() / len(totals) ** 0.5) if len(totals) > 1 else None,
        **{name: float(part.mean()) for name, part in parts.items()},
        **{"count": len(images), "split": split, "terms": count or "all", "seed": seed},
        **{"dimensions": x0[0].numel(), "values": images.values},
        "conditional": isinstance(model, Model) and model.needs_labels,
        "by_noise": estimator.by_noise(len(images)),
        "model": model.identity(),
        "seconds": round(time.perf_counter() - began, 3),
    }
    if per_image:
        result["per_image"] = [
            {"name": images.name(index), "bits_per_dim": bits} for index, bits in enumerate(totals.tolist())
        ]
    if folder:
        plot_bound(folder / _PLOT, result)
        write_json(folder / _RESULT, result)
    return result | {"out": folder and str(folder)}


class _Diffusion:
    def __init__(
        self, model: Model, variance: Variance | None, images: ImageSet, count: int | None, seed: int
    ) -> None:
        self.model, self.variance, self.values, self.count, self.seed = (
            model,
            variance,
            images.values,
            count,
            seed,
        )
        self.labels = images.with_classes(model.spec.classes or []).labels if model.needs_labels else None
        if self.labels is not None and (self.labels < 0).any():
            raise InputError(
                f"{model.names['model']} needs the class of every image, as one of: "
                f"{listing(model.spec.classes or [], 10)}. Label the data so, or see --class-names."
            )
        self.by_timestep = torch.zeros(len(model.schedule), dtype=torch.float64)

    def __call__(self, x0: Tensor, indices: range) -> dict[str, Tensor]:
        model, labels = self.model, None if self.labels is None else self.labels[indices].tolist()
        exact = model.conditional_denoiser(labels, model.tuned_network("float32"))
        denoiser = guided(exact, clip=model.resolve_settings({}).clip)
        bound, weighted = Bound(denoiser, model.schedule, self.values, self.variance), []
        for term in bound.terms(x0, indices, self.count, self.seed):
            weighted.append(term.bits * term.weights)
            self.by_timestep.index_add_(0, term.timesteps, weighted[-1])
        prior, steps = bound.prior(x0).cpu().double(), torch.stack(weighted[1:]).sum(0)
        return {"prior": prior, "steps": steps, "decoder": weighted[0]}

    def by_noise(self, images: int) -> list[dict[str, float]]:
        """The steps' share of the bound, in bands of timesteps that widen as the terms shrink."""
        schedule = self.model.schedule
        edges = (len(schedule) ** torch.linspace(0, 1, _BANDS + 1).double()).round().long().unique().tolist()
        return [
            {
                "first": first,
                "last": end - 1,
                "noise": round(float(schedule.level(first).sigma), 4),
                "bits_per_dim": float(self.by_timestep[first:end].sum() / images),
            }
            for first, end in pairwise(edges)
        ]


@dataclass(frozen=True)
class _Latent:
    model: AutoencoderModel
    values: int
    count: int
    seed: int

    @torch.no_grad()
    def __call__(self, x0: Tensor, indices: range) -> dict[str, Tensor]:
        network = self.model.network
        noise = Noise(self.seed, indices, [network.config.latents], Stream.BOUND_NOISE)
        draws = [network(x0, noise(number).to(x0), self.values) for number in range(self.count)]
        nothing = x0.new_zeros(len(x0))
        return {
            name: torch.stack([draw.get(name, nothing) for draw in draws]).mean(0).cpu().double()
            for name in ("prior", "steps", "decoder")
        }

    def by_noise(self, images: int) -> list[dict[str, float]]:
        return []


def _term_count(terms: int | str, model: Model | AutoencoderModel) -> int | None:
    text = str(terms).strip().lower()
    if text != "all" and not (text.isdecimal() and int(text) > 0):
        raise InputError(f"--terms must be a whole number of at least 1, or 'all', not '{terms}'.")
    whole = text == "all" or (isinstance(model, Model) and int(text) >= len(model.schedule) - 1)
    return None if whole else int(text)


def _in_model_format(images: ImageSet, target: ImageFormat) -> ImageSet:
    if images.format.channels != target.channels:
        # Three copies of a gray channel would divide the bits by three, and a gray copy is other data.
        raise InputError(
            f"The data is {images.format} and the model makes {target} images, so bits per dimension would "
            "mislead. Give data with the model's number of channels."
        )
    if images.stored_sizes != {target.shape[1:]}:
        log.warning(f"The images are resized to the model's {target}. The bound is for the resized images.")
    return images.as_format(target)


def _batches(images: ImageSet, size: int) -> Iterator[tuple[range, Tensor]]:
    half_range = (images.values - 1) / 2
    with progress_bar("Bounding", len(images)) as advance:
        for indices, x0 in images.batches(size):
            # The decoder's bins are centred on whole values, and a resize or float data lies between them.
            yield indices, ((x0 + 1) * half_range).round() / half_range - 1
            advance(len(indices))
