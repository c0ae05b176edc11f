"""The folder in which a run keeps its recipe and its checkpoint."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

from driftguide.checkpoints.saving import check_unused
from driftguide.checkpoints.stored import DIRECTIONS, PARTS
from driftguide.options import Source
from driftguide.recipes.recipe import Recipe
from driftguide.support.errors import InputError
from driftguide.support.files import exists, locked, read_json, remove_partial_files, user_path, writing_to
from driftguide.support.tensors import Tensors, digest, read_tensors, under, write_tensors
from driftguide.support.world import World

R = TypeVar("R", bound=Recipe)
_CHANGES = {
    "data": "the images or their labels have changed",
    "schedule": "the schedule has changed",
    "denoiser": "the model's weights have changed",
    "latents": "the model's autoencoder has changed",
    "autoencoder": "the autoencoder has changed",
    "teacher": "the classifier to distil has changed",
    "start_from": "the model to start from has changed",
}


@dataclass(frozen=True)
class RunFolder:
    """`out` is the model folder. The run's own files are in `out/<part>-training`."""

    out: Path
    part: str
    device: torch.device
    world: World

    @classmethod
    @contextmanager
    def locked(cls, out: Source, part: str, device: torch.device) -> Iterator["RunFolder"]:
        """Open the folder, and lock it against every other writer."""
        folder = cls(user_path(out), part, device, World.join(device))
        with ExitStack() as stack:
            folder.world.on_leader(lambda: stack.enter_context(locked(folder.out)))
            yield folder

    @property
    def path(self) -> Path:
        return self.out / f"{self.part}-training"

    @property
    def _recipe(self) -> Path:
        return self.path / "recipe.json"

    @property
    def _checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def _model_files(self) -> list[Path]:
        return [self.out / f"{self.part}.json", self.out / f"{self.part}.safetensors"]

    def earlier_recipe(self, kind: type[R]) -> R | None:
        """The recipe of the run to resume. A run that ended before its first checkpoint starts anew."""

        def read() -> R | None:
            if exists(self._checkpoint) and not exists(self._recipe):
                raise InputError(f"{self._recipe} is missing. Restore it, or train into another `out`.")
            if exists(self._checkpoint):
                return kind.read(self._recipe)
            if exists(self._recipe) and any(map(exists, self._model_files)):
                raise self._would_lose_the_model("is missing")
            return None

        return self.world.on_leader(read)

    def holds_its_model(self) -> bool:
        """Whether `out` has files of this run's part."""
        return self.world.on_leader(lambda: any(map(exists, self._model_files)))

    def check_holds_no_model(self) -> None:
        """Refuse a folder with any model but a locator, which depends on no other part."""
        self.world.on_leader(lambda: check_unused(self.out, [part for part in PARTS if part != "locator"]))

    def check_unchanged(self, earlier: Recipe, **settings: object) -> None:
        """Refuse to resume a run whose recipe differs in any of these settings."""
        stored = earlier.settings()
        for name, value in settings.items():
            if value != stored[name]:
                change = _CHANGES.get(name, f"`{name}` was {stored[name]} and is now {value}")
                raise InputError(
                    f"Cannot resume the run in {self.out}: {change}. Put that back, or choose another `out`."
                )

    def begin(self, recipe: Recipe) -> None:
        """Check that the processes can share the run. Then store its recipe, or tidy up if it resumes."""
        if self.world.size > recipe.batch_size:
            raise InputError(f"{self.world.size} processes cannot share a batch of {recipe.batch_size}.")
        if any(other != recipe for other in self.world.gather(recipe)):
            raise InputError("The processes differ in their data or settings. Give every machine the same.")
        self.world.on_leader(
            lambda: remove_partial_files(self.out) if exists(self._checkpoint) else recipe.write(self._recipe)
        )

    def retire(self, name: str) -> None:
        """Make room for a new run, by moving the model's files into `replaced/NAME` of the run's folder."""
        files = [*self._model_files, self.out / DIRECTIONS, self._checkpoint, self._recipe]
        kept = self.path / "replaced" / name

        def move() -> None:
            with writing_to(self.out):
                kept.mkdir(parents=True, exist_ok=True)
                for path in filter(exists, files):
                    shutil.move(path, kept / path.name)

        self.world.on_leader(move)

    def read_checkpoint(self) -> Tensors | None:
        def read() -> Tensors | None:
            if not exists(self._checkpoint):
                return None
            checkpoint = read_tensors(self._checkpoint)
            self._check_model_is_its_own(checkpoint)
            return checkpoint

        return self.world.on_leader(read)

    def write_checkpoint(self, tensors: Tensors) -> None:
        write_tensors(self._checkpoint, tensors)

    def _check_model_is_its_own(self, checkpoint: Tensors) -> None:
        """Refuse a checkpoint unless the saved model has its weights, or comes from an earlier step."""
        step = int(checkpoint.get("progress.step", 0))
        description, weights = self._model_files
        # A description that does not parse is an error, as it may hold the user's own defaults.
        trained = read_json(description).get("training") if exists(description) else None
        is_behind = isinstance(trained, dict) and trained.get("step", step) < step
        is_same = True
        with suppress(InputError):  # Weights that are missing or damaged are simply written again.
            names = ("average", "best.network", f"average.{self.part}")
            own = [digest(under(name, checkpoint)) for name in names]
            is_same = digest(read_tensors(weights)) in own
        if not (is_behind or is_same):
            raise self._would_lose_the_model(f"is of step {step:,}, and is not that of the model")

    def _would_lose_the_model(self, fault: str) -> InputError:
        return InputError(
            f"{self._checkpoint} {fault}, so training would replace the trained {self.part} in {self.out}. "
            "Restore the latest checkpoint, or train into another `out`. `driftguide train` can go on from "
            "a model with `start_from`."
        )
