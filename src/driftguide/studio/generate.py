"""The tab Generate: the same noise, unguided and guided, as it clears."""

from collections.abc import Iterator
from threading import Event
from typing import Any

import gradio as gr

from driftguide.studio.workspace import Workspace, picture_row, seed_box, shown_errors

_MOST_IMAGES = 16


def generate_tab(workspace: Workspace) -> None:
    model = workspace.model
    # Where the cap binds, the scale alone changes nothing. Together they multiply the whole push.
    multiplied = ("scale", "cap") if model.has_classifier else ("cfg_scale",)
    off: dict[str, Any] = {"scale": 0.0} if model.has_classifier else {}
    off |= {"cfg_scale": 0.0} if model.spec.classes and not model.needs_labels else {}

    with gr.Row():
        classes = gr.Dropdown(
            model.classes,
            value=model.classes[:1],
            multiselect=True,
            label="Classes",
            visible=bool(model.classes),
        )
        strength = gr.Slider(
            0, 3, 1, step=0.05, label="Strength", info="1 is the model's default.", visible=bool(off)
        )
    with gr.Row():
        quality = gr.Radio(
            ["fast", "balanced", "best"], value="balanced", label="Quality", scale=2, min_width=290
        )
        count = gr.Slider(1, _MOST_IMAGES, 8, step=1, label="Images", scale=2)
        seed = seed_box()
    with gr.Row():
        start = gr.Button("Generate", variant="primary", min_width=120)
        cancel = gr.Button("Cancel", min_width=120)
    status = gr.Textbox("Ready.", show_label=False, container=False, interactive=False, elem_id="status")
    pictures = picture_row("Unguided", "Guided")
    command = gr.Textbox(
        label="The same from a shell", interactive=False, buttons=["copy"], elem_id="command"
    )
    files = gr.File(label="Download", file_count="multiple", interactive=False, height=170, elem_id="files")

    def generate(
        cancelled: Event, names: list[str], strength: float, quality: str, count: int, seed: int | None
    ) -> Iterator[tuple[Any, ...]]:
        shared: dict[str, Any] = {"n": int(count), "seed": seed or 0, "quality": quality}
        usual, options = model.resolve_settings({"quality": quality}), dict(shared)
        if names and off and strength != 1:
            options |= {name: round(strength * getattr(usual, name), 4) for name in multiplied}
        with shown_errors():
            guided = model.watch(names, **options)
            unguided = model.watch(names, **shared | off) if names and off else None
            for number, samples in enumerate(guided, 1):
                if cancelled.is_set():
                    yield "Cancelled.", gr.skip(), gr.skip(), "", None
                    return
                plain = next(unguided) if unguided else samples
                grids = plain.grid(labelled=False), samples.grid(labelled=False)
                yield f"Step {number}", *grids, "", None
            folder = samples.save(workspace.new_folder())
        line = workspace.command(["sample", str(model.names["model"])], {"class": list(names)} | options)
        images = sorted(folder.glob("images/**/*.png"), key=lambda path: int(path.stem))
        yield "Done.", gr.skip(), gr.skip(), line, [str(path) for path in (folder / "grid.png", *images)]

    # Only the run writes the status. With Gradio's `cancels`, a step in flight could overwrite "Cancelled."
    cancelled = gr.State()
    inputs, outputs = (
        [cancelled, classes, strength, quality, count, seed],
        [status, *pictures, command, files],
    )
    started = start.click(_replace_run, cancelled, cancelled, queue=False, trigger_mode="multiple")
    started.then(generate, inputs, outputs, show_progress="hidden", trigger_mode="always_last")
    cancel.click(_stop_run, cancelled, queue=False)


def _stop_run(cancelled: Event | None) -> None:
    if cancelled:
        cancelled.set()


def _replace_run(cancelled: Event | None) -> Event:
    _stop_run(cancelled)
    return Event()
