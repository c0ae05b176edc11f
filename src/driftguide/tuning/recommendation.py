"""Choosing a guidance strength from a sweep."""

from collections.abc import Sequence

from driftguide.evaluation.scorer import Scores

KID_ERRORS = 2
KEPT_RECALL = 2 / 3
CLASS_RATE_TIE = 0.02


def recommend(sweep: Sequence[Scores]) -> Scores:
    """The weakest setting with the best class rate, of those that stay faithful and varied.

    Faithful: a KID within two of its standard errors of the sweep's best. Varied: at least two thirds of
    the best recall among those. Each row has a `scale`.
    """
    # An unguided row is there to look at. Its figures must not rule out every setting that does guide.
    guided = [row for row in sweep if row["scale"] > 0]
    min_kid = min(row["kid"] for row in guided)
    faithful = [row for row in guided if row["kid"] <= min_kid + KID_ERRORS * row["errors"]["kid"]]
    max_recall = max(row["recall"] for row in faithful)
    varied = [row for row in faithful if row["recall"] >= KEPT_RECALL * max_recall]
    best_rate = max(row["class_rate"] for row in varied)
    close = [row for row in varied if row["class_rate"] >= best_rate - CLASS_RATE_TIE]
    return min(close, key=lambda row: row["scale"])
