"""The tab Edit: a real image, turned into another class, painted over or restored."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import gradio as gr
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

import driftguide
from driftguide.studio.mask import mask_box, painted_mask, unpainted
from driftguide.studio.runs import Turn
from driftguide.studio.targets import AimControls
from driftguide.studio.uploads import MAX_UPLOAD_MEGABYTES, first_picture, read_upload, upload_box, uploaded
from driftguide.studio.view import Panel, View, data_url, on_screen
from driftguide.studio.workspace import Workspace, guidance_option, guidance_slider, seed_box

_LABELS = {
    "classes": "a class",
    "guidance": "Guidance",
    "strength": "Strength",
    "seed": "Seed",
    "mask": "the mask",
    "upscale": "Factor",
    "deblur": "Blur",
}
_LEGEND = [to_hex(colormaps["inferno"](tenths / 10)) for tenths in range(11)]
_JOBS = [("Change", "edit"), ("Denoise", "denoise"), ("Deblur", "deblur"), ("Enlarge", "upscale")]
# A mask has another default strength, so the slider moves between the two unless the user has set it.
_FOLLOW_THE_MASK = """(mask, strength) => {
    const [before, now] = [window.masked ?? false, window.masked = mask.includes("1")];
    return strength === (before ? 1 : USUAL) ? (now ? 1 : USUAL) : strength;
}"""
_ORIGINAL = "original.png"
_MASK = "mask.png"


def edit_tab(workspace: Workspace) -> None:
    model = workspace.model
    if not model.kind.has_picture_files:
        gr.Markdown("This model's data are arrays, not picture files. Edit them with `driftguide edit`.")
        return
    with gr.Row():
        with gr.Column():
            upload = upload_box(workspace, "Image: drop one here", many=False)
            job = gr.Radio(_JOBS, value="edit", label="Job")
            target = gr.Dropdown(
                [("(keep the class)", ""), *model.classes],
                value="",
                label="Turn into",
                visible=bool(model.classes),
            )
            controls = AimControls(model)
            guidance = guidance_slider(visible=bool(model.classes or controls.inputs))
            with gr.Row():
                usual = driftguide.edit_strength(model.backbone)
                strength = gr.Slider(
                    0.01, 1, usual, step=0.01, label="Strength", info="The share that is given up.", scale=3
                )
                blur = gr.Slider(
                    0.5, 8, 1.5, step=0.1, label="Blur", info="In pixels.", scale=3, visible=False
                )
                factor = gr.Slider(2, 8, 4, step=1, label="Factor", scale=3, visible=False)
                seed = seed_box()
        with gr.Column() as painting:
            mask = mask_box()
    # Controls move each other in the browser, as a server's answer could come after Apply and cancel the run.
    # These listeners come first, since each listener of an event waits for the one before it.
    upload.change(None, None, mask, js="() => ''")
    mask.change(None, [mask, strength], strength, js=_FOLLOW_THE_MASK.replace("USUAL", str(usual)))
    # Each job starts unsteered, so that a class chosen for one does not act unnoticed in the next.
    aims = [target, guidance, *controls.inputs]
    job.change(None, None, aims, js=f"() => {json.dumps([aim.value for aim in aims])}")
    inputs = [upload, job, mask, target, guidance, strength, blur, factor, seed, *controls.inputs]
    workspace.runner.add_controls(
        "Apply",
        _LABELS,
        partial(_apply, workspace, controls),
        inputs,
        partial(_hint, workspace),
        [upload, job, factor],
    )

    def show_upload(uploads: str) -> dict[str, Any]:
        with suppress(driftguide.InputError):  # The hint says what is wrong.
            return unpainted(*on_screen([first_picture(_read(workspace, uploads))]))
        return unpainted(None)

    def show_controls(chosen: str) -> list[dict[str, Any]]:
        # A box that is only "hidden" stays in the page, and so keeps its brush and its history.
        box = gr.update(visible=chosen == "edit" or "hidden")
        return [box, *(gr.update(visible=chosen == name) for name in ("edit", "deblur", "upscale"))]

    upload.change(show_upload, upload, mask, trigger_mode="always_last", show_progress="hidden")
    job.change(show_controls, job, [painting, strength, blur, factor], show_progress="hidden")


def _read(workspace: Workspace, uploads: str) -> driftguide.ImageSet:
    if not (paths := uploaded(workspace, uploads)):
        raise driftguide.InputError("Upload an image first.")
    return read_upload(workspace.model, paths[0])


def _hint(workspace: Workspace, uploads: str, job: str, factor: float | None) -> View:
    if not uploaded(workspace, uploads):
        return View(f"Upload an image of up to {MAX_UPLOAD_MEGABYTES} MB.")
    upload = _read(workspace, uploads)
    if job == "upscale" and factor:
        return View(f"{_enlargement(upload, int(factor))} Press Apply.")
    return View(f"{_choices(workspace.model)}, then press Apply." if job == "edit" else "Press Apply.")


def _enlargement(upload: driftguide.ImageSet, factor: int) -> str:
    """A sentence that gives the new size. One that is too large is refused."""
    width = upload.format.width
    height = upload.format.height
    sizes = f"{width}×{height} pixels become {width * factor}×{height * factor}"
    most = math.isqrt(driftguide.MAX_RESULT_PIXELS // (width * height))
    if factor > most:
        remedy = f"Lower Factor to {most}" if most > 1 else "Upload a smaller copy"
        raise driftguide.InputError(
            f"{sizes}, which is past the limit of {driftguide.MAX_RESULT_PIXELS:,}. {remedy}."
        )
    return f"{sizes}."


def _choices(model: driftguide.Model) -> str:
    return "Choose a class, paint a mask, or both" if model.classes else "Paint a mask"


def _apply(
    workspace: Workspace,
    controls: AimControls,
    turn: Turn,
    uploads: str,
    job: str,
    painted: str | None,
    name: str,
    guidance: float,
    strength: float,
    blur: float,
    factor: float,
    seed: int | None,
    *aim_values: Any,
) -> View:
    upload = _read(workspace, uploads)
    sizes = _enlargement(upload, int(factor)) if job == "upscale" else ""
    image, _ = upload[0]
    pictures = {_ORIGINAL: driftguide.to_pil(image, upload.format.peak)}
    aims = controls.options(aim_values)
    options: dict[str, Any] = {"seed": seed or 0, **aims}
    has_aim = bool(name or aims)
    if has_aim:
        options |= guidance_option(guidance)
    if job == "edit":
        options["strength"] = float(strength)
        if mask := painted_mask(painted, pictures[_ORIGINAL].size):
            pictures[_MASK] = mask
        elif not has_aim:
            raise driftguide.InputError(f"There is nothing to change yet. {_choices(workspace.model)}.")
    else:
        options[job] = {"denoise": True, "deblur": float(blur), "upscale": int(factor)}[job]

    command = "edit" if job == "edit" else "restore"
    model, model_name = workspace.model_for(command, has_aim=has_aim)
    with workspace.as_files(pictures) as files:
        masked = {"mask": files[_MASK]} if _MASK in files else {}
        results = getattr(model, command)(
            files[_ORIGINAL],
            name or None,
            progress=turn.progress,
            **masked,
            **options,
        )
    panels, downloads = _shown(results, driftguide.to_pil(image))
    named = {"model": model_name, "class": name or None, "mask": _MASK if masked else None}
    line = workspace.command([command, _ORIGINAL], named | options)
    status = " ".join(filter(None, ["Done.", _outcome(job, results.manifest), sizes]))
    needs = {name: data_url(picture) for name, picture in pictures.items()}
    return View(status, panels, line, downloads, needs)


def _shown(results: driftguide.Samples, original: Image.Image) -> tuple[list[Panel], dict[str, Image.Image]]:
    """The panels and the downloads of one result."""
    panels = [Panel("Original", on_screen([original])), Panel("Result", on_screen(results.previews()))]
    downloads = {"result.png": results.to_pil()[0]}
    if isinstance(results, driftguide.Edits):
        overlays = results.overlays()
        differences = results.difference_maps()
        panels.append(Panel("Overlay", on_screen(overlays)))
        panels.append(Panel("Difference", on_screen(differences), legend=_LEGEND))
        downloads |= {"overlay.png": overlays[0], "difference.png": differences[0]}
    return panels, downloads


def _outcome(job: str, manifest: Mapping[str, Any]) -> str:
    if job == "denoise":
        return "The noise had a deviation of {noise:.1%} of the range.".format(**manifest["restorations"][0])
    if job != "edit":
        again = "Blurred" if job == "deblur" else "Shrunk"
        return f"{again} again, it differs from the original by {manifest['measurement_error']:.2%}."
    (edit,) = manifest["edits"]
    readings = [
        f"The classifier's reading of {name} went from {one['before']:.3g} to {one['after']:.3g}."
        for name, one in edit.get("targets", {}).items()
    ]
    if edit["class"] and edit["after"] is not None:
        readings.insert(0, "The probability of {class} went from {before:.0%} to {after:.0%}.".format(**edit))
    return " ".join(readings)
