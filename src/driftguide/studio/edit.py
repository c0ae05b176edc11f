"""The tab Edit: a real image, turned into another class, painted over or restored."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gradio as gr
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

import driftguide
from driftguide.studio.mask import mask_box, painted_mask, unpainted
from driftguide.studio.runs import Report
from driftguide.studio.targets import Wishes
from driftguide.studio.uploads import read_upload
from driftguide.studio.view import Panel, View, for_screen, on_screen, step_status
from driftguide.studio.workspace import Workspace, seed_box

MAX_UPLOAD_MEGABYTES = 20
_LEGEND = [to_hex(colormaps["inferno"](tenths / 10)) for tenths in range(11)]
_JOBS = [("Change", "edit"), ("Denoise", "denoise"), ("Deblur", "deblur"), ("Enlarge", "upscale")]
_ORIGINAL = "original.png"
_MASK = "mask.png"


def edit_tab(workspace: Workspace) -> None:
    model = workspace.model
    if model.image.units:
        gr.Markdown("This model's data are arrays, not picture files. Edit them with `driftguide edit`.")
        return
    with gr.Row():
        with gr.Column():
            # A plain file, so that driftguide's reader, with its limits, is the only one to decode it.
            upload = gr.File(label="Image", height=130, elem_id="upload")
            job = gr.Radio(_JOBS, value="edit", label="Job")
            target = gr.Dropdown(
                [("(keep the class)", ""), *model.classes],
                value="",
                label="Turn into",
                visible=bool(model.classes),
            )
            wishes = Wishes(model)
            with gr.Row():
                usual = driftguide.edit_strength(model.backbone)
                strength = gr.Slider(
                    0.01, 1, usual, step=0.01, label="Strength", info="With a mask, it is 1.", scale=3
                )
                blur = gr.Slider(
                    0.5, 8, 1.5, step=0.1, label="Blur", info="In pixels.", scale=3, visible=False
                )
                factor = gr.Slider(2, 8, 4, step=1, label="Factor", scale=3, visible=False)
                seed = seed_box()
        with gr.Column() as painting:
            mask = mask_box()
    inputs = [upload, job, mask, target, strength, blur, factor, seed, *wishes.inputs]
    workspace.runner.add_controls(
        "Apply", partial(_apply, workspace, wishes), inputs, partial(_hint, model), [upload, job]
    )

    def show_upload(path: str | None) -> dict[str, Any]:
        with suppress(driftguide.InputError):  # The hint says what is wrong.
            return unpainted(for_screen(read_upload(model, path).images([0]))[0])
        return unpainted(None)

    def show_controls(chosen: str) -> list[dict[str, Any]]:
        return [gr.update(visible=chosen == name) for name in ("edit", "edit", "deblur", "upscale")]

    upload.change(show_upload, upload, mask, trigger_mode="always_last", show_progress="hidden")
    job.change(show_controls, job, [painting, strength, blur, factor], show_progress="hidden")


def _hint(model: driftguide.Model, path: str | None, job: str) -> View:
    if path is None:
        return View(f"Upload an image of up to {MAX_UPLOAD_MEGABYTES} MB.")
    read_upload(model, path)
    return View(f"{_choices(model)}, then press Apply." if job == "edit" else "Press Apply.")


def _choices(model: driftguide.Model) -> str:
    return "Choose a class, paint a mask, or both" if model.classes else "Paint a mask"


def _apply(
    workspace: Workspace,
    wishes: Wishes,
    report: Report,
    path: str | None,
    job: str,
    painted: str | None,
    name: str,
    strength: float,
    blur: float,
    factor: float,
    seed: int | None,
    *wished: Any,
) -> View:
    upload = read_upload(workspace.model, path)
    image = upload.images([0])
    given = {_ORIGINAL: driftguide.to_pil(image[0], upload.format.peak)}
    asked = wishes.options(wished)
    options: dict[str, Any] = {"seed": seed or 0, **asked}
    if job != "edit":
        options[job] = {"denoise": True, "deblur": float(blur), "upscale": int(factor)}[job]
    elif mask := painted_mask(painted, given[_ORIGINAL].size):
        given[_MASK] = mask
    elif name or asked:
        options["strength"] = float(strength)
    else:
        raise driftguide.InputError(f"There is nothing to change yet. {_choices(workspace.model)}.")

    call: Callable[..., Any] = workspace.model.edit if job == "edit" else workspace.model.restore
    with _as_files(given, workspace.folder) as folder:
        masked = {"mask": folder / _MASK} if _MASK in given else {}
        results = call(
            folder / _ORIGINAL,
            name or None,
            progress=lambda *at: report(View(step_status(*at))),
            **masked,
            **options,
        )
    panels = [Panel("Original", for_screen(image)), Panel("Result", for_screen(results.images))]
    downloads = {"result.png": results.to_pil()[0]}
    if job == "edit":
        (difference,) = results.difference_maps()
        (overlay,) = results.overlays()
        panels += [
            Panel("Overlay", [on_screen(overlay)]),
            Panel("Difference", [on_screen(difference)], legend=_LEGEND),
        ]
        downloads |= {"overlay.png": overlay, "difference.png": difference}
    named = {"model": workspace.model_name, "class": name or None, "mask": _MASK if masked else None}
    command = workspace.command(["edit" if job == "edit" else "restore", _ORIGINAL], named | options)
    return View(f"Done. {_outcome(job, results.manifest)}".strip(), panels, command, downloads | given)


@contextmanager
def _as_files(pictures: Mapping[str, Image.Image], parent: Path) -> Iterator[Path]:
    """The work is done on the very files that the command names."""
    with TemporaryDirectory(dir=parent) as folder:
        for name, picture in pictures.items():
            picture.save(Path(folder, name))
        yield Path(folder)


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
    missed = ["It did not get there: try a higher Strength."] if edit["reached"] is False else []
    return " ".join(readings + missed)
