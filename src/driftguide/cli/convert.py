"""The command `convert`."""

from pathlib import Path
from typing import Annotated

import driftguide
from driftguide.cli import options as shared
from driftguide.cli.options import option, split_names
from driftguide.cli.output import present, say


def convert(
    source: shared.ModelName,
    out: Annotated[Path, option(help="The folder to make.", metavar="DIR")],
    to: Annotated[str, option(help="driftguide (default) or diffusers.", metavar="FORMAT")] = "driftguide",
    classifier: shared.Classifier = None,
    preset: shared.OpenAIPreset = None,
    flags: shared.OpenAIFlags = None,
    class_names: shared.ClassNames = None,
    as_json: shared.Json = False,
) -> None:
    """Save a checkpoint as a model folder that needs no flags again, or as a diffusers pipeline."""
    model = driftguide.load(source, classifier=classifier, preset=preset, flags=flags, device="cpu")
    result = driftguide.convert(model, out, to=to, class_names=split_names(class_names))
    present(result, as_json, lambda done: say("Saved in {format}'s format in {out}".format(**done)))
