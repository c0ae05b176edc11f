"""A model of recordings in its folder."""

from pathlib import Path
from typing import Self

from driftguide.checkpoints.specs import RecordingSpec
from driftguide.checkpoints.stored import Stored
from driftguide.networks.windows import WindowDenoiser
from driftguide.results import Facts


class StoredRecordings(Stored[RecordingSpec, WindowDenoiser]):
    PART = "denoiser"

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls._read(folder, RecordingSpec, WindowDenoiser)

    def facts(self) -> Facts:
        spec = self.spec
        known = {
            "window": spec.network.length,
            "memory": spec.network.memory,
            "calendar": spec.profile.calendar.cycles,
        }
        return {"kind": "model", **spec.profile.layout.facts(), "denoiser": known | self._size_and_training()}
