"""Which files of a diffusers pipeline, or of a checkpoint of its training script, make up the denoiser."""

import re
from pathlib import Path
from typing import NamedTuple

from driftguide.support.errors import InputError
from driftguide.support.files import exists, read_json
from driftguide.support.names import listing
from driftguide.support.tensors import Tensors, read_tensors

WEIGHTS = "diffusion_pytorch_model"
INDEX = "model_index.json"
CONFIG = "config.json"
SCHEDULER = "scheduler_config.json"
SHARD = "-?????-of-?????"
_WEIGHTS_FILE = re.compile(r".+\.(safetensors|bin)(\..*index.*\.json)?")


class WeightsForm(NamedTuple):
    """A variant and a file type of the weights. Indexes and shards each have a new and an old spelling."""

    variant: str
    suffix: str
    stem: str = WEIGHTS

    @property
    def entries(self) -> list[str]:
        """The names of the files that reading can start from."""
        variant, suffix, stem = self
        indexes = [f"{stem}{suffix}.index{variant}.json", f"{stem}{suffix}{variant}.index.json"]
        return [*indexes, f"{stem}{variant}{suffix}"]

    @property
    def patterns(self) -> list[str]:
        variant, suffix, stem = self
        return [*self.entries, f"{stem}{variant}{SHARD}{suffix}", f"{stem}{SHARD}{variant}{suffix}"]

    def is_in(self, folder: Path) -> bool:
        weights = self.find(folder)
        return weights is not None and is_complete(weights)

    def find(self, folder: Path) -> Path | None:
        """The file to read: the index, as in diffusers, unless a later save has removed its shards."""
        found = [folder / name for name in self.entries if (folder / name).is_file()]
        return max(found, key=is_complete, default=None)


FORMS = [
    WeightsForm(variant, suffix)
    for variant in ("", ".fp32", ".fp16", ".bf16", ".ema")
    for suffix in (".safetensors", ".bin")
]


def component_forms(library: str, *, half_first: bool) -> list[WeightsForm]:
    """The forms in which `library` reads a pipeline's component, from the most wanted to the least."""
    stems = (WEIGHTS, WEIGHTS) if library == "diffusers" else ("model", "pytorch_model")
    return [
        WeightsForm(variant, suffix, stem)
        for suffix, stem in zip((".safetensors", ".bin"), stems, strict=True)
        for variant in ((".fp16", "") if half_first else ("", ".fp16"))
    ]


def is_pipeline(folder: Path) -> bool:
    """Whether the folder has a U-Net's config with weights or a scheduler. Data may have a config too."""
    unet = unet_folder(folder)
    return (unet / CONFIG).is_file() and (scheduler_file(folder).is_file() or any(unet.glob(f"{WEIGHTS}*")))


def is_weights_file(path: Path) -> bool:
    return bool(_WEIGHTS_FILE.fullmatch(path.name)) and exists(path.parent / CONFIG) and path.is_file()


def pipeline_around(folder: Path) -> Path | None:
    """The pipeline whose U-Net is in `folder`, if there is one."""
    folder = folder.absolute()
    is_part = "unet" in folder.name and exists(folder / CONFIG) and not exists(folder / SCHEDULER)
    return folder.parent if is_part and is_pipeline(folder.parent) else None


def unet_folder(folder: Path) -> Path:
    """The folder of the averaged weights: `unet` in a pipeline, and `unet_ema` in a training checkpoint."""
    names = ["unet"] if exists(folder / INDEX) else ["unet_ema", "unet"]
    return next((folder / name for name in names if (folder / name / CONFIG).is_file()), folder)


def scheduler_file(folder: Path) -> Path:
    """The scheduler's config, nested or flat. A training checkpoint shares that of the run around it."""
    paths = [folder / "scheduler" / SCHEDULER, folder / SCHEDULER]
    paths = paths[::-1] if unet_folder(folder) == folder else paths
    if (real := folder.resolve()).name.startswith("checkpoint-"):
        paths.append(real.parent / "scheduler" / SCHEDULER)
    return next((path for path in paths if path.is_file()), paths[0])


def default_weights(unet: Path) -> Path:
    if found := next(filter(None, (form.find(unet) for form in FORMS)), None):
        return found
    if others := sorted(path.name for path in unet.iterdir() if is_weights_file(path)):
        raise InputError(f"{unet} has no {WEIGHTS}.safetensors. Give the path of one of: {listing(others)}.")
    return unet / f"{WEIGHTS}.safetensors"


def is_complete(weights: Path) -> bool:
    return all(path.is_file() for path in _files_of(weights))


def read_weights(weights: Path) -> Tensors:
    """Read a file of weights, or all the shards of an index. One shard stands for its whole index."""
    indexes = (path for path in sorted(weights.parent.glob("*.json")) if is_weights_file(path))
    if re.search(r"-\d+-of-\d+", weights.name):
        weights = next((index for index in indexes if weights in _files_of(index)), weights)
    return {name: value for path in _files_of(weights) for name, value in read_tensors(path).items()}


def _files_of(weights: Path) -> list[Path]:
    if weights.suffix != ".json":
        return [weights]
    shards = read_json(weights).get("weight_map")
    if not isinstance(shards, dict):
        raise InputError(f"{weights} has no 'weight_map' of its shards. Download or copy it again.")
    return sorted({weights.parent / Path(str(name)).name for name in shards.values()})
