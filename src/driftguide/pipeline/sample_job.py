"""One request for samples: checked, then carried out batch by batch."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

import driftguide
from driftguide.diffusion.noise import Noise, Stream, generator
from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.schedule import Level
from driftguide.guidance.compose import ClassifierFree, Guidance, guided
from driftguide.guidance.guides import Guide, class_guide
from driftguide.sampling.grids import make_grid
from driftguide.support.console import Advance, log, progress_bar
from driftguide.support.devices import images_at_once
from driftguide.support.errors import DivergedError, InputError
from driftguide.support.names import fold, listing
from driftguide.support.world import World

if TYPE_CHECKING:
    from driftguide.pipeline.model import Classes, Model

_DEFAULT_COUNT = 16


class Batch(NamedTuple):
    indices: range
    images: Tensor
    classes: list[str | None]


class SampleJob:
    def __init__(
        self,
        model: "Model",
        classes: "Classes",
        n: int | None,
        seed: int,
        batch_size: int | None,
        guide: Guide | None,
        settings: Mapping[str, Any],
    ) -> None:
        self.model, self.seed, self.guide = model, seed, guide
        self.classes = _match_classes(classes, model)
        cycle = len(self.classes) or 1
        self.count = cycle * math.ceil(_DEFAULT_COUNT / cycle) if n is None else n
        activations = model.network.config.activations(model.image.height, model.image.width)
        self.batch_size = (
            images_at_once(activations, model.device, training=False) if batch_size is None else batch_size
        )
        for name, value in (("The number of images", self.count), ("The batch size", self.batch_size)):
            if value < 1:
                raise InputError(f"{name} must be at least 1, not {value}.")
        generator(seed, 0, Stream.SAMPLING)  # Refuses a bad seed before any folder is made.

        self.settings = model.resolve_settings(settings)
        self.levels = make_grid(model.schedule, self.settings.steps, self.settings.grid, self.settings.span)
        self._refuse_idle_settings(settings)
        if self.count < len(self.classes):
            log.warning(f"{self.count} images reach only {self.count} of the {len(self.classes)} classes.")
        self.network_calls, self.seconds = 0, 0.0

    def _refuse_idle_settings(self, asked: Mapping[str, Any]) -> None:
        """A setting that could have no effect is a mistake that must not pass in silence."""
        model, interval = self.model, self.settings.interval
        if asked.get("cfg_scale") is not None and not model.stored_denoiser.spec.classes:
            raise InputError("--cfg-scale needs a model that was trained with --conditional. Use --scale.")
        if asked.get("scale") and self.classes and not (model.classifier or self.guide):
            raise InputError("--scale needs a classifier, and this model has none. Use --cfg-scale.")
        if asked.get("scale") and not (self.classes or self.guide):
            log.warning("No class was asked for, so the scale has no effect.")
        if interval and not any(interval[0] <= level.index <= interval[1] for level in self.levels):
            visited = listing([str(int(level.index)) for level in self.levels[:-1]], 12)
            raise InputError(f"No step falls in the interval {interval}. The timesteps are {visited}.")

    def batches(self, world: World) -> Iterator[Batch]:
        """The images in order. Processes share the work, and every one of them gets every batch."""
        stride = self.batch_size * world.size
        with progress_bar("Sampling", self.count * self.settings.steps) as advance:
            for start in range(0, self.count, stride):
                began, indices = time.perf_counter(), range(start, min(start + stride, self.count))
                own = world.share(indices)
                parts = world.gather(self._generate(own, advance, len(indices)) if own else None)
                images = torch.cat([part[0] for part in parts if part])
                self.network_calls = next(part[1] for part in parts if part)
                self.seconds += time.perf_counter() - began
                if not images.isfinite().all():
                    raise DivergedError(
                        "A sample is not finite, so it was not written. Lower --scale, set --cap, or check "
                        "that the model's weights are sound."
                    )
                yield Batch(indices, images.clamp(-1, 1), [self._class_of(index) for index in indices])

    def _class_of(self, index: int) -> str | None:
        return self.classes[index % len(self.classes)] if self.classes else None

    def _generate(self, indices: range, advance: Advance, weight: int) -> tuple[Tensor, int]:
        """The images, and how many times the network was called for them."""
        model, settings, calls = self.model, self.settings, []

        def counted(denoiser: Denoiser) -> Denoiser:
            def denoise(x: Tensor, level: Level) -> Prediction:
                calls.append(level)
                return denoiser(x, level)

            return denoise

        names = [name for name in map(self._class_of, indices) if name is not None]
        classifier_free = None
        if names and (known := model.stored_denoiser.spec.classes):
            places = {fold(name): place for place, name in enumerate(known)}
            labels = [places.get(fold(name), len(known)) for name in names]
            classifier_free = ClassifierFree(counted(model.conditional_denoiser(labels)), settings.cfg_scale)
        denoiser = guided(
            counted(model.denoiser),
            self._guidance(names),
            classifier_free=classifier_free,
            clip=settings.clip,
        )
        noise = Noise(self.seed, indices, model.image.shape)
        for step in settings.build_sampler()(denoiser, noise.start().to(model.device), self.levels, noise):
            advance(weight)
            x = step.x
        return x.cpu(), len(calls)

    def _guidance(self, names: Sequence[str]) -> Guidance | None:
        guides = [self.guide] if self.guide else []
        if names and self.model.classifier:
            guides.append(
                class_guide(self.model.classifier, [self.model.classes.index(name) for name in names])
            )
        if not guides:
            return None

        def together(x: Tensor, level: Level) -> Tensor:
            return sum((guide(x, level) for guide in guides[1:]), guides[0](x, level))

        return Guidance(together, self.settings.scale, self.settings.cap, self.settings.interval)

    def manifest(self) -> dict[str, Any]:
        """All that is needed to repeat the run, and what it has cost so far."""
        denoiser, classifier = self.model.stored_denoiser, self.model.stored_classifier
        return {
            **self.model.names,
            "hub": denoiser.hub and str(denoiser.hub),
            "denoiser_digest": denoiser.digest,
            "classifier_digest": classifier and classifier.digest,
            "classes": self.classes,
            "n": self.count,
            "seed": self.seed,
            "settings": self.settings.model_dump(mode="json", exclude=self._unused_settings()),
            "own_guide": self.guide is not None,
            "timesteps": [int(level.index) for level in self.levels[:-1]],
            "intensity": self.model.image.intensity,
            "batch_size": self.batch_size,
            "device": str(self.model.device),
            "versions": {"driftguide": driftguide.__version__, "torch": str(torch.__version__)},
            "network_calls": self.network_calls,
            "seconds": round(self.seconds, 3),
        }

    def _unused_settings(self) -> set[str]:
        steered = self.guide or (self.classes and self.model.classifier)
        unused = set() if steered else {"scale", "cap", "interval"}
        return unused if self.model.stored_denoiser.spec.classes else unused | {"cfg_scale"}


def _match_classes(asked: "Classes", model: "Model") -> list[str]:
    """The model's own spelling of each name."""
    names = [asked] if isinstance(asked, str) else [str(name) for name in asked or ()]
    if names and not model.classes:
        raise InputError(
            f"{model.names['model']} has no classifier, so it cannot generate a class. Give --classifier, or "
            "make one with `driftguide train-classifier`."
        )
    spellings, matched = {fold(name): name for name in model.classes}, []
    for name in names:
        if fold(name) in spellings:
            matched.append(spellings[fold(name)])
        elif fold(name) == "all":
            matched += model.classes
        else:
            raise InputError(f"Unknown class '{name}'. Choose 'all' or from: {listing(model.classes, 100)}.")
    return matched
