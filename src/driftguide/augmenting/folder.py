"""The folder that `augment` writes."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from driftguide.results import Augmented, Json
from driftguide.support import signals
from driftguide.support.errors import InputError
from driftguide.support.files import read_json, remove_partial_files, write_json, writing_to


@dataclass(frozen=True)
class AugmentFolder:
    """`request` says what decides the result. The caller holds the folder's lock."""

    out: Path
    request: Json

    @property
    def data(self) -> Path:
        return self.out / "data"

    @property
    def model(self) -> Path:
        return self.out / "model"

    @property
    def unfinished(self) -> Path:
        """Holds what a stopped run goes on from, and is removed at the end."""
        return self.out / "unfinished"

    @property
    def record(self) -> Path:
        return self.out / "augment.json"

    def earlier_result(self) -> Augmented | None:
        """The result, if the same request was finished here. A folder that holds other work is refused."""
        if not self.record.is_file():
            if others := sorted(path.name for path in self.out.iterdir() if not path.name.startswith(".")):
                raise InputError(
                    f"{self.out} already holds {others[0]}. Choose an `out` that is empty or new."
                )
            return None
        if not self.data.exists():
            return None
        record = read_json(self.record)
        if record.get("request") != self.request or "result" not in record:
            raise InputError(
                f"{self.data} was made from other data or with other options, and would be lost. Remove "
                "it, or choose another `out`."
            )
        return record["result"] | {"out": str(self.out)}

    def begin(self) -> None:
        remove_partial_files(self.out)
        write_json(self.record, {"request": self.request})

    def empty_stage(self) -> Path:
        """A place for a copy of the data that is not whole yet."""
        stage = self.unfinished / "data"
        shutil.rmtree(stage, ignore_errors=True)
        return stage

    def finish(self, stage: Path, result: Augmented) -> None:
        with signals.deferred(), writing_to(self.data):
            write_json(self.record, {"request": self.request, "result": result})
            stage.rename(self.data)
        shutil.rmtree(self.unfinished, ignore_errors=True)
