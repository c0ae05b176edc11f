import numpy as np
import pytest

from benchmarks.judge import kid, recall


def test_recall_is_about_the_real_points():
    real, narrow = np.arange(10.0)[:, None], 4.5 + np.arange(10.0)[:, None] / 1000
    assert (recall(narrow, real), recall(real, narrow)) == (0, 1)


def test_kid_by_hand():
    # The real variance is 1. Within: (0 + 1)³ and (−1 + 1)³. Across: the mean of 1, 1, 27 and −1.
    assert kid(np.array([[0.0], [2.0]]), np.array([[1.0], [-1.0]])) == pytest.approx(1 + 0 - 2 * 7)


def test_kid_is_unbiased():
    rng = np.random.default_rng(0)
    same = [kid(rng.normal(size=(10, 20)), rng.normal(size=(200, 20))) for _ in range(200)]
    assert np.mean(same) == pytest.approx(0, abs=0.02)
