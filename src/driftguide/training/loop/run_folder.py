"""Where a run keeps its recipe and its checkpoint, and the one way in which a run starts or resumes."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from driftguide.checkpoints.stored import DIRECTIONS
from driftguide.options import Source
from driftguide.support.errors import InputError
from driftguide.support.files import exists, locked, read_json, remove_partial_files, user_path, writing_to
from driftguide.support.tensors import Tensors, digest, read_tensors, under, write_tensors
from driftguide.support.world import World
from driftguide.training.recipes import Recipe

R = TypeVar("R", bound=Recipe)
_CHANGES = {
    "data": "the images or their labels have changed",
    "schedule": "the schedule has changed",
    "denoiser": "the model's weights have changed",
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
    def held(cls, out: Source, part: str, device: torch.device) -> Iterator["RunFolder"]:
        """The folder, locked against every other writer."""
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
        """That of the run to resume. A run that ended before its first checkpoint has left none to keep."""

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
        return self.world.on_leader(lambda: any(map(exists, self._model_files)))

    def check_unchanged(self, earlier: Recipe, stated: Mapping[str, Any]) -> None:
        """A setting that is left out keeps its stored value. One that is stated must equal it."""
        stored = earlier.settings()
        for name, value in stated.items():
            if value != stored[name]:
                change = _CHANGES.get(name, f"`{name}` was {stored[name]} and is now {value}")
                raise InputError(
                    f"Cannot resume the run in {self.out}: {change}. Put that back, or choose another `out`."
                )

    def resume_or_start(
        self, kind: type[R], stated: Mapping[str, Any], new: Callable[[], R], check_free: Callable[[], None]
    ) -> R:
        """The stored recipe, or else a new one. `check_free` raises if a new run would replace something."""
        earlier = self.earlier_recipe(kind)
        if earlier:
            self.check_unchanged(earlier, stated)
        else:
            self.world.on_leader(check_free)
        recipe = earlier or new()
        if self.world.size > recipe.batch_size:
            raise InputError(f"{self.world.size} processes cannot share a batch of {recipe.batch_size}.")
        if any(other != recipe for other in self.world.gather(recipe)):
            raise InputError("The processes differ in their data or settings. Give every machine the same.")
        self.world.on_leader(
            lambda: remove_partial_files(self.out) if earlier else recipe.write(self._recipe)
        )
        return recipe

    def retire(self, name: str) -> None:
        """Make room for a new run. The model's files move into `replaced/NAME` of the run's folder."""

        def move() -> None:
            with writing_to(self.out):
                kept = self.path / "replaced" / name
                kept.mkdir(parents=True, exist_ok=True)
                for path in filter(
                    exists, [*self._model_files, self.out / DIRECTIONS, self._checkpoint, self._recipe]
                ):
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
        """A model is written just after its checkpoint, so it is of that step or of an earlier one."""
        step = int(checkpoint.get("progress.step", 0))
        description, weights = self._model_files
        # A description that does not parse is an error, as it may hold the user's own defaults.
        trained = read_json(description).get("training") if exists(description) else None
        is_behind = isinstance(trained, dict) and trained.get("step", step) < step
        is_same = True
        with suppress(InputError):  # Weights that are missing or damaged are only mended.
            is_same = digest(read_tensors(weights)) == digest(under("average", checkpoint))
        if not (is_behind or is_same):
            raise self._would_lose_the_model(f"is of step {step:,}, and is not that of the model")

    def _would_lose_the_model(self, fault: str) -> InputError:
        return InputError(
            f"{self._checkpoint} {fault}, so training would replace the trained {self.part} in {self.out}. "
            "Restore the latest checkpoint, or train into another `out`. `driftguide train` can go on from "
            "a model with `start_from`."
        )
