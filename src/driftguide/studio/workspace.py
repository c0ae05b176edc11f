"""What the tabs share: the model, a private folder, the runner, and the commands that repeat a run."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gradio as gr
from PIL import Image

import driftguide
from driftguide.studio.runs import Runner

_FLAGS = {"n": "-n", "targets": "--target"}


class Desk:
    """What the tabs of any model need."""

    def __init__(self, names: Mapping[str, Any], device: str | None, folder: Path, runner: Runner) -> None:
        self.folder = folder
        self.uploads = folder / "uploads"
        self.runner = runner
        self.model_name = _from_anywhere(names["model"])
        self._loaded_with = {"classifier": _from_anywhere(names["classifier"]), "device": device}

    def command(self, words: list[Any], options: Mapping[str, Any]) -> str:
        """The command for a shell. An option that is a list is repeated, and one that is None is left out."""
        words = ["driftguide", *words]
        for name, given in {**options, **self._loaded_with}.items():
            flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
            for value in given if isinstance(given, list) else [given]:
                if value is True:
                    words.append(flag)
                elif value is not None:
                    words += [flag, f"{value:.15g}" if isinstance(value, float) else str(value)]
        return shlex.join(words)


class Workspace(Desk):
    """A desk with a model of images or signals."""

    def __init__(self, model: driftguide.Model, device: str | None, folder: Path, runner: Runner) -> None:
        super().__init__(model.names, device, folder, runner)
        self.model = model

    def model_for(self, command: str, *, has_aim: bool) -> tuple[driftguide.Model, str | None]:
        """A command's model and its name. As in `restore`, `photo` stands in for the default with no aim."""
        is_default = self.model_name == "cifar10" and not self._loaded_with["classifier"]
        if command == "restore" and is_default and not has_aim:
            return self._photo, "photo"
        return self.model, self.model_name

    @cached_property
    def _photo(self) -> driftguide.Model:
        return driftguide.load("photo", device=str(self.model.device))

    @contextmanager
    def as_files(self, pictures: Mapping[str, Image.Image]) -> Iterator[dict[str, Path]]:
        """Save pictures for the length of a run, so that it reads the very files that its command names."""
        with TemporaryDirectory(dir=self.folder) as folder:
            for name, picture in pictures.items():
                picture.save(Path(folder, name))
            yield {name: Path(folder, name) for name in pictures}


def _from_anywhere(name: str | None) -> str | None:
    """A model's name with any path made absolute, as a command may be run beside the downloads."""
    if name and (path := Path(name).expanduser()).exists():
        return str(path.absolute())
    return name


def seed_box() -> gr.Number:
    return gr.Number(0, label="Seed", precision=0, min_width=100)


def guidance_slider(*, visible: bool) -> gr.Slider:
    return gr.Slider(0, 3, 1, step=0.05, label="Guidance", info="1 is the model's default.", visible=visible)


def guidance_option(guidance: float) -> dict[str, float]:
    """The slider's value as an option. The default is left out, to keep the command short."""
    return {} if guidance == 1 else {"guidance": float(guidance)}
