"""The stages by which a plan gets from noise to samples."""

from dataclasses import replace

from driftguide.diffusion.schedule import MAX_FINAL_ALPHA_BAR, Level, Schedule
from driftguide.diffusion.spectrum import GaussianImages, Spectrum
from driftguide.generation.plan import Plan, Stage
from driftguide.guidance.autoguidance import Autoguidance
from driftguide.sampling.grids import make_grid
from driftguide.sampling.settings import Settings
from driftguide.support.errors import InputError

# A sketch starts where this little of the signal is left. Above it a classifier sees nothing.
_SKETCH_ALPHA_BAR = 0.0015


def from_noise(plan: Plan, settings: Settings, spectrum: Spectrum | None) -> Plan:
    """The plan with the stages and the start of sampling. `spectrum` is that of the model's images."""
    backbone = plan.backbone
    if settings.snapshot_guidance and not backbone.snapshot:
        raise InputError(f"`snapshot_guidance` needs a snapshot, and {backbone.name} has none. Drop it.")
    levels = settings.levels(backbone.schedule)
    polish_below = int(levels[settings.steps - 1].index) if settings.polish_steps else 0
    stage = Stage(levels, polish_below=polish_below)
    plan = replace(plan, stages=[stage], snapshot_guidance=settings.snapshot_guidance)
    if spectrum is None:
        if needing := [name for name in ("sketch_steps", "autoguidance") if not settings.is_off(name)]:
            raise InputError(
                f"`{needing[0]}` needs the model's spectrum, and it has none. Drop it, or store one with "
                "`driftguide tune`."
            )
        return plan
    gaussian = GaussianImages(spectrum, backbone.shape, backbone.device)
    if settings.autoguidance:
        plan = replace(plan, autoguidance=Autoguidance(gaussian.denoiser, settings.autoguidance))
    # Where signal is left, x_t is not N(0, I), and the spectrum knows better.
    if settings.sketch_steps or levels[0].alpha_bar > MAX_FINAL_ALPHA_BAR:
        sketch = Stage(_sketch_levels(backbone.schedule, settings.sketch_steps, levels[0]), sketch=True)
        plan = replace(plan, stages=[sketch, stage], prior=gaussian)
    return plan


def _sketch_levels(schedule: Schedule, steps: int, end: Level) -> list[Level]:
    """Evenly spaced levels from heavy noise down to `end`, which is the last of them."""
    if not steps:
        return [end]
    start = max(schedule.noisier_than(_SKETCH_ALPHA_BAR)[0] - 1, int(end.index) + steps)
    if start >= len(schedule):
        raise InputError("The `span` leaves no room above it for a sketch. Lower its upper end.")
    return make_grid(schedule, steps + 1, "uniform", (int(end.index), start))[:-1]
