import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import driftguide


def station(days, seed=0):
    """Hourly readings whose law is known. Wind is gusty by day and calm at night, which no Gaussian knows."""
    rng = np.random.default_rng(seed)
    dates = pd.date_range("2021-03-01", periods=24 * days, freq="h")
    wave = np.sin(2 * np.pi * (dates.hour.to_numpy() - 6) / 24)
    weather = lfilter([0.5], [1, -0.9], rng.normal(size=len(dates)))
    is_open = np.repeat(rng.random(days) < 0.5, 24).astype(int)
    return pd.DataFrame(
        {
            "date": dates,
            "temp": np.round(2 * (15 + 5 * wave + weather)) / 2,
            "sun": np.round(np.maximum(0, wave - 0.01) * (500 + 40 * weather)).astype(int),
            "wind": np.round(rng.normal(size=len(dates)) * np.where(wave > 0, 3, 0.3), 2),
            "visitors": np.round(50 + 30 * is_open + 2 * rng.normal(size=len(dates))).astype(int),
            "open": is_open,
            "sky": np.where(weather > 0.5, "clear", np.where(weather > -0.5, "=cloudy", "rain")),
        }
    )


@pytest.fixture(scope="session")
def readings():
    return station(120)


@pytest.fixture(scope="session")
def station_folder(readings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("station")
    readings.to_csv(folder / "station.csv", index=False)
    driftguide.train(folder / "station.csv", folder / "model", steps=120, batch_size=32)
    return folder


@pytest.fixture(scope="session")
def station_model(station_folder):
    return driftguide.load(station_folder / "model")
