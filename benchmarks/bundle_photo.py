"""Trains the bundled `photo`, a small denoiser of crops. Its card names the photographs."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import typer
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor

import driftguide as dg
from benchmarks.commands import report
from driftguide.checkpoints.measured import BUILT_IN_FOLDER
from driftguide.checkpoints.specs import LocalDenoiserSpec, TrainingSummary
from driftguide.checkpoints.stored import StoredLocalDenoiser
from driftguide.data.pixels import ImageFormat
from driftguide.networks.local_unet import LocalUNet, LocalUNetConfig
from driftguide.training.loop.optimiser import Muon

CONFIG = LocalUNetConfig(channels=3, widths=(48, 96, 128), middle_blocks=1)
RATE = 2e-3
WEIGHT_DECAY = 0.03
WARM_UP = 200
SIDE = 64
PIXELS_A_STEP = 12 * SIDE**2
MOST_NOISE = 20.0
# The shares of the crops that come from small photographs, large ones, dead leaves and drawings.
SHARES = (0.46, 0.32, 0.12, 0.1)
LUMA = torch.tensor([0.299, 0.587, 0.114])[:, None, None]
Random = np.random.Generator


def shrunk(image: Image.Image, short_side: int) -> Tensor:
    size = [round(side * short_side / min(image.size)) for side in image.size]
    smaller = image.convert("RGB").resize((size[0], size[1]), Image.Resampling.LANCZOS)
    return torch.from_numpy(np.array(smaller)).permute(2, 0, 1)


def dead_leaves(textures: Sequence[Image.Image], random: Random, side: int = 512) -> Tensor:
    """Shapes that hide each other, with a power law of sizes (Achddou et al. 2021).

    They have the straight edges and the stripes that the photographs lack.
    """
    colours = np.asarray(textures[random.integers(len(textures))]).reshape(-1, 3)
    canvas = Image.new("RGB", (side, side), tuple(colours[0]))
    turn = random.choice([0, random.uniform(0, math.pi)])
    least = random.uniform(3, 30)
    for radius in least / np.sqrt(random.uniform(0.002, 1, round(0.15 * (side / least) ** 2) + 30)):
        x, y = random.uniform(0, side, 2)
        colour = tuple(random.choice(colours))
        draw = ImageDraw.Draw(canvas)
        if random.random() < 0.3:
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), colour)
            continue
        along = radius * np.exp(1j * (turn + random.choice([0, math.pi / 2, random.uniform(0, math.pi)])))
        across = 1j * along * math.exp(random.uniform(-3.5, 0))
        for stripe in range(random.choice([1, 1, 1, 8]) if abs(across) < radius / 5 else 1):
            corners = complex(x, y) + 4 * stripe * across + np.array([1, 1, -1, -1]) * along
            corners += np.array([1, -1, -1, 1]) * across
            draw.polygon([(corner.real, corner.imag) for corner in corners], colour)
    texture = textures[random.integers(len(textures))].resize(canvas.size)
    canvas = Image.blend(canvas, texture, random.uniform(0, 0.4))
    return shrunk(canvas.filter(ImageFilter.GaussianBlur(random.uniform(0, 1.5))), side // 3)


def drawing(random: Random, side: int = 128) -> Tensor:
    """A few shapes of any colour, each plain or a gradient, as in graphics and skies."""
    fine = side * int(random.choice([1, 3]))
    canvas = Image.new("RGB", (fine, fine))
    for number in range(random.integers(4, 24)):
        corners = random.uniform(0, 255, 3) + random.choice([0, 20, 90]) * random.standard_normal((2, 2, 3))
        paint = Image.fromarray(corners.clip(0, 255).astype(np.uint8))
        mask = Image.new("L", canvas.size, 0 if number else 255)
        centre, radii = random.uniform(0, fine, 2), fine * random.uniform(0.01, 0.25, 2)
        draw = ImageDraw.Draw(mask)
        (draw.ellipse if random.random() < 0.5 else draw.rectangle)((*centre - radii, *centre + radii), 255)
        mask = mask.rotate(random.uniform(0, 90)) if number and random.random() < 0.4 else mask
        canvas.paste(paint.resize(canvas.size, Image.Resampling.BILINEAR, (0.5, 0.5, 1.5, 1.5)), mask=mask)
    return shrunk(canvas, side)


def sources(small: Path, large: Path, random: Random) -> list[list[Tensor]]:
    """The images to crop. Shrinking them takes away their own noise and JPEG's blocks."""
    data = dg.read_images(small)
    pictures = [dg.to_pil(data.whole(index)) for index in range(len(data))]
    photographs = [Image.open(file).convert("RGB") for file in sorted(large.iterdir())]
    return [
        [shrunk(picture, side) for picture in pictures for side in (128, 96)],
        [
            shrunk(photograph, min(side, min(photograph.size)))
            for photograph in photographs
            for side in (800, 560, 400, 280, 200)
        ],
        [dead_leaves(pictures, random) for _ in range(600)],
        [drawing(random) for _ in range(1500)],
    ]


def crop(groups: Sequence[Sequence[Tensor]], side: int, random: Random) -> Tensor:
    """The more detailed of two crops, turned and recoloured at random."""
    group = groups[random.choice(len(groups), p=SHARES)]
    crops = []
    for image in (group[number] for number in random.integers(len(group), size=2)):
        top, left = (random.integers(length - side + 1) for length in image.shape[1:])
        crops.append(image[:, top : top + side, left : left + side] / 127.5 - 1)
    planes = max(crops, key=lambda planes: float(planes.diff().std()) * random.uniform(0.2, 1))
    planes = planes.rot90(int(random.integers(4)), (1, 2))
    planes = planes.flip(2) if random.random() < 0.5 else planes
    planes = planes[random.permutation(3)] if random.random() < 0.3 else planes
    saturation = random.choice([0, 1, random.uniform(0.2, 1)], p=[0.08, 0.32, 0.6])
    planes = (LUMA * planes).sum(0).lerp(planes, saturation)
    contrast = min(1, random.uniform(0.55, 1.3))
    return contrast * planes + (1 - contrast) * random.uniform(-1, 1)


def with_coarse_colour(images: Tensor) -> Tensor:
    """Images whose colour has half the resolution, as in most JPEGs."""
    luma = (LUMA * images).sum(1, keepdim=True)
    return luma + F.interpolate(F.avg_pool2d(images - luma, 2), scale_factor=2, mode="bilinear")


def side_at(step: int) -> int:
    """The side of a step's crops. Only the larger ones have pixels that see no border."""
    return 3 * SIDE // 2 if step % 3 == 0 else SIDE


def examples(groups: Sequence[Sequence[Tensor]], step: int) -> tuple[Tensor, Tensor, Tensor]:
    """A step's noisy crops, the deviations of their noise, and the clean crops."""
    random = np.random.default_rng([1, step])
    torch.manual_seed(step)
    side = side_at(step)
    clean = torch.stack([crop(groups, side, random) for _ in range(PIXELS_A_STEP // side**2)])
    usual = math.log(0.19) + 0.7 * torch.randn(len(clean))
    anything = torch.empty(len(clean)).uniform_(math.log(0.004), math.log(MOST_NOISE))
    deviations = usual.where(torch.rand(len(clean)) < 0.85, anything).exp()
    noise = deviations[:, None, None, None]
    noisy = with_coarse_colour(clean).where((torch.rand_like(noise) < 0.15) & (noise > 0.05), clean)
    noisy = noisy + noise * torch.randn_like(clean)
    # A file's noise is clipped at black and white, and a sampler's is not.
    noisy = noisy.clamp(-1, 1).where((torch.rand_like(noise) < 0.5) & (noise < 0.5), noisy)
    return noisy, deviations, clean


def loss_of(network: LocalUNet, noisy: Tensor, deviations: Tensor, clean: Tensor) -> Tensor:
    """The RMS error, as a share of what is usual at each level of noise."""
    with torch.autocast("cpu", torch.bfloat16):
        denoised = network(noisy, deviations)
    errors = (denoised - clean).square().mean((1, 2, 3)).sqrt()
    return (errors / (0.125 * deviations.clamp(max=4) ** 0.55)).mean()


def optimisers_of(network: LocalUNet) -> list[torch.optim.Optimizer]:
    inner = [weight for name, weight in network.named_parameters() if weight.ndim == 4 and name[:3] != "out"]
    rest = [weight for weight in network.parameters() if all(weight is not other for other in inner)]
    muon = Muon(inner, WEIGHT_DECAY)
    muon.dtype = torch.bfloat16
    return [muon, torch.optim.Adam(rest, betas=(0.9, 0.99), fused=True)]


def rate_at(step: int, steps: int) -> float:
    return RATE * min(step / WARM_UP, 1, (1 - step / steps) / 0.8)


def train(groups: Sequence[Sequence[Tensor]], steps: int, checkpoint: Path) -> tuple[LocalUNet, float]:
    """The trained network, and the CPU minutes that it took. A stopped run goes on from its checkpoint."""
    torch.manual_seed(0)
    network = LocalUNet(CONFIG).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimisers = optimisers_of(network)
    parts = [network, *optimisers]
    done, seconds, states = torch.load(checkpoint) if checkpoint.exists() else (0, 0.0, [])
    for part, state in zip(parts, states, strict=False):
        part.load_state_dict(state)
    began = time.process_time() - seconds
    losses = []
    for step in range(done + 1, steps + 1):
        loss = loss_of(network, *examples(groups, step))
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate_at(step, steps)
            optimiser.step()
            optimiser.zero_grad()
        losses.append(loss.item())
        if step % 500 == 0 or step == steps:
            seconds = time.process_time() - began
            partial = checkpoint.with_suffix(".partial")
            torch.save((step, seconds, [part.state_dict() for part in parts]), partial)
            partial.replace(checkpoint)
            report("training", {"step": step, "loss": np.mean(losses[-500:]), "seconds": round(seconds)})
    return network, seconds / 60


def write(network: LocalUNet, training: TrainingSummary, folder: Path) -> None:
    """Write the model, with its weights in float16."""
    spec = LocalDenoiserSpec(
        image=ImageFormat(channels=3, height=SIDE, width=SIDE),
        schedule=dg.Schedule.edm(sigma_max=MOST_NOISE).spec(),
        prediction="x0",
        crops=True,
        network=CONFIG,
        training=training,
    )
    StoredLocalDenoiser(spec, network.half()).write(folder)


def main(
    small: Path,
    large: Path,
    steps: int = 38_000,
    checkpoint: Path = Path("runs/photo.pt"),
    out: Path = BUILT_IN_FOLDER / "photo",
) -> None:
    """SMALL is a data set of 128-pixel photographs, and LARGE a folder of larger ones."""
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    network, minutes = train(sources(small, large, np.random.default_rng(0)), steps, checkpoint)
    crops = sum(PIXELS_A_STEP // side_at(step) ** 2 for step in range(1, steps + 1))
    write(network, TrainingSummary(step=steps, images_seen=crops, minutes=round(minutes, 1)), out)


if __name__ == "__main__":
    typer.run(main)
