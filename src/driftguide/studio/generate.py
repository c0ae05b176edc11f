"""The tab Generate: the same noise, unguided and guided, as it clears."""

from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image

import driftguide
from driftguide.studio.runs import Turn
from driftguide.studio.targets import AimControls
from driftguide.studio.uploads import read_upload, upload_box, upload_url, uploaded
from driftguide.studio.view import Panel, View, on_screen
from driftguide.studio.workspace import Workspace, guidance_option, guidance_slider, seed_box

_MAX_IMAGES = 16
_LABELS = {
    "classes": "Classes",
    "guidance": "Guidance",
    "like": "Examples",
    "quality": "Quality",
    "n": "Images",
    "batch_size": "Images",
    "seed": "Seed",
}


def generate_tab(workspace: Workspace) -> None:
    model = workspace.model
    with gr.Row():
        classes = gr.Dropdown(
            model.classes,
            value=[],
            multiselect=True,
            max_choices=_MAX_IMAGES,
            label="Classes",
            info="Choose one or more.",
            min_width=280,
            visible=bool(model.classes),
        )
        guidance = guidance_slider(visible=_has_guidance(model) or model.backbone.takes_shifts)
    controls = AimControls(model)
    with gr.Row():
        quality = gr.Radio(
            ["fast", "balanced", "best"], value="balanced", label="Quality", scale=2, min_width=310
        )
        count = gr.Slider(1, _MAX_IMAGES, 8, step=1, label="Images", scale=2)
        seed = seed_box()
    examples = upload_box(
        workspace,
        "Examples (optional): drop a few images, to make more like them",
        many=True,
        visible=model.backbone.takes_shifts and model.kind.has_picture_files,
    )
    inputs = [classes, examples, guidance, quality, count, seed, *controls.inputs]
    workspace.runner.add_controls(
        "Generate",
        _LABELS,
        partial(_generate, workspace, controls),
        inputs,
        partial(_hint, workspace),
        [examples],
    )


def _hint(workspace: Workspace, uploads: str) -> View:
    _examples(workspace, uploads)
    return View("Press Generate.")


def _generate(
    workspace: Workspace,
    controls: AimControls,
    turn: Turn,
    names: list[str],
    uploads: str,
    guidance: float,
    quality: str,
    count: float,
    seed: int | None,
    *aim_values: Any,
) -> View:
    model = workspace.model
    _check_classes(model, names, count)
    aims = controls.options(aim_values)
    # `watch` makes one batch, and the last bits of a pixel depend on the batch that it is made in.
    options: dict[str, Any] = {
        "n": int(count),
        "seed": seed or 0,
        "quality": quality,
        "batch_size": int(count),
    }
    options |= aims
    examples = _examples(workspace, uploads)
    steers = bool(names or aims or examples)
    unguided = None
    if steers and (examples or _has_guidance(model)):
        unguided = model.watch(names, guidance=0 if _has_guidance(model) else 1, **options)
        options |= guidance_option(guidance)

    for samples in model.watch(names, like=examples or None, progress=turn.progress, **options):
        panels = _panels(samples, unguided, "Guided" if steers else "Unguided")
        turn.draw(panels)
    named = {"class": names, "like": [path.name for path in examples]}
    command = workspace.command(["sample", workspace.model_name], named | options)
    advice = " Choose a class to see the same noise guided." if model.classes and not steers else ""
    needs = {path.name: upload_url(path) for path in examples}
    return View(f"Done.{advice}", panels, command, _downloads(samples), needs)


def _check_classes(model: driftguide.Model, names: list[str], count: float) -> None:
    if model.needs_labels and not names:
        raise driftguide.InputError("This model needs a class. Choose one.")
    if count < len(names):
        raise driftguide.InputError(f"Each class needs an image. Raise Images to {len(names)} or more.")


def _examples(workspace: Workspace, uploads: str) -> list[Path]:
    return [_example(workspace.model, path) for path in uploaded(workspace, uploads)]


@lru_cache(maxsize=128)
def _example(model: driftguide.Model, path: Path) -> Path:
    """An upload that is checked to be one picture. Gradio names its folder by its content."""
    read_upload(model, path)
    # The library takes other files for data sets, and what it finds in those stays in its cache.
    if path.suffix.lower() not in Image.registered_extensions():
        raise driftguide.InputError(f"{path.name} is not a picture file. Upload a PNG or a JPEG.")
    return path


def _has_guidance(model: driftguide.Model) -> bool:
    """Whether a class can steer more or less. A model that needs labels has only a classifier for that."""
    return model.has_classifier or not model.needs_labels


def _panels(
    samples: driftguide.Samples, unguided: Iterator[driftguide.Samples] | None, title: str
) -> list[Panel]:
    """The panel of one step's samples, after that of the same step without guidance."""
    captions = samples.classes if len(samples.manifest["classes"]) > 1 else []
    panels = [Panel(title, on_screen(samples.previews()), captions)]
    if unguided:
        panels.insert(0, Panel("Unguided", on_screen(next(unguided).previews()), [None] * len(captions)))
    return panels


def _downloads(samples: driftguide.Samples) -> dict[str, Image.Image]:
    downloads = {"grid.png": samples.grid()}
    for index, (name, picture) in enumerate(zip(samples.classes, samples.to_pil(), strict=True)):
        downloads[f"{name}-{index}.png" if name else f"{index}.png"] = picture
    return downloads
