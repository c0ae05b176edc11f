"""The tabs for a model of recordings: scenarios, a dropped table, and the model's facts."""

import io
from functools import partial
from typing import Any

import gradio as gr
from PIL import Image

import driftguide
from driftguide.studio.facts import TITLES, in_words
from driftguide.studio.runs import Turn
from driftguide.studio.uploads import MAX_UPLOAD_MEGABYTES, table_box, upload_url, uploaded
from driftguide.studio.view import Panel, View, render
from driftguide.studio.workspace import Desk, seed_box

# The results travel inside the page.
_MAX_STEPS = 10_000
_MAX_RECORDINGS = 8
_LABELS = {
    "n": "Recordings",
    "length": "Steps",
    "horizon": "Steps",
    "from_date": "From",
    "targets": "Targets",
    "date_order": "Order of dates",
    "seed": "Seed",
}
_JOBS = [("Fill the gaps", "edit"), ("Forecast", "forecast"), ("Forecast and backtest", "backtest")]
_ORDERS = [("As they show", ""), ("Day first", "dmy"), ("Month first", "mdy"), ("Year first", "ymd")]


def scenario_tab(desk: Desk, model: driftguide.RecordingModel) -> None:
    example = "2024-07-01" if model.layout.clock.is_dated else "0"
    with gr.Row():
        start = gr.Textbox(label="From", info=f"Such as {example}. If empty, any time of the data.")
        length = _steps_box(7 * model.window)
        count = gr.Slider(1, _MAX_RECORDINGS, 3, step=1, label="Recordings")
    with gr.Row():
        inputs = [start, length, count, _targets_box(model), seed_box()]
    desk.runner.add_controls(
        "Generate", _LABELS, partial(_generate, desk, model), inputs, lambda: View("Press Generate."), []
    )


def table_tab(desk: Desk, model: driftguide.RecordingModel) -> None:
    upload = table_box("Table: drop a CSV or Parquet file here")
    with gr.Row():
        job = gr.Radio(_JOBS, value="forecast", label="Job", scale=3)
        order = gr.Dropdown(_ORDERS, value="", label="Order of dates")
    with gr.Row():
        horizon = _steps_box(model.window)
        targets = _targets_box(model)
        seed = seed_box()
    inputs = [upload, job, order, horizon, targets, seed]
    desk.runner.add_controls(
        "Apply", _LABELS, partial(_apply, desk, model), inputs, partial(_hint, desk), [upload]
    )
    job.change(
        lambda chosen: [gr.update(visible=chosen != "edit")] * 2,
        job,
        [horizon, targets],
        show_progress="hidden",
    )


def facts_tab(desk: Desk, model: driftguide.RecordingModel) -> None:
    facts: dict[str, Any] = dict(driftguide.inspect(model))
    drawn = driftguide.draw_training(model, desk.folder)
    page = render(
        "facts.html",
        summary=f"{model.names['model']} is a diffusion model of {model.layout}.",
        charts={TITLES[name]: Image.open(path) for name, path in drawn.items()},
        details={
            name.replace("_", " "): in_words(facts[name])
            for name in ("sensors", "attribute_columns", "denoiser")
        },
    )
    gr.HTML(page, js_on_load=None, elem_id="facts")


def _steps_box(value: int) -> gr.Number:
    return gr.Number(value, label="Steps", info=f"Up to {_MAX_STEPS:,}.", precision=0)


def _targets_box(model: driftguide.RecordingModel) -> gr.Textbox:
    sensor = model.layout.sensors[0]
    info = "NAME=VALUE sets a mean or a class, and NAME.max=VALUE a peak. Put ; between several."
    return gr.Textbox(label="Targets", info=info, placeholder=f"{sensor}=…", scale=3)


def _steps(value: int | None) -> int:
    if not value or not 1 <= value <= _MAX_STEPS:
        raise driftguide.InputError(f"Steps must be from 1 to {_MAX_STEPS:,}. The command line takes more.")
    return value


def _targets(text: str) -> list[str]:
    return [target.strip() for target in text.split(";") if target.strip()]


def _generate(
    desk: Desk,
    model: driftguide.RecordingModel,
    turn: Turn,
    start: str,
    length: int | None,
    count: float,
    targets: str,
    seed: int | None,
) -> View:
    options: dict[str, Any] = {
        "from_date": start.strip() or None,
        "length": _steps(length),
        "n": int(count),
        "targets": _targets(targets),
        "seed": seed or 0,
    }
    result = model.sample(progress=turn.progress, **options)
    return _shown("Done.", result.files(), desk.command(["sample", desk.model_name], options), {})


def _hint(desk: Desk, uploads: str) -> View:
    return View(
        "Press Apply." if uploaded(desk, uploads) else f"Upload a table of up to {MAX_UPLOAD_MEGABYTES} MB."
    )


def _apply(
    desk: Desk,
    model: driftguide.RecordingModel,
    turn: Turn,
    uploads: str,
    job: str,
    order: str,
    horizon: int | None,
    targets: str,
    seed: int | None,
) -> View:
    if not (paths := uploaded(desk, uploads)):
        raise driftguide.InputError("Upload a table first.")
    options: dict[str, Any] = {"date_order": order or None, "seed": seed or 0}
    if job != "edit":
        options |= {
            "horizon": _steps(horizon),
            "targets": _targets(targets),
            "backtest": job == "backtest" or None,
        }
    command = "edit" if job == "edit" else "forecast"
    result = getattr(model, command)(paths[0], progress=turn.progress, **options)
    # A name that begins with a dash would be taken for a flag.
    line = desk.command([command, f"./{paths[0].name}"], {"model": desk.model_name, **options})
    return _shown(_outcome(result.manifest), result.files(), line, {paths[0].name: upload_url(paths[0])})


def _outcome(manifest: dict[str, Any]) -> str:
    if "filled_cells" in manifest:
        return f"Filled {manifest['filled_cells']:,} cells."
    if "baselines" not in manifest:
        return "Done."
    scores = {"this model": manifest} | {
        name.replace("_", " "): own for name, own in manifest["baselines"].items()
    }
    errors = "; ".join(f"{name} {own['mae']:.3f} and {own['crps']:.3f}" for name, own in scores.items())
    verdict = (
        "A plain forecaster wins here."
        if manifest["beaten_by"]
        else "This model beats both plain forecasters."
    )
    return (
        f"{verdict} Mean error and CRPS on held-out time: {errors}. The band held {manifest['coverage']:.0%}."
    )


def _shown(status: str, files: dict[str, bytes], command: str, needs: dict[str, str]) -> View:
    plot = Image.open(io.BytesIO(files["plot.png"]))
    return View(status, [Panel("Result", [plot], is_chart=True)], command, files, needs)
