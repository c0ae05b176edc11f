"""What a kind of classifier must supply to be trained."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Any, ClassVar

from torch import Tensor, nn

from driftguide.backbones.backbone import Backbone
from driftguide.checkpoints.sources import AnyDenoiser
from driftguide.data.image_set import ImageSet
from driftguide.diffusion.process import diffuse
from driftguide.diffusion.schedule import Level
from driftguide.guidance.guides import Classifier
from driftguide.kinds.registry import kind_of
from driftguide.recipes.recipe import ClassifierDefaults, ClassifierRecipe, KindName
from driftguide.sampling.defaults import Recommendations, for_every_sampler
from driftguide.support.devices import images_at_once
from driftguide.support.errors import InputError
from driftguide.training.classifier.distilling import TaughtSource
from driftguide.training.classifier.teaching import TeacherLabels
from driftguide.training.inputs.examples import DataOrder, ExampleSource, ImageSource
from driftguide.training.loop.run_folder import RunFolder
from driftguide.training.loop.task import Task
from driftguide.tuning import untuned

NetworkInputs = Callable[[range], tuple[Tensor, Level, Tensor]]
"""From positions to what the trained network reads, the level of their noise, and their labels."""


@dataclass(frozen=True)
class ClassifierKind(ABC):
    """One kind of classifier, for one denoiser. The methods' defaults are for images of the model's size."""

    NAME: ClassVar[KindName]
    DESCRIPTION: ClassVar[str]
    EXAMPLES: ClassVar[int]
    """How many examples a run learns from by default."""
    MAX_HELD_OUT: ClassVar[int]
    FOR_CROPS: ClassVar[bool] = False
    """Whether it goes with a denoiser that was trained on crops."""

    denoiser: AnyDenoiser
    backbone: Backbone
    folder: RunFolder
    teaching: TeacherLabels | None

    @abstractmethod
    def suits(self, training: ImageSet) -> bool:
        """Whether it is a good choice for this denoiser and these labelled images."""

    def check(self) -> None:
        """Refuse a denoiser that it cannot go with."""
        if self.backbone.crops and self.teaching:
            raise InputError(
                "A model of crops learns its classifier from labels. Use `driftguide train-classifier`."
            )
        if self.backbone.crops != self.FOR_CROPS:
            raise InputError(
                "The `kind` patches is the one for a model that was trained with `crop`. Drop `kind`."
            )

    @abstractmethod
    def defaults(self, training: ImageSet, outputs: int) -> ClassifierDefaults:
        """A network with that many outputs, and the settings that suit it."""

    @abstractmethod
    def task(self, training: ImageSet, recipe: ClassifierRecipe) -> Task[Any]: ...

    def prepared(self, images: ImageSet) -> ImageSet:
        """The images in a form that is fast to read many times."""
        return images.resized_once()

    def held_out_inputs(self, held_out: ImageSet, recipe: ClassifierRecipe) -> ImageSet:
        """The held-out images as `classifier` takes them."""
        return held_out

    def batches(self, data: ImageSet) -> Iterator[tuple[range, Tensor]]:
        """The indices and images of batches to measure on."""
        return data.batches(images_at_once(self.backbone.activations, self.folder.device, training=False))

    def network_inputs(self, source: ExampleSource) -> NetworkInputs:
        def inputs(positions: range) -> tuple[Tensor, Level, Tensor]:
            x0, noise, labels, timesteps = source(positions)
            level = source.schedule.level(timesteps)
            return diffuse(x0, level, noise).to(self.folder.device), level, labels

        return inputs

    def classifier(self, network: nn.Module) -> Classifier:
        """The function from (x_t, level) to logits that the trained network gives."""
        return network

    def recommended(self, *, has_directions: bool) -> Recommendations:
        """The sampling settings that a new classifier starts with."""
        if self.teaching and self.backbone.takes_shifts:
            return untuned.student_recommendations()
        fixed = kind_of(self.denoiser.image).guidance
        return for_every_sampler(**fixed.model_dump(exclude_unset=True)) if fixed else {}

    def why_strength_is_not_fitted(self, training: ImageSet) -> str | None:
        """The reason why samples cannot be compared with the training images, if there is one."""
        data_kind = kind_of(training.format)
        if data_kind.guidance:
            return f"{data_kind.noun} are guided gently, so that they stay as varied as real ones"
        if self.backbone.takes_prompts:
            return "its samples depend on a prompt, and cannot be compared without one"
        if not training.classes:
            return "it has no classes to compare samples with"
        if self.teaching and not self.teaching.believed:
            return "the teacher is sure of too few images to compare samples with"
        return None

    def examples(self, training: ImageSet, recipe: ClassifierRecipe) -> ExampleSource:
        """Noised examples with every class equally often, labelled by the teacher if there is one."""
        images = balanced_images(training, recipe)
        if not self.teaching:
            return ExampleSource(images, recipe)
        partners = replace(images, order=DataOrder.shuffled(training, recipe.seed))
        return ExampleSource(TaughtSource(images, partners, self.teaching.teacher), recipe)


def balanced_images(data: ImageSet, recipe: ClassifierRecipe, *, whole: bool = False) -> ImageSource:
    return ImageSource(data, DataOrder.balanced(data, recipe.seed), recipe, recipe.shift, whole=whole)


def typical_class_size(training: ImageSet) -> int:
    return median_low(list(training.class_counts.values()) or [int(training.is_labelled.sum())])


def default_shift(shape: tuple[int, int, int]) -> int:
    """How many pixels examples are moved by: a sixteenth of the shorter side."""
    return round(min(shape[1:]) / 16)
