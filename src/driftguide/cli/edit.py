"""The command `edit`."""

from pathlib import Path
from typing import Annotated

import typer

import driftguide
from driftguide.cli import options as shared
from driftguide.cli.options import option
from driftguide.cli.output import Result, present, say


def edit(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Image files or folders.")],
    model: Annotated[str, option("--model", help="Default: cifar10.", metavar="MODEL")] = "cifar10",
    classes: Annotated[
        list[str] | None,
        option("--class", help="The class to turn into. Several take turns over the images.", metavar="NAME"),
    ] = None,
    mask: Annotated[
        Path | None, option(help="An image that is white where to paint.", metavar="FILE")
    ] = None,
    out: shared.Results = None,
    strength: Annotated[
        float | None, option(help="The share of the image given up, to 1. Default: 0.75, or 1 with a mask.")
    ] = None,
    method: Annotated[str | None, option(help="invert, or noise (the default with a mask).")] = None,
    blend: shared.Blend = None,
    avoid: shared.Avoid = None,
    classifier: shared.Classifier = None,
    scale: shared.Scale = None,
    cap: shared.Cap = None,
    cfg_scale: shared.CfgScale = None,
    steps: shared.SamplingSteps = None,
    seed: shared.FixedSeed = 0,
    batch_size: shared.AtOnce = None,
    device: shared.Device = None,
    as_json: shared.Json = False,
) -> None:
    """Turn real images into another class with the least change, or paint under a mask."""
    result = driftguide.edit(
        images,
        driftguide.load(model, classifier=classifier, device=device),
        out,
        classes,
        mask=mask,
        strength=strength,
        method=method,
        blend=blend,
        avoid=avoid,
        scale=scale,
        cap=cap,
        cfg_scale=cfg_scale,
        steps=steps,
        seed=seed,
        batch_size=batch_size,
    )
    present(result, as_json, _show)


def _show(result: Result) -> None:
    say("Edited {count:,} images in {seconds:.1f} s.".format(**result))
    if result["masked_share"] is None:
        say("Unguided, they come back with an error of {reconstruction_error:.1%}.".format(**result))
    say(f"See {Path(result['out']) / 'sheet.png'}")
