"""A box in which to paint a mask on the model's own pixels, so that what is painted is just what changes."""

from typing import Any

import gradio as gr
import numpy as np
from PIL import Image

import driftguide
from driftguide.studio.view import asset, data_url


def mask_box(rows: int, columns: int) -> gr.HTML:
    return gr.HTML(
        "",
        html_template=asset("mask.html"),
        js_on_load=asset("mask.js"),
        elem_id="mask",
        rows=rows,
        columns=columns,
        picture="",
        stroke="",
    )


def unpainted(picture: Image.Image | None) -> dict[str, Any]:
    """The update that puts a new picture in the box, or none."""
    return gr.update(value="", picture=data_url(picture) if picture else "")


def painted_mask(value: str | None) -> Image.Image | None:
    painted = np.array([[cell == "1" for cell in row] for row in (value or "").split()])
    if not painted.any():
        return None
    if painted.all():
        raise driftguide.InputError("The mask covers the whole image. Erase some of it, or clear it.")
    return Image.fromarray(painted).convert("L")
