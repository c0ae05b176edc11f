"""The tab Edit: a real image, turned into another class or painted over."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gradio as gr
from matplotlib import colormaps
from matplotlib.colors import to_hex

import driftguide
from driftguide.studio.mask import mask_box, painted_mask, unpainted
from driftguide.studio.runs import Report
from driftguide.studio.uploads import read_upload
from driftguide.studio.view import Panel, View, for_screen, step_status
from driftguide.studio.workspace import Workspace, seed_box

MAX_UPLOAD_MEGABYTES = 20
_LEGEND = [to_hex(colormaps["inferno"](tenths / 10)) for tenths in range(11)]


def edit_tab(workspace: Workspace) -> None:
    model = workspace.model
    with gr.Row():
        with gr.Column():
            # A plain file, so that driftguide's reader, with its limits, is the only one to decode it.
            upload = gr.File(label="Image", height=130, elem_id="upload")
            target = gr.Dropdown(
                [("(keep the class)", ""), *model.classes],
                value="",
                label="Turn into",
                visible=bool(model.classes),
            )
            with gr.Row():
                strength = gr.Slider(
                    0.05,
                    1,
                    driftguide.EDIT_STRENGTH,
                    step=0.05,
                    label="Strength",
                    info="With a mask, it is 1.",
                    scale=3,
                )
                seed = seed_box()
        with gr.Column():
            mask = mask_box(*model.image.shape[1:])
    inputs = [upload, mask, target, strength, seed]
    workspace.runner.add_controls("Apply", partial(_edit, workspace), inputs, partial(_hint, model), [upload])

    def show_upload(path: str | None) -> dict[str, Any]:
        with suppress(driftguide.InputError):  # The hint says what is wrong.
            return unpainted(driftguide.to_pil(read_upload(model, path)))
        return unpainted(None)

    upload.change(show_upload, upload, mask, trigger_mode="always_last", show_progress="hidden")


def _hint(model: driftguide.Model, path: str | None) -> View:
    if path is None:
        return View(f"Upload an image of up to {MAX_UPLOAD_MEGABYTES} MB.")
    read_upload(model, path)
    return View(f"{_choices(model)}, then press Apply.")


def _choices(model: driftguide.Model) -> str:
    return "Choose a class, paint a mask, or both" if model.classes else "Paint a mask"


def _edit(
    workspace: Workspace,
    report: Report,
    path: str | None,
    painted: str | None,
    name: str,
    strength: float,
    seed: int | None,
) -> View:
    model = workspace.model
    original = read_upload(model, path)
    mask = painted_mask(painted)
    if not (name or mask):
        raise driftguide.InputError(f"There is nothing to change yet. {_choices(model)}.")
    given = {"original.png": driftguide.to_pil(original, model.image.peak)}
    given |= {"mask.png": mask} if mask else {}
    options: dict[str, Any] = {"seed": seed or 0, "strength": None if mask else float(strength)}
    # It edits the very files that the command names.
    with TemporaryDirectory(dir=workspace.folder) as folder:
        for file_name, picture in given.items():
            picture.save(Path(folder, file_name))
        edits = model.edit(
            Path(folder, "original.png"),
            name or None,
            mask=mask and Path(folder, "mask.png"),
            progress=lambda *at: report(View(step_status(*at))),
            **options,
        )
        difference = edits.difference_maps()[0]

    panels = [
        Panel("Original", for_screen(original[None])),
        Panel("Result", for_screen(edits.images)),
        Panel("Difference", [difference], legend=_LEGEND),
    ]
    named = {"model": workspace.model_name, "class": name or None, "mask": mask and "mask.png"}
    error = edits.manifest["reconstruction_error"]
    return View(
        "Done." if mask else f"Done. Unguided, the image comes back with an error of {error:.1%}.",
        panels,
        workspace.command(["edit", "original.png"], named | options),
        {"result.png": edits.to_pil()[0], "difference.png": difference} | given,
    )
