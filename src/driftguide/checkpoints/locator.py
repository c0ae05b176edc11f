"""A model's locator of defects, and the pair of files that holds it."""

from pathlib import Path
from typing import Self

from driftguide.checkpoints.specs import LocatorSpec
from driftguide.checkpoints.stored import LOCATOR_SPEC, Stored
from driftguide.locating.locator import Locator
from driftguide.networks.locator import LocatorNetwork
from driftguide.results import Facts
from driftguide.support.tensors import Tensors


class StoredLocator(Stored[LocatorSpec, LocatorNetwork]):
    PART = "locator"

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls._read(folder, LocatorSpec, LocatorNetwork)

    def tensors(self) -> Tensors:
        """The pretrained weights and the bank have only 16 bits, and are most of the file."""
        return {
            name: tensor.half() if name.startswith(("features.", "bank")) else tensor
            for name, tensor in super().tensors().items()
        }

    @property
    def locator(self) -> Locator:
        return Locator(self.network, self.spec.calibration, self.spec.sound)

    def facts(self) -> Facts:
        spec = self.spec
        return {"locator": spec.model_dump(include={"sound", "features", "counts", "held_out_auroc"})}


def read_locator(folder: Path) -> StoredLocator | None:
    return StoredLocator.read(folder) if (folder / LOCATOR_SPEC).is_file() else None
