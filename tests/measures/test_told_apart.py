"""How often a forest tells samples from real series, beside the same for real ones."""

from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.ensemble import RandomForestClassifier

from driftguide.evaluation import values


def windows(seed, shift=0.0):
    """Overlapping windows of one smooth, stationary recording."""
    recording = lfilter([1], [1, -1.4, 0.7], np.random.default_rng(seed).normal(size=900)) + shift
    return np.lib.stride_tricks.sliding_window_view(recording, 16)[:, None].astype(np.float32)


@pytest.mark.parametrize("test_shift", [None, 30.0])
def test_real_overlapping_windows_score_their_floor(test_shift, cli, monkeypatch):
    monkeypatch.setattr(values, "_forest", lambda: RandomForestClassifier(10, random_state=0))
    Path("real").mkdir()
    np.save("real/train.npy", windows(0))
    if test_shift:
        np.save("real/test.npy", windows(1, test_shift))
    np.save("made.npy", windows(2))
    said = cli("eval", "made.npy", "--reference", "real", "--signals", "--json").json
    wanted = 1 if test_shift else 0.5
    assert (said["told_apart"], said["floor"]["told_apart"]) == pytest.approx((wanted, wanted), abs=0.1)
