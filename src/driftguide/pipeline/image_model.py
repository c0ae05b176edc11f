"""What a DDPM and a VAE have in common: they make images, and they bound an image's likelihood."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch

from driftguide.data.pixels import ImageFormat
from driftguide.pipeline.class_names import Classes
from driftguide.pipeline.job import Job
from driftguide.pipeline.samples import Samples, write_run
from driftguide.support.devices import images_at_once
from driftguide.support.errors import InputError
from driftguide.support.names import listing
from driftguide.support.world import World


class ImageModel(ABC):
    image: ImageFormat
    device: torch.device
    names: dict[str, str | None]
    """What the user called the model and its classifier."""
    activations: int
    """The size of one image's first feature map."""

    @property
    def classes(self) -> list[str]:
        """The names that can be asked for."""
        return []

    def __repr__(self) -> str:
        return (
            f"<driftguide model {self.names['model']}: {self.image}; {listing(self.classes) or 'no classes'}>"
        )

    @abstractmethod
    def job(self, classes: Classes = None, n: int | None = None, **options: Any) -> Job:
        """A checked request, not yet carried out."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """The names and the digests of the weights."""

    def batch_size(self, asked: int | None = None) -> int:
        if asked is not None and asked < 1:
            raise InputError(f"The batch size must be at least 1, not {asked}.")
        return asked or images_at_once(self.activations, self.device, training=False)

    def sample(self, classes: Classes = None, n: int | None = None, **options: Any) -> Samples:
        """Generate `n` images in memory, cycling through `classes` ("all": every class; None: unguided).

        Args:
            options: seed, batch_size, and for a DDPM those of `SampleJob`.
        """
        return Samples.collect(self.job(classes, n, **options), World.join(self.device))

    def sample_to(
        self,
        out: str | os.PathLike[str] | None = None,
        classes: Classes = None,
        n: int | None = None,
        *,
        npz: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """As `sample`, but write each image as it finishes, and return the manifest.

        Args:
            out: The default is the next free folder under `samples`.
            npz: Also write all images as `samples.npz`, in OpenAI's layout.
        """
        job, world = self.job(classes, n, **options), World.join(self.device)
        folder = None if out is None else Path(out).expanduser()
        return write_run(folder, job.batches(world), job, world, npz=npz)
