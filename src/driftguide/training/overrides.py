"""The settings of a recipe that the user gave. A new run takes them, and a resumed run must match them."""

from dataclasses import dataclass
from typing import Any, Literal

from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.prediction import PredictionType
from driftguide.recipes.recipe import KindName, Objective
from driftguide.support.declarations import given


@dataclass(frozen=True)
class Overrides:
    """The settings that every recipe has. None leaves one at its default, or at its stored value."""

    flip: bool | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int | None = None
    image: ImageFormat | None = None

    def given(self) -> dict[str, Any]:
        return given(vars(self))

    def options(self) -> list[str]:
        """The names of the options that the user turned on or set."""
        return [name.replace("image", "size") for name, value in self.given().items() if value]


@dataclass(frozen=True)
class DenoiserOverrides(Overrides):
    crop: int | None = None
    preset: str | None = None
    objective: Objective | None = None
    prediction: PredictionType | None = None
    schedule: Literal["linear", "cosine"] | None = None
    timesteps: int | None = None
    conditional: bool = False
    start_from: str | None = None
    """The digest of the base model's weights."""
    autoencoder: str | None = None
    """The digest of the autoencoder's weights."""
    enlarged: ImageFormat | None = None

    def first_given(self, *names: str) -> str | None:
        """The first of those settings that the user gave."""
        return next((name for name in names if name in self.given()), None)


@dataclass(frozen=True)
class ClassifierOverrides(Overrides):
    kind: KindName | None = None
    teacher: str | None = None
    """The digest of the classifier to distil."""

    def given(self) -> dict[str, Any]:
        # Having no teacher is a setting too: a distillation must not be resumed from labels.
        return {"teacher": self.teacher} | super().given()


@dataclass(frozen=True)
class RecordingOverrides(Overrides):
    window: int | None = None
