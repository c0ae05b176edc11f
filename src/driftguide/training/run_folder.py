"""Where a run keeps its recipe and its checkpoint, and the rules that keep them whole."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from driftguide.support.errors import InputError
from driftguide.support.files import remove_partial_files, writing_to
from driftguide.support.tensors import Tensors, read_tensors, write_tensors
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
    world: World

    @property
    def path(self) -> Path:
        return self.out / f"{self.part}-training"

    @property
    def _recipe(self) -> Path:
        return self.path / "recipe.json"

    @property
    def _checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    def stored_recipe(self, kind: type[R]) -> R | None:
        def read() -> R | None:
            with writing_to(self.out):
                return kind.read(self._recipe) if self._recipe.is_file() else None

        return self.world.on_leader(read)

    def refuse_changes(self, stored: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
        """A setting that is left out keeps its stored value. One that is given must equal it."""
        for name, value in asked.items():
            if value != stored[name]:
                change = _CHANGES.get(name, f"{name.replace('_', ' ')} was {stored[name]} and is now {value}")
                raise InputError(
                    f"Cannot resume the run in {self.out}: {change}. Put that back, or choose another --out."
                )

    @contextmanager
    def held(self, recipe: Recipe, check_free: Callable[[], None]) -> Iterator[None]:
        """Lock the folder and record the recipe. `check_free` raises if a new run would replace something."""
        if self.world.size > recipe.batch_size:
            raise InputError(
                f"{self.world.size} processes cannot share a batch of {recipe.batch_size}. Use fewer."
            )
        if any(other != recipe for other in self.world.gather(recipe)):
            raise InputError("The processes differ in their data or settings. Give every machine the same.")
        with ExitStack() as stack:
            self.world.on_leader(lambda: self._begin(stack, recipe, check_free))
            yield

    def _begin(self, stack: ExitStack, recipe: Recipe, check_free: Callable[[], None]) -> None:
        with writing_to(self.out):
            self.out.mkdir(parents=True, exist_ok=True)
            try:
                # The system releases this lock when its holder dies, however it dies.
                stack.enter_context(FileLock(self.out / ".lock", timeout=0))
            except Timeout as error:
                raise InputError(
                    f"Another process is training into {self.out}. Wait for it, or choose another --out."
                ) from error
            if self._recipe.is_file():
                self.refuse_changes(dict(type(recipe).read(self._recipe)), dict(recipe))
                remove_partial_files(self.out)
                return
        if self._checkpoint.exists():
            raise InputError(f"{self._recipe} is missing. Restore it, or train into another --out.")
        check_free()
        recipe.write(self._recipe)

    def has_checkpoint(self) -> bool:
        return self.world.on_leader(self._checkpoint.exists)

    def read_checkpoint(self) -> Tensors | None:
        return self.world.on_leader(
            lambda: read_tensors(self._checkpoint) if self._checkpoint.exists() else None
        )

    def write_checkpoint(self, tensors: Tensors) -> None:
        write_tensors(self._checkpoint, tensors)
