"""`locate`: which images are defective, and where."""

import os
import posixpath
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import torch

from driftguide import options
from driftguide.checkpoints import sources
from driftguide.checkpoints.locator import StoredLocator, read_locator
from driftguide.generation.changes import map_stems
from driftguide.generation.destinations import folders_of
from driftguide.generation.findings import OWN_FILES, FindingWriter
from driftguide.kinds.kind import Input, as_list, input_name
from driftguide.kinds.registry import kind_of
from driftguide.locating.locator import Inspector
from driftguide.model import Model
from driftguide.results import Manifest
from driftguide.support.console import progress_bar
from driftguide.support.declarations import takes_options
from driftguide.support.devices import choose_device
from driftguide.support.errors import InputError, out_of_memory
from driftguide.support.files import (
    claim_numbered,
    locked,
    remove_partial_files,
    report_folder,
    staged,
    user_path,
)
from driftguide.support.version import __version__


@takes_options
def locate(
    images: Input | Sequence[Input],
    model: options.Source | Model,
    out: options.Results = None,
    sound: options.SoundClass = None,
    **asked: Unpack[options.Locate],
) -> Manifest:
    """Write each image's map, mask and score. The folder gets all of them, or none."""
    stored, name = _locator_of(model)
    locator = stored.locator
    if sound is not None and not locator.is_asked_by(sound):
        raise InputError(
            f"The locator of {name} finds what keeps images from being '{locator.sound}'. Give that class, "
            f"or train one for '{sound}' with `driftguide train-locator` and its `sound`."
        )
    device = choose_device(asked.get("device") or (model.device if isinstance(model, Model) else None))
    inspector = Inspector(locator, device, asked.get("precision") or "auto", asked.get("false_alarms"))
    began = time.perf_counter()
    kind = kind_of(stored.spec.image)
    parts = as_list(images)
    items = [
        (posixpath.join(folder, item.name), item)
        for part, folder in zip(parts, folders_of(parts), strict=True)
        for item in kind.originals(part, None, options.Reading())
    ]
    if not items:
        raise InputError("There are no images to work on. Give a file or a folder.")
    with locked(claim_numbered(Path("samples")) if out is None else user_path(out)) as folder:
        report_folder(folder, OWN_FILES)
        remove_partial_files(folder)
        with (
            staged(folder) as stage,
            progress_bar("Locating", len(items)) as advance,
            out_of_memory("an image. Cut it up"),
        ):
            writer = FindingWriter(stage)
            for (file, item), stem in zip(items, map_stems([file for file, _ in items]), strict=True):
                planes = item.read()
                writer.add(item.name, file, stem, planes, inspector.find(planes))
                advance(1)
                if progress := asked.get("progress"):
                    progress(len(writer.locations), len(items))
            manifest = writer.finish(
                {
                    "model": name,
                    "locator_digest": stored.digest,
                    "method": "locate",
                    "classes": [locator.sound],
                    "images": list(map(input_name, parts)),
                    "false_alarms": inspector.false_alarms,
                    "threshold": inspector.threshold,
                    "device": str(device),
                    "versions": {"driftguide": __version__, "torch": str(torch.__version__)},
                    "seconds": round(time.perf_counter() - began, 3),
                }
            )
    return {**manifest, "out": str(folder)}


def _locator_of(model: options.Source | Model) -> tuple[StoredLocator, str]:
    """A model's locator and its name. Nothing else of a folder is loaded."""
    if isinstance(model, Model):
        stored, name = model.stored_locator, model.names["model"]
    else:
        stored, name = read_locator(sources.locate(model).folder), os.fspath(model)
    if stored is None:
        raise InputError(f"{name} has no locator. Make one with `driftguide train-locator`.")
    return stored, name
