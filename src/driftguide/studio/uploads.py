"""Uploaded images, read by driftguide's own reader, with messages in the page's terms."""

from functools import lru_cache
from pathlib import Path

from torch import Tensor

import driftguide


@lru_cache(maxsize=128)
def read_example(model: driftguide.Model, path: str) -> Tensor:
    """An upload in the model's format. Gradio names an upload's folder by its content, so it is cached."""
    return read_upload(model, path).as_format(model.image)[0][0]


def read_upload(model: driftguide.Model, path: str | None) -> driftguide.ImageSet:
    """One image, on the model's scale of values."""
    if path is None:
        raise driftguide.InputError("Upload an image first.")
    name = Path(path).name
    try:
        images = driftguide.read_images(path)
        images = images.as_format(images.format.model_copy(update={"intensity": model.image.intensity}))
    except driftguide.InputError as error:
        # The reader's own advice is about data sets and flags.
        if "limit" in str(error).replace(path, "").replace(name, ""):
            raise driftguide.InputError(f"{name} has too many pixels. Upload a smaller copy.") from error
        raise driftguide.InputError(f"{name} cannot be read as an image. Upload a PNG or a JPEG.") from error
    if len(images) > 1:
        raise driftguide.InputError(f"{name} holds {len(images):,} images. Upload one.")
    return images
