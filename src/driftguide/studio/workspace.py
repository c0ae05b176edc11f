"""What the tabs share: the model, a place for results, and how errors and commands are shown."""

import html
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import gradio as gr

import driftguide


@dataclass(frozen=True)
class Workspace:
    model: driftguide.Model
    root: Path

    def new_folder(self) -> Path:
        """Every request has its own, so that tabs never meet."""
        return Path(mkdtemp(dir=self.root))

    def command(self, words: list[str], options: Mapping[str, Any]) -> str:
        """A line for a shell. An option that is a list is repeated, and one that is None is left out."""
        words = ["driftguide", *words]
        for name, values in {"classifier": self.model.names["classifier"], **options}.items():
            flag = "-n" if name == "n" else f"--{name.replace('_', '-')}"
            for value in values if isinstance(values, list) else [] if values is None else [values]:
                words += [flag, f"{value:g}" if isinstance(value, float) else str(value)]
        return shlex.join(words)


@contextmanager
def shown_errors() -> Iterator[None]:
    try:
        yield
    except driftguide.DriftguideError as error:
        # Gradio reads a message as HTML, and ours quote class names and file names.
        raise gr.Error(html.escape(str(error)), print_exception=False) from error


def seed_box() -> gr.Number:
    return gr.Number(0, label="Seed", precision=0, min_width=100)


def titled_picture(title: str, **options: Any) -> gr.Image:
    """The title stands above, as Gradio's own label would cover a corner of the picture."""
    with gr.Column(min_width=280):
        gr.Markdown(f"**{title}**")
        return gr.Image(show_label=False, interactive=False, buttons=[], **options)


def picture_row(*titles: str) -> list[gr.Image]:
    with gr.Row():
        return [
            titled_picture(title, format="png", elem_id=title.lower(), elem_classes="pixels")
            for title in titles
        ]
