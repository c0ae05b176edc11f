"""One suite of laws over every crossing of kind, job and aim, as scikit-learn checks its estimators."""

import os

import pytest
import torch
from PIL import Image

from driftguide import InputError
from driftguide.data.pixels import ImageFormat
from driftguide.data.units import Axes, Units
from driftguide.generation.jobs import registry as jobs
from driftguide.generation.jobs.enlarge import Enlarge
from driftguide.generation.jobs.repaint import Repaint
from driftguide.kinds import registry as kinds
from driftguide.kinds.series import Series
from driftguide.plots.series import SeriesGrid
from tests.laws import crossings, laws
from tests.laws.crossings import AIMS, Crossing


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("laws")
    return lambda kind, training: crossings.trained(kind, training, folder)


@pytest.fixture(autouse=True)
def _skip_slow_plots(monkeypatch):
    monkeypatch.setattr(SeriesGrid, "picture", lambda _: Image.new("L", (1, 1)))


def laws_for(model, usage, aim):
    """The laws take turns, two at a time, so that each meets every pair of a model, a job and an aim."""
    if os.environ.get("ALL_LAWS"):
        return laws.LAWS
    turn = crossings.models().index(model) + crossings.usages().index(usage) + list(AIMS).index(aim)
    return [laws.LAWS[(turn + later) % len(laws.LAWS)] for later in (0, 3)]


def must_run(kind, training, usage, aim):
    """Whether the manual promises this crossing, so that a refusal would be a fault."""
    command = usage.split()[0]
    if training == "vae":
        return (command, aim) == ("sample", "none")
    if aim == "prompt" or (command == "restore" and not kind.has_picture_files):
        return False
    return aim != "examples" if training == "crops" else (aim, command) != ("none", "edit")


@pytest.mark.parametrize("aim", AIMS)
@pytest.mark.parametrize("usage", crossings.usages())
@pytest.mark.parametrize(
    ("kind", "training"), crossings.models(), ids=lambda value: getattr(value, "__name__", value)
)
def test_a_crossing_obeys_the_laws_or_is_refused(models, kind, training, usage, aim):
    if usage == Enlarge.usage and aim != "none":
        return  # With an aim, `Restore` enlarges.
    model, of_inputs = models(kind, training)
    if isinstance(model, InputError):
        assert training != "whole"
        return
    refusal = laws.check(Crossing(model, of_inputs, usage, aim), laws_for((kind, training), usage, aim))
    is_empty_edit = aim == "none" and usage in ("edit", "edit --method invert")
    assert (refusal is None) or is_empty_edit or not must_run(kind, training, usage, aim), refusal


def test_a_new_job_is_a_class_and_a_line_and_the_laws_find_its_fault(models, monkeypatch):
    class Centre(Repaint):
        """It takes the mean of its batch away, so each result depends on the others."""

        usage = "edit --method noise --seed 7"

        @classmethod
        def accepts(cls, order, number):
            return order.request.seed == 7

        def edit(self, batch):
            edited = yield from super().edit(batch)
            return edited._replace(images=edited.images - edited.images.mean())

    monkeypatch.setattr(jobs, "JOBS", [Centre, *jobs.JOBS])
    assert Centre.usage in crossings.usages()
    with pytest.raises(AssertionError) as failure:
        laws.check(Crossing(*models(Series, "whole"), Centre.usage, "none"))
    assert failure.traceback[-1].name == "a_result_does_not_depend_on_the_other_inputs"


def test_a_new_kind_is_a_class_and_a_line_and_obeys_the_laws(models, monkeypatch):
    class Spectra(Series):
        noun = "spectra"
        example = ImageFormat.of_units(Units(axes=Axes(shape=(20,)), lows=(0,), highs=(9,), bounded=False))

        @classmethod
        def holds(cls, data_format):
            return data_format.shape == cls.example.shape

        def picture(self, planes):
            return super().picture(torch.log1p(planes.abs()))

    monkeypatch.setattr(kinds, "KINDS", [Spectra, *kinds.KINDS])
    assert (Spectra, "whole") in crossings.models()
    model, of_inputs = models(Spectra, "whole")
    assert laws.check(Crossing(model, of_inputs, "edit", "class")) is None
    assert model.kind.noun == "spectra"
