"""The tab Generate: the same noise, unguided and guided, as it clears."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gradio as gr
from PIL import Image

import driftguide
from driftguide.studio.runs import ShowProgress
from driftguide.studio.targets import AimControls
from driftguide.studio.uploads import read_example
from driftguide.studio.view import Panel, View, on_screen, step_status
from driftguide.studio.workspace import Workspace, guidance_option, guidance_slider, seed_box

_MAX_IMAGES = 16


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
    examples = gr.File(
        label="Examples (optional): drop a few images, to make more like them",
        file_count="multiple",
        height=130,
        elem_id="examples",
        visible=model.backbone.takes_shifts and model.kind.has_picture_files,
    )
    inputs = [classes, examples, guidance, quality, count, seed, *controls.inputs]
    workspace.runner.add_controls(
        "Generate", partial(_generate, workspace, controls), inputs, lambda: View("Press Generate.")
    )


def _generate(
    workspace: Workspace,
    controls: AimControls,
    report: ShowProgress,
    names: list[str],
    uploads: list[str] | None,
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
    examples = _examples(model, uploads or [])
    steers = bool(names or aims or examples)
    unguided = None
    if steers and (examples or _has_guidance(model)):
        unguided = model.watch(names, guidance=0 if _has_guidance(model) else 1, **options)
        options |= guidance_option(guidance)

    statuses: list[str] = []
    with workspace.as_files(examples) as files:
        like = list(files.values()) or None
        guided = model.watch(
            names, like=like, progress=lambda *at: statuses.append(step_status(*at)), **options
        )
    for samples in guided:
        panels = _panels(samples, unguided, "Guided" if steers else "Unguided")
        report(View(statuses[-1], panels))
    named = {"class": names, "like": list(examples)}
    command = workspace.command(["sample", workspace.model_name], named | options)
    advice = " Choose a class to see the same noise guided." if model.classes and not steers else ""
    return View(f"Done.{advice}", panels, command, _downloads(samples) | examples)


def _check_classes(model: driftguide.Model, names: list[str], count: float) -> None:
    if model.needs_labels and not names:
        raise driftguide.InputError("This model needs a class. Choose one.")
    if count < len(names):
        raise driftguide.InputError(f"Each class needs an image. Raise Images to {len(names)} or more.")


def _examples(model: driftguide.Model, uploads: list[str]) -> dict[str, Image.Image]:
    """The uploads in the model's format, by the file names that the command gives them."""
    pictures = (model.kind.to_pil(read_example(model, path)) for path in uploads)
    return {f"example-{number}.png": picture for number, picture in enumerate(pictures)}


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
