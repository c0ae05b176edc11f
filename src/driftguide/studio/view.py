"""What a tab shows below its controls, as HTML in which users' text stays text."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files

import jinja2
from PIL import Image

_SCREEN = 1024
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "assets"), autoescape=True, undefined=jinja2.StrictUndefined
)


@dataclass(frozen=True)
class Panel:
    title: str
    pictures: Sequence[Image.Image]
    captions: Sequence[str | None] = ()
    legend: Sequence[str] = ()
    """The colours of a difference map, from least to most."""
    is_chart: bool = False


@dataclass(frozen=True)
class View:
    status: str
    panels: Sequence[Panel] = ()
    command: str = ""
    downloads: Mapping[str, Image.Image | bytes] = field(default_factory=dict)
    needs: Mapping[str, str] = field(default_factory=dict)
    """The address of each file that the command reads, by its name there."""
    failed: bool = False
    notices: Sequence[str] = ()
    seconds: int = 0
    """The age of a run that is still going."""

    def html(self) -> str:
        return render("view.html", **vars(self))


def on_screen(pictures: Iterable[Image.Image]) -> list[Image.Image]:
    """Copies of 8-bit pictures, no larger than a screen."""
    copies = [picture.copy() for picture in pictures]
    for picture in copies:
        picture.thumbnail((_SCREEN, _SCREEN))
    return copies


def data_url(content: Image.Image | bytes) -> str:
    """A picture or a file as text inside the page, so that no result is left on the disk."""
    if isinstance(content, bytes):
        return f"data:application/octet-stream;base64,{base64.b64encode(content).decode()}"
    buffer = io.BytesIO()
    content.save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values, data_url=data_url)
