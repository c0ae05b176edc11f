"""From classes by name, guides and settings to the guided denoiser of a batch."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor

from driftguide.acceleration.tuned_unet import TunedUNet
from driftguide.diffusion.prediction import Denoiser, Prediction
from driftguide.diffusion.schedule import Level
from driftguide.guidance.clean import CleanGuide
from driftguide.guidance.compose import ClassifierFree, Guidance, Guides, guided, weighted_guides
from driftguide.guidance.guides import Goal, class_guide
from driftguide.networks.unet import DeepFeatures
from driftguide.pipeline.class_names import Blend, Classes, find_blend, find_classes
from driftguide.sampling.settings import CLEAN_GUIDE_DEFAULTS, Recommendations
from driftguide.support.console import log
from driftguide.support.errors import InputError
from driftguide.support.names import find_name, listing
from driftguide.support.records import given

if TYPE_CHECKING:
    from driftguide.pipeline.model import Model


class Steering:
    """
    Args:
        blend: Classes that every image should be at once, with weights.
        avoid: Classes that no image should be.
        guide: Your own guide, or a list of (guide, weight). It is added to the classifier's.
        precision: "auto" (the default) is the fastest form of the network that passes its check.
        asked: The fields of `SamplingSettings`, such as sampler, steps, scale and cap; and quality.
    """

    def __init__(
        self,
        model: "Model",
        classes: Classes,
        defaults: Recommendations | None = None,
        /,
        *,
        blend: Blend = None,
        avoid: Classes = None,
        guide: Guides | None = None,
        precision: str | None = None,
        **asked: Any,
    ) -> None:
        self.model, self.own_guides = model, [] if guide is None else weighted_guides(guide)
        if ((classes or classes == 0) and not model.classes) or (
            (blend or avoid) and not model.has_classifier
        ):
            raise InputError(
                f"{model.names['model']} has no classifier, so it cannot steer by class. Give --classifier, "
                "or make one with `driftguide train-classifier`."
            )
        self.classes = [model.classes[label] for label in find_classes(classes, model.classes)]
        self.blend, self.avoid = (
            find_blend(blend, model.classes),
            sorted({*find_classes(avoid, model.classes)}),
        )
        self.by_classifier = model.has_classifier and bool(self.classes or self.blend or self.avoid)
        clean = any(isinstance(part, CleanGuide) for part, _ in self.own_guides)
        self.settings = model.resolve_settings(asked, CLEAN_GUIDE_DEFAULTS if clean else {}, defaults or {})
        self.calls = 0
        """Of the network, since it was last set to 0."""
        self._labels = {name: label for label, name in enumerate(model.classes)}
        self._conditions = model.spec.classes or []
        self._check_classes()
        self._refuse_idle_settings(given(asked))
        self.network = self._choose_network(precision or "auto")
        if self.settings.polish_steps and not self.network:
            raise InputError("Polish steps need our U-Net, with no gradient through it. Drop --polish-steps.")

    @property
    def guides(self) -> bool:
        return self.by_classifier or bool(self.own_guides)

    @property
    def steers(self) -> bool:
        return self.guides or bool(self.classes)

    def denoiser(self, names: Sequence[str | None], stand_in: Denoiser | None = None) -> Denoiser:
        """For samples of those classes. `stand_in` takes the network's place."""
        model, settings, classifier_free = self.model, self.settings, None
        wanted = [name for name in names if name is not None]
        if wanted and self._conditions and not stand_in:
            found = [find_name(name, self._conditions) for name in wanted]
            rows = [len(self._conditions) if row is None else row for row in found]
            classifier_free = ClassifierFree(self._counted(rows), settings.cfg_scale)
        guides = list(self.own_guides)
        if self.by_classifier:
            labels = [self._labels[name] for name in wanted] or None
            if model.classifier:
                guides.append((class_guide(model.classifier, labels, blend=self.blend, avoid=self.avoid), 1))
            elif clean := model.clean_classifier:
                goal = Goal(labels, self.blend, self.avoid)
                guides.append((CleanGuide(lambda x0: clean.score(x0, goal), settings.through_denoiser), 1))
        guidance = Guidance(guides, settings.scale, settings.cap, settings.interval) if guides else None
        return guided(
            stand_in or self._counted(None), guidance, classifier_free=classifier_free, clip=settings.clip
        )

    def unguided(self) -> Denoiser:
        return guided(self._counted(None), clip=self.settings.clip)

    def check_interval(self, levels: Sequence[Level]) -> None:
        interval, visited = self.settings.interval, [int(level.index) for level in levels[:-1]]
        if interval and not any(interval[0] <= index <= interval[1] for index in visited):
            shown = listing(list(map(str, visited)), 12)
            raise InputError(f"No step falls in the interval {interval}. The timesteps are {shown}.")

    def manifest(self) -> dict[str, Any]:
        model = self.model
        unused = set() if self.guides else {"scale", "cap", "interval"}
        unused |= set() if self._conditions else {"cfg_scale"}
        unused |= set() if model.clean_classifier and self.by_classifier else {"through_denoiser"}
        unused |= {"steps", "grid", "span"} if self.settings.respacing else set()
        return {
            "blend": {model.classes[label]: weight for label, weight in self.blend.items()},
            "avoid": [model.classes[label] for label in self.avoid],
            "settings": self.settings.model_dump(mode="json", exclude=unused),
            "precision": self.network.precision if self.network else "float32",
            "own_guide": bool(self.own_guides),
        }

    def _choose_network(self, precision: str) -> TunedUNet | None:
        """None stands for the model's plain network, the only one that has a gradient."""
        own = any(isinstance(guide, CleanGuide) and guide.through_denoiser for guide, _ in self.own_guides)
        if not (
            own or (self.by_classifier and self.model.clean_classifier and self.settings.through_denoiser)
        ):
            return self.model.tuned_network(precision)
        if precision not in ("auto", "float32"):
            raise InputError("A gradient through the denoiser needs float32. Drop --precision.")
        return None

    def _counted(self, labels: Sequence[int] | None) -> Denoiser:
        cache, settings = DeepFeatures() if self.settings.polish_steps else None, self.settings
        network = partial(self.network, cache=cache) if self.network else None
        denoiser = self.model.conditional_denoiser(labels, network)
        last_whole = settings.levels(self.model.schedule)[settings.steps - 1].index if cache else 0

        def denoise(x: Tensor, level: Level) -> Prediction:
            if cache:
                cache.reuse = bool(level.index < last_whole)
            self.calls += not (cache and cache.reuse)
            return denoiser(x, level)

        return denoise

    def _check_classes(self) -> None:
        model, wanted = self.model, {*map(self._labels.get, self.classes), *self.blend}
        if both := [model.classes[label] for label in self.avoid if label in wanted]:
            raise InputError(f"'{both[0]}' is both asked for and avoided. Drop one of the two.")
        if self.avoid and len(self.avoid) == len(model.classes):
            raise InputError("Every class is avoided, which leaves nothing. Avoid fewer.")
        if model.needs_labels and not (
            self.classes and all(find_name(c, self._conditions) is not None for c in self.classes)
        ):
            raise InputError(
                f"{model.names['model']} was trained with a label on every image, so it needs a --class of "
                f"its own: {listing(model.spec.classes or [], 10)}."
            )
        if model.needs_labels and self.settings.cfg_scale != 1:
            raise InputError("This model never learned to do without a label, so --cfg-scale must be 1.")

    def _refuse_idle_settings(self, asked: Mapping[str, Any]) -> None:
        """A setting that could have no effect is a mistake that must not pass in silence."""
        if "cfg_scale" in asked and not self._conditions:
            raise InputError("--cfg-scale needs a model that was trained with --conditional. Use --scale.")
        if "through_denoiser" in asked and not self.model.clean_classifier:
            raise InputError("--through-denoiser needs a --classifier that never saw noise. Drop it.")
        if "scale" in asked and self.classes and not self.guides:
            raise InputError("--scale needs a classifier, and this model has none. Use --cfg-scale.")
        if asked.get("scale") and not self.steers:
            log.warning("No class was asked for, so the scale has no effect.")
        if self.settings.sketch_steps and not self.model.spec.spectrum:
            raise InputError("A sketch needs the model's spectrum, and it has none. Drop --sketch-steps.")
        if self.settings.sampler == "smc" and not self.guides:
            raise InputError("The sampler smc weighs particles by a classifier or a guide. Give --class.")
