"""The command `sample`."""

from pathlib import Path
from typing import Annotated

import typer

import driftguide
from driftguide.cli.options import Device, Json, option
from driftguide.cli.output import Result, present, say

_GUIDANCE, _SAMPLER = "Guidance", "Sampler"


def sample(
    model: Annotated[
        str, typer.Argument(help="cifar10, fashion, a folder, a checkpoint file or a hub id.")
    ] = "cifar10",
    classes: Annotated[
        list[str] | None,
        option("--class", help="A class to generate, or 'all'. Repeat it for more.", metavar="NAME"),
    ] = None,
    n: Annotated[
        int | None, option("-n", help="Images in all. Default: 16, rounded up to even out the classes.")
    ] = None,
    out: Annotated[
        Path | None, option(help="Default: the next free folder under samples/.", metavar="DIR")
    ] = None,
    seed: Annotated[int, option(help="An image depends on this and on its index. Default: 0.")] = 0,
    classifier: Annotated[
        str | None,
        option(help="Guide with the classifier of this other model.", panel=_GUIDANCE, metavar="MODEL"),
    ] = None,
    scale: Annotated[
        float | None, option(help="The strength of the classifier. 0 is unguided.", panel=_GUIDANCE)
    ] = None,
    cap: Annotated[
        float | None,
        option(help="Limit each step's push, in units of its noise. 0 is no limit.", panel=_GUIDANCE),
    ] = None,
    interval: Annotated[
        tuple[int, int] | None,
        option(help="Guide only at these timesteps.", panel=_GUIDANCE, metavar="LOW HIGH"),
    ] = None,
    form: Annotated[str | None, option(help="score, or with ddpm also mean-shift.", panel=_GUIDANCE)] = None,
    cfg_scale: Annotated[
        float | None,
        option(help="Classifier-free guidance, for --conditional models. Default: 2.", panel=_GUIDANCE),
    ] = None,
    sampler: Annotated[
        str | None, option(help="dpmpp-sde (default), dpmpp, ddim or ddpm.", panel=_SAMPLER)
    ] = None,
    steps: Annotated[int | None, option(help="Steps, each one call of the network.", panel=_SAMPLER)] = None,
    grid: Annotated[str | None, option(help="uniform, quadratic or log-snr.", panel=_SAMPLER)] = None,
    span: Annotated[
        tuple[int, int] | None, option(help="The grid's end timesteps.", panel=_SAMPLER, metavar="LOW HIGH")
    ] = None,
    eta: Annotated[
        float | None, option(help="ddim: the share of fresh noise, 0 to 1.", panel=_SAMPLER)
    ] = None,
    variance: Annotated[str | None, option(help="ddpm: small, large or learned.", panel=_SAMPLER)] = None,
    clip: Annotated[
        bool | None, option("--clip/--no-clip", help="Clip the predicted image to its range.", panel=_SAMPLER)
    ] = None,
    batch_size: Annotated[int | None, option(help="Images at once. It does not change them.")] = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Generate images, guided to the classes that you name. `inspect MODEL` shows a model's defaults."""
    result = driftguide.load(model, classifier=classifier, device=device).sample_to(
        out,
        classes,
        n,
        seed=seed,
        batch_size=batch_size,
        scale=scale,
        cap=cap,
        interval=interval,
        form=form,
        cfg_scale=cfg_scale,
        sampler=sampler,
        steps=steps,
        grid=grid,
        span=span,
        eta=eta,
        variance=variance,
        clip=clip,
    )
    present(result, as_json, _show)


def _show(result: Result) -> None:
    say("Made {count:,} images in {seconds:.1f} s, with {network_calls} network calls each.".format(**result))
    say(f"See {Path(result['out']) / 'grid.png'}")
