"""Steer diffusion models: DDPM with classifier guidance.

Names are imported on first use, so that `driftguide --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "pipeline.model": "Model",
    "pipeline.loading": "load wrap",
    "pipeline.samples": "Samples",
    "pipeline.inspection": "draw_training inspect",
    "pipeline.train": "train",
    "pipeline.classifier_training": "train_classifier",
    "pipeline.likelihood": "likelihood",
    "pipeline.evaluate": "evaluate",
    "pipeline.tune": "tune",
    "diffusion.likelihood": "Bound",
    "pipeline.explain": "explain",
    "pipeline.edit": "edit",
    "pipeline.convert": "convert",
    "pipeline.distil": "distil",
    "guidance.clean": "CleanClassifier CleanGuide",
    "sampling.particles": "smc",
    "sampling.editing": "inpainting invert",
    "pipeline.edit_job": "EDIT_STRENGTH Edits",
    "data.pixels": "to_pil",
    "data.reading": "read_images",
    "data.image_set": "ImageSet",
    "diffusion.schedule": "Level Schedule",
    "diffusion.prediction": "Prediction network_denoiser",
    "diffusion.noise": "Noise",
    "diffusion.mixture": "GaussianMixture",
    "guidance.guides": "class_guide",
    "guidance.compose": "ClassifierFree Guidance guided",
    "sampling.grids": "make_grid",
    "sampling.samplers": "Step ddim ddpm dpmpp",
    "support.errors": "DivergedError DriftguideError InputError StoppedError",
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names.split()}

if TYPE_CHECKING:
    from driftguide.data.image_set import ImageSet as ImageSet
    from driftguide.data.pixels import to_pil as to_pil
    from driftguide.data.reading import read_images as read_images
    from driftguide.diffusion.likelihood import Bound as Bound
    from driftguide.diffusion.mixture import GaussianMixture as GaussianMixture
    from driftguide.diffusion.noise import Noise as Noise
    from driftguide.diffusion.prediction import Prediction as Prediction
    from driftguide.diffusion.prediction import network_denoiser as network_denoiser
    from driftguide.diffusion.schedule import Level as Level
    from driftguide.diffusion.schedule import Schedule as Schedule
    from driftguide.guidance.clean import CleanClassifier as CleanClassifier
    from driftguide.guidance.clean import CleanGuide as CleanGuide
    from driftguide.guidance.compose import ClassifierFree as ClassifierFree
    from driftguide.guidance.compose import Guidance as Guidance
    from driftguide.guidance.compose import guided as guided
    from driftguide.guidance.guides import class_guide as class_guide
    from driftguide.pipeline.classifier_training import train_classifier as train_classifier
    from driftguide.pipeline.convert import convert as convert
    from driftguide.pipeline.distil import distil as distil
    from driftguide.pipeline.edit import edit as edit
    from driftguide.pipeline.edit_job import EDIT_STRENGTH as EDIT_STRENGTH
    from driftguide.pipeline.edit_job import Edits as Edits
    from driftguide.pipeline.evaluate import evaluate as evaluate
    from driftguide.pipeline.explain import explain as explain
    from driftguide.pipeline.inspection import draw_training as draw_training
    from driftguide.pipeline.inspection import inspect as inspect
    from driftguide.pipeline.likelihood import likelihood as likelihood
    from driftguide.pipeline.loading import load as load
    from driftguide.pipeline.loading import wrap as wrap
    from driftguide.pipeline.model import Model as Model
    from driftguide.pipeline.samples import Samples as Samples
    from driftguide.pipeline.train import train as train
    from driftguide.pipeline.tune import tune as tune
    from driftguide.sampling.editing import inpainting as inpainting
    from driftguide.sampling.editing import invert as invert
    from driftguide.sampling.grids import make_grid as make_grid
    from driftguide.sampling.particles import smc as smc
    from driftguide.sampling.samplers import Step as Step
    from driftguide.sampling.samplers import ddim as ddim
    from driftguide.sampling.samplers import ddpm as ddpm
    from driftguide.sampling.samplers import dpmpp as dpmpp
    from driftguide.support.errors import DivergedError as DivergedError
    from driftguide.support.errors import DriftguideError as DriftguideError
    from driftguide.support.errors import InputError as InputError
    from driftguide.support.errors import StoppedError as StoppedError
else:
    __all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'driftguide' has no attribute '{name}'")
    return getattr(import_module(f"driftguide.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULE_OF})
