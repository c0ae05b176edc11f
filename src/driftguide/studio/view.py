"""What a tab shows below its controls, as HTML in which users' text stays text."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files

import jinja2
from PIL import Image
from torch import Tensor

import driftguide

_SCREEN = 1024


@dataclass(frozen=True)
class Panel:
    title: str
    pictures: Sequence[Image.Image]
    captions: Sequence[str | None] = ()
    legend: Sequence[str] = ()
    """The colours of a difference map, from least to most."""


@dataclass(frozen=True)
class View:
    status: str
    panels: Sequence[Panel] = ()
    command: str = ""
    downloads: Mapping[str, Image.Image] = field(default_factory=dict)
    failed: bool = False

    def html(self) -> str:
        return render("view.html", **vars(self))


def step_status(step: int, steps: int) -> str:
    return f"Step {step} of {steps}"


def for_screen(images: Tensor) -> list[Image.Image]:
    """In 8 bits, as a browser would show a 12-bit image nearly black."""
    return [on_screen(driftguide.to_pil(image)) for image in images]


def samples_for_screen(samples: driftguide.Samples) -> list[Image.Image]:
    return list(map(on_screen, samples.to_pil())) if samples.format.units else for_screen(samples.images)


def on_screen(picture: Image.Image) -> Image.Image:
    picture = picture.copy()
    picture.thumbnail((_SCREEN, _SCREEN))
    return picture


def data_url(picture: Image.Image) -> str:
    """Pictures travel inside the page, so no result is left on the disk."""
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def render(template: str, **values: object) -> str:
    return _template(template).render(values, data_url=data_url)


@cache
def _template(name: str) -> jinja2.Template:
    return jinja2.Template(asset(name), autoescape=True, undefined=jinja2.StrictUndefined)
