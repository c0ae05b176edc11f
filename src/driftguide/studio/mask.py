"""A box in which to paint a mask on the image's own pixels, or on a grid of cells over a large one."""

from typing import Any

import gradio as gr
import numpy as np
from PIL import Image

import driftguide
from driftguide.studio.view import asset, data_url

_MAX_CELLS = 128
# An update replaces all of a box's properties, so each must give all that the template names.
_EMPTY: dict[str, Any] = {"rows": 1, "columns": 1, "picture": "", "stroke": ""}


def mask_box() -> gr.HTML:
    template = asset("mask.html")
    return gr.HTML("", html_template=template, js_on_load=asset("mask.js"), elem_id="mask", **_EMPTY)


def unpainted(picture: Image.Image | None) -> dict[str, Any]:
    """The update that puts a new picture in the box, or none."""
    if picture is None:
        return gr.update(value="", **_EMPTY)
    columns, rows = (max(1, round(side * min(1, _MAX_CELLS / max(picture.size)))) for side in picture.size)
    return gr.update(value="", stroke="", picture=data_url(picture), rows=rows, columns=columns)


def painted_mask(value: str | None, size: tuple[int, int]) -> Image.Image | None:
    painted = np.array([[cell == "1" for cell in row] for row in (value or "").split()])
    if not painted.any():
        return None
    if painted.all():
        raise driftguide.InputError("The mask covers the whole image. Erase some of it, or clear it.")
    return Image.fromarray(painted).convert("L").resize(size, Image.Resampling.NEAREST)
