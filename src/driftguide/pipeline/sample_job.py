"""One request for samples from a DDPM."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from driftguide.diffusion.noise import Noise
from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.schedule import Level
from driftguide.guidance.compose import ClassifierFree, Guidance, guided
from driftguide.guidance.guides import Guide, class_guide
from driftguide.pipeline.job import Job
from driftguide.plots.trajectory import Trajectory
from driftguide.sampling.grids import make_grid
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing

if TYPE_CHECKING:
    from driftguide.pipeline.image_model import Classes
    from driftguide.pipeline.model import Model


class SampleJob(Job):
    """
    Args:
        guide: Your own `(x, level) -> log-probabilities`, which is added to the classifier's.
        trajectory: Also draw how the first images come out of noise.
        settings: The fields of `SamplingSettings`, such as sampler, steps, scale and cap.
    """

    model: "Model"

    def __init__(
        self,
        model: "Model",
        classes: "Classes",
        n: int | None,
        *,
        seed: int = 0,
        batch_size: int | None = None,
        guide: Guide | None = None,
        trajectory: bool | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(model, _match_classes(classes, model), n, seed, batch_size)
        self.guide, self.settings = guide, model.resolve_settings(settings)
        self.levels = make_grid(model.schedule, self.settings.steps, self.settings.grid, self.settings.span)
        self._refuse_idle_settings(settings)
        titles = [self.class_of(index) or str(index) for index in range(Trajectory.IMAGES)]
        self.trajectory = Trajectory(self.settings.steps, titles) if trajectory else None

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

    def generate(self, indices: range, advance: Callable[[float], None]) -> Tensor:
        model, settings, self.network_calls = self.model, self.settings, 0

        def counted(denoiser: Denoiser) -> Denoiser:
            def denoise(x: Tensor, level: Level) -> Prediction:
                self.network_calls += 1
                return denoiser(x, level)

            return denoise

        names = [name for name in map(self.class_of, indices) if name is not None]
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
        x = noise.start().to(model.device)
        for number, step in enumerate(settings.build_sampler()(denoiser, x, self.levels, noise)):
            if self.trajectory:
                self.trajectory.add(number, int(self.levels[number].index), indices, x, step.x0)
            advance(1 / settings.steps)
            x = step.x
        return x

    def pictures(self) -> dict[str, bytes]:
        return self.trajectory.files() if self.trajectory else {}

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
        return super().manifest() | {
            "settings": self.settings.model_dump(mode="json", exclude=self._unused_settings()),
            "own_guide": self.guide is not None,
            "timesteps": [int(level.index) for level in self.levels[:-1]],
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
