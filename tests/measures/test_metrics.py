import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

from driftguide.evaluation import metrics
from driftguide.evaluation.features import inception_score
from driftguide.tuning.sweep import recommend


def points(count, width, seed, shift=0.0):
    rng = torch.Generator().manual_seed(seed)
    return (
        torch.randn(count, width, generator=rng, dtype=torch.float64) * torch.linspace(0.5, 2, width) + shift
    )


def test_frechet_on_two_points():
    pair = torch.tensor([[0.0, 0], [2, 0]])
    assert metrics.frechet(pair, pair) == pytest.approx(0, abs=1e-12)
    assert metrics.frechet(pair, pair + torch.tensor([3, 4])) == pytest.approx(25)
    assert metrics.frechet_with_error(pair, torch.tensor([[0.0, 1], [0, 5]])) == (pytest.approx(20), None)


@given(st.integers(2, 30), st.integers(2, 30), st.integers(2, 8), st.integers(0, 99))
def test_frechet_is_the_textbook_formula_for_more_or_fewer_points_than_dimensions(first, second, width, seed):
    a, b = points(first, width, seed), points(second, width, seed + 1, 0.5).flip(1)
    one, two = np.cov(a.T), np.cov(b.T)
    root = np.sqrt(scipy.linalg.eigvals(one @ two).real.clip(0)).sum()
    expected = float((a.mean(0) - b.mean(0)).square().sum()) + np.trace(one + two) - 2 * root
    assert metrics.frechet(a, b) == pytest.approx(expected, abs=1e-4)


def test_precision_and_recall_are_not_swapped():
    real, narrow = torch.arange(10.0)[:, None], 4.5 + torch.arange(10.0)[:, None] / 1000
    assert (metrics.precision(narrow, real).value, metrics.recall(narrow, real).value) == (1, 0)


@given(st.integers(4, 40), st.integers(4, 40), st.integers(0, 99))
def test_precision_agrees_with_scikit_learn(first, second, seed):
    made, real = points(first, 3, seed, 1.0), points(second, 3, seed + 1)
    radii = NearestNeighbors(n_neighbors=3).fit(real).kneighbors()[0][:, -1]
    inside = (np.linalg.norm(made[:, None] - real, axis=2) <= radii).any(1)
    assert metrics.precision(made, real).value == pytest.approx(inside.mean())


def test_kid_by_hand():
    # Within: (0 + 1)³ and (−1 + 1)³. Across: the mean of 1, 1, 27 and −1.
    assert metrics.kid(torch.tensor([[0.0], [2]]), torch.tensor([[1.0], [-1]])).value == pytest.approx(1 - 14)


def test_kid_is_unbiased():
    same = [metrics.kid(points(10, 20, seed), points(30, 20, 9000 + seed)).value for seed in range(3000)]
    assert abs(np.mean(same)) < 3 * np.std(same) / 3000**0.5


@pytest.mark.parametrize("measure", [metrics.kid, metrics.frechet_with_error])
def test_an_error_is_the_spread_over_repeats(measure):
    runs = [measure(points(100, 5, seed, 0.7), points(150, 5, 1000 + seed)) for seed in range(150)]
    assert np.mean([run.error**2 for run in runs]) ** 0.5 == pytest.approx(
        np.std([run.value for run in runs]), rel=0.25
    )


@pytest.mark.parametrize(
    "measure", [metrics.kid, metrics.frechet_with_error, metrics.precision, metrics.recall]
)
def test_working_in_blocks_changes_nothing(measure, monkeypatch):
    made, real = points(53, 4, 0, 1.5), points(41, 4, 1)
    whole = measure(made, real)
    monkeypatch.setattr(metrics, "_BLOCK_VALUES", 100)
    assert measure(made, real) == pytest.approx(whole)


def test_the_inception_score_counts_confident_classes():
    assert inception_score(100 * torch.eye(5)) == pytest.approx(5)
    assert inception_score(100 * torch.eye(5)[[0, 0, 0]]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(0, 0.1, 0.1, 0.7), (3, 0.6, 0.1, 0.6), (12, 0.9, 0.12, 0.55), (60, 0.91, 0.12, 0.5)], 12),
        ([(3, 0.6, 0.1, 0.6), (12, 0.8, 0.12, 0.55), (60, 1.0, 0.5, 0.5)], 12),
        ([(3, 0.6, 0.1, 0.6), (12, 0.8, 0.12, 0.55), (60, 1.0, 0.1, 0.2)], 12),
        ([(0, 0.1, 0.0, 0.9), (3, 0.6, 0.3, 0.3), (12, 0.8, 0.3, 0.3)], 12),
    ],
)
def test_a_recommendation_does_not_buy_class_rate_with_quality(rows, expected):
    names = ("scale", "class_rate", "kid", "recall")
    sweep = [dict(zip(names, row, strict=True), errors={"kid": 0.02}) for row in rows]
    assert recommend(sweep)["scale"] == expected
