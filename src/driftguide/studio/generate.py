"""The tab Generate: the same noise, unguided and guided, as it clears."""

from functools import partial
from typing import Any

import gradio as gr

import driftguide
from driftguide.studio.runs import Report
from driftguide.studio.view import Panel, View, for_screen, step_status
from driftguide.studio.workspace import Workspace, seed_box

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
        strength = gr.Slider(
            0, 3, 1, step=0.05, label="Strength", info="1 is the model's default.", visible=bool(_off(model))
        )
    with gr.Row():
        quality = gr.Radio(
            ["fast", "balanced", "best"], value="balanced", label="Quality", scale=2, min_width=310
        )
        count = gr.Slider(1, _MAX_IMAGES, 8, step=1, label="Images", scale=2)
        seed = seed_box()
    inputs = [classes, strength, quality, count, seed]
    workspace.runner.add_controls(
        "Generate", partial(_generate, workspace), inputs, lambda: View("Press Generate.")
    )


def _generate(
    workspace: Workspace,
    report: Report,
    names: list[str],
    strength: float,
    quality: str,
    count: float,
    seed: int | None,
) -> View:
    model = workspace.model
    if model.needs_labels and not names:
        raise driftguide.InputError("This model needs a class. Choose one.")
    if count < len(names):
        raise driftguide.InputError(f"Each class needs an image. Raise Images to {len(names)} or more.")
    # `watch` makes one batch, and the last bits of a pixel depend on the batch that it is made in.
    shared: dict[str, Any] = {
        "n": int(count),
        "seed": seed or 0,
        "quality": quality,
        "batch_size": int(count),
    }
    compared = bool(names and _off(model))
    options = shared | _guidance(model, quality, strength) if compared else shared

    statuses: list[str] = []
    unguided = model.watch(names, **shared | _off(model)) if compared else None
    for samples in model.watch(names, progress=lambda *at: statuses.append(step_status(*at)), **options):
        captions = samples.classes if len(names) > 1 else []
        panels = [Panel("Guided" if names else "Unguided", for_screen(samples.images), captions)]
        if unguided:
            panels.insert(0, Panel("Unguided", for_screen(next(unguided).images), [None] * len(captions)))
        report(View(statuses[-1], panels))

    downloads = {"grid.png": samples.grid()}
    for index, (name, picture) in enumerate(zip(samples.classes, samples.to_pil(), strict=True)):
        downloads[f"{name}-{index}.png" if name else f"{index}.png"] = picture
    command = workspace.command(["sample", workspace.model_name], {"class": names} | options)
    advice = " Choose a class to see the same noise guided." if model.classes and not names else ""
    return View(f"Done.{advice}", panels, command, downloads)


def _off(model: driftguide.Model) -> dict[str, Any]:
    """The settings that turn its guidance off. A model that cannot do without has none."""
    off = {"scale": 0.0} if model.has_classifier else {}
    return off | {"cfg_scale": 0.0} if model.backbone.classes and not model.needs_labels else off


def _guidance(model: driftguide.Model, quality: str, strength: float) -> dict[str, Any]:
    if strength == 1:
        return {}
    # Where the cap binds, the scale alone changes nothing. Together they multiply the whole push.
    multiplied = ("scale", "cap") if model.has_classifier else ("cfg_scale",)
    usual = model.resolve_settings({"quality": quality})
    return {name: round(strength * getattr(usual, name), 4) for name in multiplied}
