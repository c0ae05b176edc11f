"""One step at Stable Diffusion 1.5's size, with random weights: unguided, guided, and wired in by hand."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import diffusers
import torch
import torch.nn.functional as F
import typer

import driftguide as dg
from benchmarks.commands import report
from driftguide.checkpoints.pipelines import StoredPipeline
from driftguide.generation.request import SampleRequest

WAYS = ("unguided", "latent classifier", "by hand")
CFG_SCALE = 7.5
# The text encoder runs once a prompt and not once a step, so its output is made up.
TEXT = (1, 77, 768)


def write_pipeline(folder: Path, side: int) -> None:
    unet = diffusers.UNet2DConditionModel(sample_size=side // 8, cross_attention_dim=768)
    unet.to(torch.bfloat16).save_pretrained(folder / "unet")
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
    autoencoder = diffusers.AutoencoderKL(
        block_out_channels=(128, 256, 512, 512), layers_per_block=2, **blocks
    )
    autoencoder.save_pretrained(folder / "vae")
    scheduler = diffusers.DDIMScheduler(1000, 0.00085, 0.012, "scaled_linear", clip_sample=False)
    scheduler.save_pretrained(folder / "scheduler")
    index = {
        "_class_name": "StableDiffusionPipeline",
        "unet": ["diffusers", "UNet2DConditionModel"],
        "vae": ["diffusers", "AutoencoderKL"],
        "text_encoder": ["transformers", "CLIPTextModel"],
        "tokenizer": ["transformers", "CLIPTokenizer"],
    }
    (folder / "model_index.json").write_text(json.dumps(index))


def write_classifier(work: Path, side: int) -> None:
    """Train a classifier for two steps on two images, as only its size matters here."""
    images = dg.ImageSet.from_tensor(torch.rand(2, 3, side, side) * 2 - 1, ["a", "b"])
    dg.train_classifier(images, work / "pipeline", work / "model", steps=2)


def our_step(work: Path, *, guided: bool) -> Callable[[], object]:
    mock.patch.object(
        StoredPipeline,
        "encode_prompt",
        lambda _, text, dtype, device: {
            "encoder_hidden_states": torch.randn(TEXT, dtype=dtype, device=device)
        },
    ).start()
    model = dg.load(work / ("model" if guided else "pipeline"), device="cpu")
    # A run decodes at its end, so both hold the autoencoder.
    model.backbone.codec.autoencoder()
    request = SampleRequest.of(classes="a" if guided else None, n=1, prompt="a cat", precision="bfloat16")
    frames = model.run(request).job.plan.walk(range(1))
    return lambda: next(frames)


def hand_wired_step(work: Path) -> Callable[[], object]:
    """A step as in diffusers' CLIP-guided example, with one U-Net pass less and a free classifier."""
    unet = diffusers.UNet2DConditionModel.from_pretrained(work / "pipeline/unet", torch_dtype=torch.bfloat16)
    autoencoder = diffusers.AutoencoderKL.from_pretrained(work / "pipeline/vae", torch_dtype=torch.bfloat16)
    for network in (unet, autoencoder):
        network.requires_grad_(False).to(memory_format=torch.channels_last)
    texts = torch.randn(2, *TEXT, dtype=torch.bfloat16)
    level = dg.Level.of(0.3)

    def step() -> torch.Tensor:
        x = torch.randn(1, 4, *[unet.config.sample_size] * 2, dtype=torch.bfloat16, requires_grad=True)
        with torch.no_grad():
            plain = unet(x, 500, texts[0]).sample
        noise = unet(x, 500, texts[1]).sample
        image = autoencoder.decode((x - level.sigma * noise) / level.alpha / 0.18215).sample
        (gradient,) = torch.autograd.grad(F.log_softmax(image.mean((2, 3)), 1)[0, 0], x)
        return plain.lerp(noise.detach(), CFG_SCALE) - level.sigma * gradient

    return step


def measure(work: Path, way: str, repeats: int) -> dict[str, float]:
    step = hand_wired_step(work) if way == "by hand" else our_step(work, guided=way != "unguided")
    seconds = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    return {"seconds": round(min(seconds[1:]), 2), "peak_megabytes": round(peak)}


def main(work: Path = Path("runs/latent-step"), side: int = 512, repeats: int = 1, part: str = "") -> None:
    """Each PART runs in a process of its own, so that its peak memory is its own."""
    if part in WAYS:
        report(part, measure(work, part, repeats))
    elif part:
        write_pipeline(work / "pipeline", side)
        write_classifier(work, side)
    else:
        own = [
            sys.executable,
            "-m",
            __spec__.name,
            f"--work={work}",
            f"--side={side}",
            f"--repeats={repeats}",
        ]
        for name in WAYS if (work / "model").exists() else ("files", *WAYS):
            subprocess.run([*own, f"--part={name}"], check=True)


if __name__ == "__main__":
    typer.run(main)
