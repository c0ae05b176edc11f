"""A box for uploads, which only driftguide's own reader decodes, with messages in the page's terms."""

import json
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import gradio as gr
from PIL import Image

import driftguide
from driftguide.studio.view import asset, data_url, render
from driftguide.studio.workspace import Desk, Workspace

MAX_UPLOAD_MEGABYTES = 20
_THUMBNAIL = (160, 160)


def upload_box(workspace: Workspace, label: str, *, many: bool, visible: bool = True) -> gr.HTML:
    """A box that shows thumbnails. Gradio's own ignores a drop once it holds a file."""

    def thumbnail(path: str) -> str:
        with suppress(driftguide.InputError):  # The tab's status says what is wrong.
            picture = first_picture(read_upload(workspace.model, _checked(workspace, path)))
            picture.thumbnail(_THUMBNAIL)
            return data_url(picture)
        return ""

    return gr.HTML(
        "[]",
        html_template=_box(label, "Add images" if many else "Choose an image", many=many),
        js_on_load=asset("upload.js"),
        server_functions=[thumbnail],
        elem_id="examples" if many else "upload",
        visible=visible,
    )


def table_box(label: str) -> gr.HTML:
    template = _box(label, "Choose a table", many=False)
    return gr.HTML("[]", html_template=template, js_on_load=asset("upload.js"), elem_id="upload")


def _box(label: str, button: str, *, many: bool) -> str:
    return render("upload.html", label=label, button=button, many=many, megabytes=MAX_UPLOAD_MEGABYTES)


def uploaded(workspace: Desk, value: str) -> list[Path]:
    """The files that a box holds."""
    return [_checked(workspace, path) for path in json.loads(value)]


def _checked(workspace: Desk, path: str) -> Path:
    """A path that the browser gave, if it is that of an upload."""
    if not Path(path).resolve().is_relative_to(workspace.uploads.resolve()):
        raise driftguide.InputError("That file was not uploaded. Reload the page.")
    return Path(path)


def upload_url(path: Path) -> str:
    return f"gradio_api/file={quote(str(path))}"


def first_picture(images: driftguide.ImageSet) -> Image.Image:
    return driftguide.to_pil(images[0][0])


def read_upload(model: driftguide.Model, path: Path) -> driftguide.ImageSet:
    """One image, on the model's scale of values."""
    name = path.name
    try:
        images = driftguide.read_images(path)
        images = images.as_format(images.format.model_copy(update={"intensity": model.image.intensity}))
    except driftguide.InputError as error:
        # The reader's own advice is about data sets and flags.
        if "limit" in str(error).replace(str(path), "").replace(name, ""):
            raise driftguide.InputError(f"{name} has too many pixels. Upload a smaller copy.") from error
        raise driftguide.InputError(f"{name} cannot be read as an image. Upload a PNG or a JPEG.") from error
    if len(images) > 1:
        raise driftguide.InputError(f"{name} holds {len(images):,} images. Upload one.")
    return images
