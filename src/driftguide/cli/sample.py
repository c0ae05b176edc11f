"""The command `sample`."""

from pathlib import Path
from typing import Annotated

import driftguide
from driftguide.cli import options as shared
from driftguide.cli.options import GUIDANCE, SAMPLER, option
from driftguide.cli.output import Result, present, say


def sample(
    model: shared.ModelName = "cifar10",
    classes: Annotated[
        list[str] | None,
        option("--class", help="A class to generate, or 'all'. Repeat it for more.", metavar="NAME"),
    ] = None,
    n: Annotated[
        int | None, option("-n", help="Images in all. Default: 16, rounded up to even out the classes.")
    ] = None,
    out: shared.Results = None,
    seed: Annotated[int, option(help="An image depends on this and on its index. Default: 0.")] = 0,
    quality: Annotated[str | None, option(help="fast, balanced (default) or best.")] = None,
    classifier: shared.Classifier = None,
    blend: shared.Blend = None,
    avoid: shared.Avoid = None,
    scale: shared.Scale = None,
    cap: shared.Cap = None,
    interval: Annotated[
        tuple[int, int] | None,
        option(help="Guide only at these timesteps.", panel=GUIDANCE, metavar="LOW HIGH"),
    ] = None,
    form: Annotated[str | None, option(help="score, or with ddpm also mean-shift.", panel=GUIDANCE)] = None,
    cfg_scale: shared.CfgScale = None,
    through_denoiser: Annotated[
        bool | None,
        option(
            "--through-denoiser/--not-through-denoiser",
            help="For a classifier that never saw noise: take its gradient through the denoiser.",
            panel=GUIDANCE,
        ),
    ] = None,
    sampler: shared.Sampler = None,
    steps: shared.SamplingSteps = None,
    grid: Annotated[str | None, option(help="uniform, quadratic or log-snr.", panel=SAMPLER)] = None,
    span: Annotated[
        tuple[int, int] | None, option(help="The grid's end timesteps.", panel=SAMPLER, metavar="LOW HIGH")
    ] = None,
    respacing: Annotated[
        str | None, option(help="OpenAI's timesteps: 250, ddim25 or 10,15,20.", panel=SAMPLER)
    ] = None,
    sketch_steps: Annotated[
        int | None, option(help="Steps above the span that need no network.", panel=SAMPLER)
    ] = None,
    polish_steps: Annotated[
        int | None, option(help="Last steps that run a tenth of the network.", panel=SAMPLER)
    ] = None,
    particles: Annotated[int | None, option(help="smc: particles for each image.", panel=SAMPLER)] = None,
    eta: Annotated[
        float | None, option(help="ddim, dpmpp-sde: the share of fresh noise, 0 to 1.", panel=SAMPLER)
    ] = None,
    variance: Annotated[str | None, option(help="ddpm: small, large or learned.", panel=SAMPLER)] = None,
    clip: Annotated[
        bool | None, option("--clip/--no-clip", help="Clip the predicted image to its range.", panel=SAMPLER)
    ] = None,
    trajectory: Annotated[
        bool, option("--trajectory", help="Also draw how the first images come out of noise.")
    ] = False,
    npz: Annotated[bool, option("--npz", help="Also write samples.npz, in OpenAI's layout.")] = False,
    preset: shared.OpenAIPreset = None,
    flags: shared.OpenAIFlags = None,
    precision: Annotated[
        str | None, option(help="auto (default), float32 (exact), bfloat16 or int8.")
    ] = None,
    batch_size: shared.AtOnce = None,
    device: shared.Device = None,
    as_json: shared.Json = False,
) -> None:
    """Generate images, guided to the classes that you name. `inspect MODEL` shows a model's defaults."""
    loaded = driftguide.load(model, classifier=classifier, preset=preset, flags=flags, device=device)
    result = loaded.sample_to(
        out,
        classes,
        n,
        seed=seed,
        batch_size=batch_size,
        trajectory=trajectory or None,
        npz=npz,
        blend=blend,
        avoid=avoid,
        through_denoiser=through_denoiser,
        respacing=respacing,
        particles=particles,
        precision=precision,
        quality=quality,
        sketch_steps=sketch_steps,
        polish_steps=polish_steps,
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
    if "effective_sample_size" in result:
        size, particles = result["effective_sample_size"], result["settings"]["particles"]
        say(f"At its lowest, the effective sample size averaged {size:.1f} of {particles} particles.")
    say(f"See {Path(result['out']) / 'grid.png'}")
