"""The mean and covariance of Inception's features, as FID's tools store them: `mu` and `sigma` in an .npz."""

import os
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from driftguide.data.files.tree import DAMAGE
from driftguide.evaluation.features import FeatureNetwork, Inception
from driftguide.evaluation.metrics import Moments
from driftguide.support.errors import InputError, as_input_error
from driftguide.support.files import exists, user_path


@dataclass(frozen=True)
class Statistics:
    path: Path
    moments: Moments
    beside_images: bool
    """Whether the file also holds images, as OpenAI's references do."""

    @classmethod
    def stored_in(cls, reference: object) -> "Statistics | None":
        if not (path := _archive(reference)):
            return None
        with as_input_error(f"Cannot read {path}", "Download it again.", *DAMAGE), np.load(path) as arrays:
            if not {"mu", "sigma"} <= set(arrays):
                return None
            mean = torch.from_numpy(arrays["mu"].astype(np.float64))
            covariance = torch.from_numpy(arrays["sigma"].astype(np.float64))
            beside_images = any(_dimensions(arrays.zip, name) > 2 for name in arrays.zip.namelist())
        # Data sets also keep their pixels' mean and deviation under these names.
        if mean.ndim != 1 or covariance.shape != (len(mean), len(mean)):
            return None
        if not (mean.isfinite().all() and covariance.isfinite().all()):
            raise InputError(f"The 'mu' or 'sigma' of {path} is not finite. Give another `reference`.")
        return cls(path, Moments.of_covariance(mean, covariance), beside_images)

    def mismatch(self, network: FeatureNetwork, split: str | None = None) -> str | None:
        """Why the statistics cannot stand for that split in that network's features, or None if they can."""
        if split:
            return "the reference's mu and sigma are not of one `split`"
        if not isinstance(network, Inception):
            return "the reference's mu and sigma are for `features` inception"
        if (stored := len(self.moments.mean)) != (width := network.network.fc.in_features):
            return f"the reference's mu and sigma have {stored:,} features, and Inception has {width:,}"
        return None


def _archive(reference: object) -> Path | None:
    """The .npz that `reference` names, or that lies alone in the folder that it names."""
    if not isinstance(reference, str | os.PathLike) or not exists(path := user_path(reference)):
        return None
    match list(path.glob("[!.]*")) if path.is_dir() else [path]:
        case [only] if only.suffix.lower() == ".npz" and zipfile.is_zipfile(only):
            return only
    return None


def _dimensions(archive: zipfile.ZipFile, name: str) -> int:
    """An array's number of axes, read from its header alone, as images may fill gigabytes."""
    with archive.open(name) as file:
        first = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
        return len(read(file)[0])
