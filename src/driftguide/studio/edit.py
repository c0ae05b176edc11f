"""The tab Edit: a real image, turned into another class or painted over."""

from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from PIL import Image

import driftguide
from driftguide.studio.workspace import Workspace, picture_row, seed_box, shown_errors

_CANVAS = 384
_KEEP = "(keep the class)"


def edit_tab(workspace: Workspace) -> None:
    model = workspace.model
    _, height, width = model.image.shape
    zoom = max(1, _CANVAS // max(height, width))

    def enlarged(image: Image.Image) -> Image.Image:
        if image.mode == "I;16":  # A browser shows 8 bits.
            image = Image.fromarray((np.asarray(image) / model.image.peak * 255).round().astype(np.uint8))
        return image.resize((width * zoom, height * zoom), Image.Resampling.NEAREST)

    original = gr.State()
    with gr.Row():
        with gr.Column():
            # A plain file, so that driftguide's reader, with its limits, is the only one to decode it.
            upload = gr.File(label="Image", height=110, elem_id="upload")
            target = gr.Dropdown([(_KEEP, ""), *model.classes], value="", label="Turn into")
            with gr.Row():
                strength = gr.Slider(
                    0.05,
                    1,
                    driftguide.EDIT_STRENGTH,
                    step=0.05,
                    label="Strength",
                    info="With a mask, it is 1.",
                )
                seed = seed_box()
            start = gr.Button("Apply", variant="primary")
        canvas = gr.ImageEditor(
            label="Mask (optional)",
            type="pil",
            format="png",
            sources=(),
            transforms=(),
            layers=False,
            buttons=[],
            brush=gr.Brush(default_size=_CANVAS // 12, colors=["#ff00ff"], color_mode="fixed"),
            canvas_size=(width * zoom, height * zoom),
            elem_id="canvas",
        )
    status = gr.Textbox(
        "Upload an image.", show_label=False, container=False, interactive=False, elem_id="edit-status"
    )
    pictures = picture_row("Result", "Difference")
    command = gr.Textbox(
        label="The same from a shell, beside the downloads",
        interactive=False,
        buttons=["copy"],
        elem_id="edit-command",
    )
    files = gr.File(
        label="Download", file_count="multiple", interactive=False, height=170, elem_id="edit-files"
    )

    def take(path: str) -> tuple[Any, ...]:
        try:
            images = driftguide.read_images(path)
            if len(images) > 1:
                raise driftguide.InputError(f"It holds {len(images):,} images. Upload one.")
        except driftguide.InputError as error:
            return None, None, f"Cannot use that file. {str(error).replace(path, Path(path).name)}"
        image = driftguide.to_pil(images.as_format(model.image)[0][0], model.image.peak)
        return image, enlarged(image), "Choose a class, paint a mask, or both."

    def apply(
        image: Image.Image | None,
        painted: dict[str, Any] | None,
        name: str,
        strength: float,
        seed: int | None,
    ) -> tuple[Any, ...]:
        if image is None:
            raise gr.Error("Upload an image first.", print_exception=False)
        folder, mask = workspace.new_folder(), _mask(painted, (width, height))
        saved = {"original.png": image} | ({"mask.png": mask} if mask else {})
        for file_name, picture in saved.items():
            picture.save(folder / file_name)
        options: dict[str, Any] = {"seed": seed or 0, "strength": None if mask else float(strength)}
        with shown_errors():
            edits = model.edit(
                folder / "original.png", name or None, mask=mask and folder / "mask.png", **options
            )
        results = {"result.png": edits.to_pil()[0], "difference.png": edits.difference_maps()[0]}
        for file_name, picture in results.items():
            picture.save(folder / file_name)
        options = {
            "model": model.names["model"],
            "class": name or None,
            "mask": mask and "mask.png",
        } | options
        error = edits.manifest["reconstruction_error"]
        return (
            "Done." if mask else f"Done. Unguided, the image comes back with an error of {error:.1%}.",
            *map(enlarged, results.values()),
            workspace.command(["edit", "original.png"], options),
            [str(folder / file_name) for file_name in results | saved],
        )

    upload.upload(take, upload, [original, canvas, status])
    upload.clear(lambda: (None, None, "Upload an image."), None, [original, canvas, status])
    start.click(apply, [original, canvas, target, strength, seed], [status, *pictures, command, files])


def _mask(painted: dict[str, Any] | None, size: tuple[int, int]) -> Image.Image | None:
    """The pixels of the model's image that are at least half painted over."""
    layers = [layer.convert("RGBA").getchannel("A") for layer in (painted or {}).get("layers") or []]
    covered = [np.asarray(layer.resize(size, Image.Resampling.BOX)) > 127 for layer in layers]
    return Image.fromarray(np.any(covered, axis=0)).convert("L") if np.any(covered) else None
