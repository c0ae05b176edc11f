"""`evaluate` for recordings."""

import os
from typing import Any

from driftguide import options
from driftguide.commands.inputs import manifest_of
from driftguide.data.recordings.sheet_files import read_sheet
from driftguide.data.recordings.table import read_table
from driftguide.evaluation.recordings import score_recordings
from driftguide.recordings.frames import unused_heading
from driftguide.recordings.results import Scenarios
from driftguide.results import RecordingScores
from driftguide.support.declarations import declarations, exactly
from driftguide.support.files import report_folder, user_path, write_json

_USUAL_WINDOW = 24
_REPORT = "metrics.json"


def evaluate_recordings(samples: Any, reference: Any, asked: options.Evaluate) -> RecordingScores:
    """Score `samples`, which are a result, its folder or any table with the reference's columns."""
    defaults = {
        name: one.option.default for name, one in declarations(options.Evaluate.__annotations__).items()
    }
    changed = {name: value for name, value in asked.items() if value != defaults[name]}
    reading = exactly(
        options.RecordingReading, changed | dict.fromkeys(("signals", "out", "seed")), "recordings"
    )
    folder = report_folder(asked.get("out"), [_REPORT])
    real = read_table(reference, reading)
    table, window = _table_and_window(samples)
    numbered_by = unused_heading("sample", real.layout)
    given = read_sheet(table, 100).cells
    ids: options.RecordingReading = {
        "id_column": [one for one in (*real.layout.id_columns, numbered_by) if one in given]
    }
    scores = score_recordings(
        read_table(table, ids, real.layout), real, window or _USUAL_WINDOW, asked["seed"]
    )
    if folder:
        scores["out"] = str(folder)
        write_json(folder / _REPORT, scores)
    return scores


def _table_and_window(samples: Any) -> tuple[Any, int | None]:
    """The table of samples, and their model's window if a manifest tells it."""
    manifest = manifest_of(samples)
    if isinstance(samples, Scenarios):
        samples = samples.samples
    elif isinstance(samples, str | os.PathLike) and user_path(samples).is_dir():
        samples = user_path(samples) / manifest.get("file", "samples.csv")
    return samples, manifest.get("window")
