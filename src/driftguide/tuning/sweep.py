"""A sweep of guidance strengths, and the choice of one by an independent judge."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from driftguide.evaluation.scorer import ScoreRow
from driftguide.generation.runner import Run
from driftguide.generation.samples import Samples
from driftguide.plots.grid import png_bytes
from driftguide.plots.sheet import sheet
from driftguide.support.console import log
from driftguide.support.files import write_bytes
from driftguide.support.world import World

KID_ERRORS = 2
KEPT_RECALL = 2 / 3
CLASS_RATE_TIE = 0.02
_SHEET_COLUMNS = 10


def sweep(
    runs: Mapping[float, Run], score: Callable[[Samples], ScoreRow], picture: Path | None
) -> list[ScoreRow]:
    """The scores of the run at each scale. `picture` gets a sheet of their first samples."""
    scored = []
    rows = []
    headings: list[str] = []
    for scale, run in runs.items():
        samples = run.collect(World())
        scores = score(samples)
        log.info(f"Scale {scale:g}: class rate {scores['class_rate']:.0%}, KID {scores['kid']:.3f}.")
        scored.append({"scale": scale} | scores)
        rows.append((f"scale {scale:g}", samples.previews()[:_SHEET_COLUMNS]))
        headings = [(name or "")[:14] for name in samples.classes[:_SHEET_COLUMNS]]
    if picture:
        write_bytes(picture, png_bytes(sheet(rows, headings)))
    return scored


def recommend(rows: Sequence[ScoreRow]) -> ScoreRow:
    """The row of the weakest scale with the best class rate, among those that stay faithful and varied.

    A faithful row has a KID within two of its standard errors of the best. A varied row has at least two
    thirds of the best recall among those.
    """
    # An unguided row is there to look at. Its figures must not rule out every setting that does guide.
    guided = [row for row in rows if row["scale"] > 0]
    min_kid = min(row["kid"] for row in guided)
    faithful = [row for row in guided if row["kid"] <= min_kid + KID_ERRORS * row["errors"]["kid"]]
    max_recall = max(row["recall"] for row in faithful)
    varied = [row for row in faithful if row["recall"] >= KEPT_RECALL * max_recall]
    best_rate = max(row["class_rate"] for row in varied)
    close = [row for row in varied if row["class_rate"] >= best_rate - CLASS_RATE_TIE]
    return min(close, key=lambda row: row["scale"])


def beats_chance(best: ScoreRow, rows: Sequence[ScoreRow], chance: float) -> bool:
    """Whether the recommended row is clearly better than chance. The user is told what follows from it."""
    if best["class_rate"] <= chance + 2 * best["errors"]["class_rate"]:
        log.warning(
            "The class rate is no better than chance, so no scale is stored. Check the classifier with "
            "`driftguide inspect` and the judge with `driftguide eval`, or raise `n`."
        )
        return False
    if best is rows[-1] and len(rows) > 1:
        log.info("The strongest scale won, so a stronger one, or a higher `cap`, may do better still.")
    return True
