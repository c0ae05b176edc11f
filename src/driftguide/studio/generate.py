"""The tab Generate: the same noise, unguided and guided, as it clears."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gradio as gr

import driftguide
from driftguide.studio.runs import Report
from driftguide.studio.targets import Wishes
from driftguide.studio.uploads import read_example
from driftguide.studio.view import Panel, View, samples_for_screen, step_status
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
            0,
            3,
            1,
            step=0.05,
            label="Strength",
            info="1 is the model's default.",
            visible=bool(_off(model)) or model.backbone.takes_shifts,
        )
    wishes = Wishes(model)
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
        visible=model.backbone.takes_shifts and not model.image.units,
    )
    inputs = [classes, examples, strength, quality, count, seed, *wishes.inputs]
    workspace.runner.add_controls(
        "Generate", partial(_generate, workspace, wishes), inputs, lambda: View("Press Generate.")
    )


def _generate(
    workspace: Workspace,
    wishes: Wishes,
    report: Report,
    names: list[str],
    uploads: list[str] | None,
    strength: float,
    quality: str,
    count: float,
    seed: int | None,
    *wished: Any,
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
        **wishes.options(wished),
    }
    steers = bool(names or "targets" in shared)
    examples = {
        f"example-{number}.png": driftguide.to_pil(read_example(model, path), model.image.peak)
        for number, path in enumerate(uploads or [])
    }
    compared = bool(examples or (steers and _off(model)))
    options = (
        shared | _guidance(model, names, steers, bool(examples), quality, strength) if compared else shared
    )

    statuses: list[str] = []
    unguided = model.watch(names, **shared | (_off(model) if steers else {})) if compared else None
    # It reads the very files that the command names.
    with TemporaryDirectory(dir=workspace.folder) as folder:
        for file_name, picture in examples.items():
            picture.save(Path(folder, file_name))
        like = [Path(folder, file_name) for file_name in examples] or None
        guided = model.watch(
            names, like=like, progress=lambda *at: statuses.append(step_status(*at)), **options
        )
    title = "Guided" if steers or examples or "prompt" in shared else "Unguided"
    for samples in guided:
        captions = samples.classes if len(names) > 1 else []
        panels = [Panel(title, samples_for_screen(samples), captions)]
        if unguided:
            panels.insert(0, Panel("Unguided", samples_for_screen(next(unguided)), [None] * len(captions)))
        report(View(statuses[-1], panels))

    downloads = {"grid.png": samples.grid()}
    for index, (name, picture) in enumerate(zip(samples.classes, samples.to_pil(), strict=True)):
        downloads[f"{name}-{index}.png" if name else f"{index}.png"] = picture
    command = workspace.command(
        ["sample", workspace.model_name], {"class": names, "like": list(examples)} | options
    )
    advice = (
        " Choose a class to see the same noise guided." if model.classes and not (steers or examples) else ""
    )
    return View(f"Done.{advice}", panels, command, downloads | examples)


def _off(model: driftguide.Model) -> dict[str, Any]:
    """The settings that turn its guidance off. A model that cannot do without has none."""
    off = {"scale": 0.0} if model.has_classifier else {}
    return off | {"cfg_scale": 0.0} if model.backbone.classes and not model.needs_labels else off


def _guidance(
    model: driftguide.Model, names: list[str], steers: bool, has_examples: bool, quality: str, strength: float
) -> dict[str, Any]:
    """Where the cap binds, the scale alone changes nothing, so the strength multiplies every push."""
    if strength == 1:
        return {}
    usual = model.resolve_settings({"quality": quality})
    pushes = {}
    if steers and model.guiding:
        pushes = {"scale": usual.scale, "cap": usual.cap}
        pushes |= {"directions": usual.directions} if names and model.guiding.profiles else {}
    elif steers and not model.needs_labels:
        pushes = {"cfg_scale": usual.cfg_scale}
    pushes |= {"directions": driftguide.EXAMPLE_WEIGHT} if has_examples else {}
    return {name: round(strength * value, 4) for name, value in pushes.items()}
