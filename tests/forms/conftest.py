import numpy as np
import pytest

import driftguide
from tests.helpers import TINY, write_bars


def _trained(data, out, **options):
    driftguide.train(data, out, steps=2, **options)
    return driftguide.load(out, device="cpu")


@pytest.fixture(scope="session")
def gray(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gray")
    return _trained(write_bars(folder / "data", 4), folder / "model", **TINY)


@pytest.fixture(scope="session")
def colour(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colour")
    return _trained(write_bars(folder / "data", 4, colour=True), folder / "model", **TINY)


@pytest.fixture(scope="session")
def bands(tmp_path_factory):
    """A model of five bands that run from 0 to 200."""
    folder = tmp_path_factory.mktemp("bands")
    np.save(folder / "x.npy", np.random.default_rng(0).uniform(0, 200, (8, 8, 8, 5)))
    return _trained(folder / "x.npy", folder / "model", **TINY)


@pytest.fixture(scope="session")
def series(tmp_path_factory):
    """Models of series of 6 steps around 1,000, by their number of channels."""
    folder = tmp_path_factory.mktemp("series")
    models = {}
    for channels in (1, 2):
        np.save(folder / "x.npy", np.random.default_rng(0).normal(1000, 400, (16, channels, 6)))
        options = {"signals": True, "preview_every": 0, "device": "cpu"}
        models[channels] = _trained(folder / "x.npy", folder / str(channels), **options)
    return models
