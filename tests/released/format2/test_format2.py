"""What the release 0.2.0 stored still opens and resumes, and its seeded results stay as they were."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from driftguide.support.tensors import read_tensors
from tests.released.format2 import cases

RESULTS = json.loads((cases.HERE / "results.json").read_bytes())


@pytest.fixture(autouse=True)
def _data(tmp_path):
    cases.unpack(tmp_path)


@pytest.mark.parametrize("name", cases.REQUESTS)
def test_seeded_results_and_their_manifest(name):
    values, manifest = cases.run(name)
    # Other processors round differently, and guidance magnifies that in a few values.
    assert (values - read_tensors(cases.HERE / "values.safetensors")[name]).abs().mean() < 1e-3
    assert manifest == RESULTS[name]


@pytest.mark.parametrize(
    ("name", "part"), [(name, part) for name in cases.TRAININGS for part in cases.parts(name)]
)
def test_an_unfinished_training_resumes(name, part):
    shutil.copytree(cases.HERE / name, "run")
    loss = cases.train(name, part, "run", more_steps=3)
    assert loss == pytest.approx(RESULTS[f"{part} of {name}"], rel=2e-3, abs=1e-4)


@pytest.mark.parametrize("name", cases.STOPPED)
def test_a_stopped_run_is_finished(name):
    shutil.unpack_archive(cases.HERE / "stopped.zip", "stopped")
    out = Path("stopped", name)
    earlier = json.loads((out / "manifest.json").read_bytes())
    assert 0 < earlier["count"] < earlier["n"]
    finished = cases.write(name, out)
    unbroken = cases.write(name, "unbroken")
    assert finished["count"] == earlier["n"]
    for records in ("edits", "restorations"):
        sources = [[record["source"] for record in run.get(records, [])] for run in (finished, unbroken)]
        assert sources[0] == sources[1]
    assert np.abs(cases.read_results(out) - cases.read_results(Path("unbroken"))).mean() < 1e-2
