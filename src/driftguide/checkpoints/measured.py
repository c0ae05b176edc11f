"""Defaults that were measured on published weights. They go by the digest, wherever a copy is kept."""

from pathlib import Path

from driftguide.checkpoints.specs import DenoiserSpec
from driftguide.diffusion.schedule import ScheduleSpec
from driftguide.diffusion.spectrum import Spectrum
from driftguide.networks.unet import UNet
from driftguide.sampling.defaults import Qualities, Recommendations
from driftguide.support.digests import network_digest
from driftguide.support.files import read_json
from driftguide.support.records import Record
from driftguide.support.tensors import Tensors, read_tensors

BUILT_IN_FOLDER = Path(__file__).parents[1] / "builtin"


class _Measured(Record):
    digest: str
    schedule: ScheduleSpec
    shape: tuple[int, int, int]
    recommended: Recommendations
    qualities: Qualities
    spectrum: Spectrum


def with_measurements(
    spec: DenoiserSpec, network: UNet
) -> tuple[DenoiserSpec, Recommendations, Tensors | None]:
    """The description with what it lacks filled in, the recommendations below its own, and the mean maps."""
    for path in BUILT_IN_FOLDER.glob("*/measured.json"):
        measured = _Measured.parse(read_json(path), str(path))
        same_process = (spec.schedule, spec.image.shape) == (measured.schedule, measured.shape)
        if same_process and network_digest(network) == measured.digest:
            changes = {
                "spectrum": spec.spectrum or measured.spectrum,
                "qualities": measured.qualities | spec.qualities,
                "recommended": _own_recommendations(spec, measured),
            }
            return (
                spec.model_copy(update=changes),
                measured.recommended,
                read_tensors(path.with_suffix(".safetensors")),
            )
    return spec, {}, None


def _own_recommendations(spec: DenoiserSpec, measured: _Measured) -> Recommendations:
    """A file's recommendations, without the measured ones that `convert` of 0.1.0 copied into it."""
    copied = measured.recommended if spec.qualities else {}
    return {
        sampler: {
            name: value for name, value in own.items() if (name, value) not in copied.get(sampler, {}).items()
        }
        for sampler, own in spec.recommended.items()
    }
