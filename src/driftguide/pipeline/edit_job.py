"""One request to edit real images: to another class, or under a mask."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from statistics import fmean
from typing import TYPE_CHECKING, Any

from PIL import Image
from torch import Tensor

from driftguide.diffusion.noise import Noise, Stream
from driftguide.diffusion.prediction import Denoiser
from driftguide.diffusion.process import diffuse
from driftguide.pipeline.class_names import Classes
from driftguide.pipeline.edit_inputs import Originals, Pictures, read_mask, source_name
from driftguide.pipeline.job import Job, Progress
from driftguide.pipeline.samples import Samples
from driftguide.pipeline.steering import Steering
from driftguide.plots.edits import EditSheet, difference_map
from driftguide.sampling.editing import inpainting, invert
from driftguide.sampling.grids import make_grid
from driftguide.sampling.samplers import Step
from driftguide.sampling.settings import EDIT_DEFAULTS
from driftguide.support.errors import InputError
from driftguide.support.records import given

if TYPE_CHECKING:
    from driftguide.pipeline.model import Model

EDIT_STRENGTH = 0.75
# Half a step of 8 bits: below this an error does not show in a file.
_LEAST_ERROR = 1 / 510


class EditJob(Job):
    """
    Args:
        mask: An image that is white where to paint. The rest keeps its pixels.
        method: "invert" (the default without a mask) finds the noise that gives the image. "noise" adds
            fresh noise.
        strength: The share of the image's signal that is given up, above 0 and at most 1. The default is
            0.75, or 1 with a mask.
        steering: See `Steering`.
    """

    model: "Model"

    def __init__(
        self,
        model: "Model",
        images: Pictures | Sequence[Pictures],
        classes: Classes,
        *,
        mask: Pictures | None = None,
        method: str | None = None,
        strength: float | None = None,
        seed: int = 0,
        batch_size: int | None = None,
        progress: Progress | None = None,
        **steering: Any,
    ) -> None:
        self.method = method or ("invert" if mask is None else "noise")
        self.strength = (EDIT_STRENGTH if mask is None else 1.0) if strength is None else strength
        asked: dict[str, Any] = {"sampler": "dpmpp" if self.method == "invert" else "dpmpp-sde"}
        asked |= given(steering)
        if self.method == "invert" and asked.setdefault("precision", "float32") != "float32":
            raise InputError(
                "Inversion needs the exact network. Drop the precision, or use the method noise."
            )
        self.steering = Steering(model, classes, EDIT_DEFAULTS, **asked)
        self._check(model, asked, masked=mask is not None)
        self.originals = Originals(images, model.image)
        self.mask_name = None if mask is None else source_name(mask)
        self.mask = None if mask is None else read_mask(mask, self.originals, model.image).to(model.device)
        super().__init__(model, self.steering.classes, len(self.originals), seed, batch_size, progress)

        settings, schedule = self.steering.settings, model.schedule
        settings.levels(schedule)  # Refuses a number of steps that no grid has.
        reached = int(((1 - schedule.alpha_bars.sqrt()) <= self.strength).sum()) - 1
        top = min(max(1, reached), settings.span[1])
        self.levels = make_grid(schedule, min(max(2, settings.steps), top + 1), settings.grid, (0, top))
        self.steering.check_interval(self.levels)
        self.sheet, self.records = EditSheet(), list[dict[str, Any]]()

    def _check(self, model: "Model", asked: dict[str, Any], *, masked: bool) -> None:
        if self.method not in ("invert", "noise"):
            raise InputError(f"Unknown method '{self.method}'. Choose invert or noise.")
        if not 0 < self.strength <= 1:
            raise InputError(f"The strength must be above 0 and at most 1, not {self.strength}.")
        if not (self.steering.steers or masked or self.method == "noise"):
            raise InputError("There is nothing to change. Give a --class to turn into, or a --mask to paint.")
        if asked["sampler"] == "smc" or (self.method == "invert" and asked["sampler"] != "dpmpp"):
            raise InputError(
                "Inversion needs the sampler dpmpp, and --method noise any but smc. Drop --sampler."
            )
        if unused := sorted({"span", "respacing", "quality", "sketch_steps", "polish_steps"} & asked.keys()):
            raise InputError(
                f"An edit takes its timesteps from the strength and the steps. Drop '{unused[0]}'."
            )
        if model.needs_labels:
            raise InputError(f"{model.names['model']} needs a label for every image, so it cannot edit.")

    def generate(self, indices: range, advance: Callable[[float], None]) -> Tensor:
        steering, originals = self.steering, self.originals.images(indices).to(self.model.device)
        noise, steering.calls = Noise(self.seed, indices, self.model.image.shape, Stream.EDITING), 0
        passes = 1 + steering.steers + (self.method == "invert")
        total, numbers = passes * (len(self.levels) - 1), count(1)

        def end_of(steps: Iterator[Step]) -> Tensor:
            for step in steps:
                advance(1 / total)
                self.progress(next(numbers), total)
                x = step.x
            return x

        def descend(denoiser: Denoiser) -> Tensor:
            held = denoiser if self.mask is None else inpainting(denoiser, originals, self.mask)
            x = end_of(steering.settings.build_sampler()(held, start, self.levels, noise)).clamp(-1, 1)
            return x if self.mask is None else x.where(self.mask, originals)

        if self.method == "invert":
            start = end_of(invert(steering.unguided(), originals, self.levels))
        else:
            start = diffuse(originals, self.levels[0], noise.start().to(originals))
        unguided = descend(steering.unguided())
        names = [self.class_of(index) for index in indices]
        results = descend(steering.denoiser(names)) if steering.steers else unguided
        self.network_calls = steering.calls
        for index, name, original, plain, result in zip(
            indices, names, originals, unguided, results, strict=True
        ):
            record = {"index": index, "source": self.originals.name(index), "class": name}
            record |= {"reconstruction_error": _rms(plain - original), "change": _rms(result - original)}
            self.records.append(record)
            self.sheet.add(record, original, plain, result)
        return results

    def pictures(self) -> dict[str, bytes]:
        return {"sheet.png": self.sheet.png()}

    def manifest(self) -> dict[str, Any]:
        errors = [record["reconstruction_error"] for record in self.records]
        manifest = super().manifest() | self.steering.manifest()
        for name in ("span", "respacing", "particles", "sketch_steps", "polish_steps"):
            del manifest["settings"][name]
        manifest["settings"]["steps"] = len(self.levels) - 1
        return manifest | {
            "method": self.method,
            "strength": self.strength,
            "images": self.originals.sources,
            "mask": self.mask_name,
            "masked_share": None if self.mask is None else float(self.mask.float().mean()),
            "timesteps": [int(level.index) for level in self.levels[:-1]],
            "reconstruction_error": fmean(errors),
            "reconstruction_psnr": fmean(-20 * math.log10(max(error, _LEAST_ERROR)) for error in errors),
            "edits": self.records,
        }


def _rms(difference: Tensor) -> float:
    """As a share of the range from black to white."""
    return round(float(difference.square().mean().sqrt() / 2), 5)


class Edits(Samples):
    job: EditJob

    def sheet(self) -> Image.Image:
        return self.job.sheet.picture()

    def difference_maps(self) -> list[Image.Image]:
        return list(map(difference_map, self.job.originals.images(range(len(self))), self.images))
