import gc
import json
import os
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings
from matplotlib.figure import Figure

import driftguide
from driftguide.cli.app import main
from driftguide.evaluation import values
from driftguide.generation import own_samples
from driftguide.plots import curves
from driftguide.training.denoiser import task
from driftguide.training.recordings import task as recordings_task
from tests.helpers import TINY, flat, save_image, write_bars

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# The networks here are too small to gain from threads.
torch.set_num_threads(1)
# No result may depend on a real clock, also in the processes that tests start.
os.environ["DRIFTGUIDE_TIMING"] = "0"
# Each process that a test starts would otherwise compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# The libraries leave millions of objects, and Python would walk through them all again and again.
gc.set_threshold(20_000)
REAL_FIGURE = curves.figure


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _skip_what_only_takes_time():
    """Hundreds of runs end in a report. It gets few images and steps, and its curves are not rendered."""

    @contextmanager
    def figure(path, width, height):
        if path.name in ("loss.png", "accuracy.png"):
            yield Figure()
            save_image(path, flat(0))
        else:
            with REAL_FIGURE(path, width, height) as page:
                yield page

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(curves, "figure", figure)
        patch.setattr(own_samples, "_PREVIEW_STEPS", 2)
        patch.setattr(task, "MAX_HELD_OUT", 64)
        patch.setattr(values, "_TREES", 25)
        patch.setattr(recordings_task, "_PROBED_WINDOWS", 64)
        patch.setattr(os, "fsync", lambda _: None)  # It matters only if the power fails.
        yield


@pytest.fixture
def rendered_curves(monkeypatch):
    monkeypatch.setattr(curves, "figure", REAL_FIGURE)


@pytest.fixture(autouse=True)
def _work_in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def _cache_in_a_temporary_folder(tmp_path_factory):
    os.environ["DRIFTGUIDE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def dino(tmp_path_factory):
    """The folder of a tiny DINOv2 with random weights, which is enough to tell the bars apart."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 112}
    folder = tmp_path_factory.mktemp("dino")
    Dinov2Model(Dinov2Config(**shape, initializer_range=0.2)).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def patch_dino(tmp_path_factory):
    """As `dino`, with patches that are small enough to locate by."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 16}
    folder = tmp_path_factory.mktemp("patch-dino")
    Dinov2Model(Dinov2Config(**shape)).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def bars(tmp_path_factory):
    return write_bars(tmp_path_factory.mktemp("bars"), each=20)


@pytest.fixture(scope="session")
def trained(bars, tmp_path_factory):
    """A model that has really learned the bars, with a classifier. Tests must not change it."""
    out = tmp_path_factory.mktemp("trained")
    driftguide.train(bars, out, steps=300, **TINY | {"batch_size": 16})
    driftguide.train_classifier(bars, out, out, kind="convolutional", steps=110, batch_size=32, device="cpu")
    return out


@pytest.fixture(scope="session")
def model(trained):
    return driftguide.load(trained, device="cpu")


@pytest.fixture
def cli(capsys):
    """Run a command in this process. Any exception but an exit fails the test, as a traceback would."""

    def run(*arguments, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exited:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert exited.value.code == code, err
        return SimpleNamespace(
            out=out, err=err, json=json.loads(out) if "--json" in arguments and not code else None
        )

    return run
