"""driftguide and its peers on `cifar10`, one after another in one run: quality against seconds."""

import statistics
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import typer
from matplotlib.figure import Figure

import driftguide as dg
from benchmarks.commands import read_samples, report, run
from benchmarks.judge import Judge
from benchmarks.peers import diffusers_unet, sample_by_hand
from driftguide.acceleration import processor

PEERS = {
    "reference recipe": ("ancestral", 250, 10.0),
    "DPM-Solver++, 9 steps": ("dpmsolver++", 9, 7.0),
    "DPM-Solver++, 12 steps": ("dpmsolver++", 12, 7.0),
}
"""The method, the steps and the scale. `--search` shows how DPM-Solver++'s were chosen."""
SEARCHED = [*product((6, 9, 12), (4.0, 7.0, 10.0)), (12, 25.0), (18, 10.0)]
CALL_BATCH = 16


@torch.no_grad()
def one_call(model: dg.Model, unet: torch.nn.Module) -> None:
    x = torch.randn(CALL_BATCH, *model.image.shape, device=model.device)
    timesteps = torch.full((CALL_BATCH,), 300, device=model.device)
    precisions = ["auto", "float32", "int8"] + ["bfloat16"] * processor.has_fast_bfloat16()
    networks = {"diffusers": unet} | {name: model.backbone.tuned(name) for name in precisions}
    times: dict[str, list[float]] = {name: [] for name in networks}
    for _ in range(21):
        for name, network in networks.items():
            began = time.perf_counter()
            network(x, timesteps)
            times[name].append(time.perf_counter() - began)
    medians = {name: statistics.median(spent[1:]) for name, spent in times.items()}
    for name, median in medians.items():
        figures = {
            "ms_an_image": round(1000 * median / CALL_BATCH, 1),
            "speed": round(medians["diffusers"] / median, 2),
        }
        report(f"one call, {name}", figures | {"precision": getattr(networks[name], "precision", "float32")})


def ours(quality: str, count: int, seed: int) -> tuple[dg.ImageSet, dict[str, Any]]:
    with TemporaryDirectory() as folder:
        done = run(
            "sample", "--class", "all", "--quality", quality, "-n", count, "--seed", seed, "--out", folder
        )
        cost = {key: done[key] for key in ("network_calls", "peak_megabytes", "precision")}
        return read_samples(Path(folder)), cost | {"seconds_an_image": round(done["seconds"] / count, 4)}


def draw(rows: dict[str, dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    measures = {"class_rate": "class rate", "kid": "KID (lower is better)", "recall": "recall"}
    for axes, (measure, title) in zip(figure.subplots(1, 3), measures.items(), strict=True):
        for number, (name, row) in enumerate(rows.items()):
            if row["recall"] is not None or measure == "class_rate":
                marker = "s" if name in PEERS else "o"
                label = name if measure == "class_rate" else None
                axes.plot(row["seconds_an_image"], row[measure], marker, color=f"C{number}", label=label)
        axes.set(xscale="log", xlabel="seconds an image", title=title)
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
        axes.grid(alpha=0.3)
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=100)


def main(
    cifar: Path,
    lossless: Path,
    chart: Path = Path("quality-against-seconds.png"),
    n: int = 500,
    peer_n: int = 100,
    reference_n: int = 2,
    seed: int = 2028,
    search: bool = False,
) -> None:
    """CIFAR is CIFAR-10 with its test split. LOSSLESS is the real images for KID and recall."""
    judge = Judge(dg.read_images(cifar).split("test"), dg.read_images(lossless))
    model = dg.load("cifar10")
    unet, rows = diffusers_unet().to(model.device), {}
    if search:
        for steps, scale in SEARCHED:
            images, _ = sample_by_hand(model, unet, "dpmsolver++", steps, scale, 60, seed=1)
            report(f"DPM-Solver++, {steps} steps, scale {scale:g}", judge.score(images))
        return
    report("judge on the real images", {"accuracy": judge.real_accuracy})
    one_call(model, unet)
    for quality, count in (("fast", n), ("balanced", n), ("best", peer_n)):
        images, cost = ours(quality, count, seed)
        report(quality, rows.setdefault(f"--quality {quality}", judge.score(images) | cost))
    for name, (method, steps, scale) in PEERS.items():
        count = reference_n if method == "ancestral" else peer_n
        images, seconds = sample_by_hand(model, unet, method, steps, scale, count, seed)
        report(
            name, rows.setdefault(name, judge.score(images) | {"seconds_an_image": round(seconds / count, 3)})
        )
    pace = {name: row["seconds_an_image"] for name, row in rows.items()}
    report(
        "times the reference recipe",
        {name: round(pace["reference recipe"] / own, 1) for name, own in pace.items()},
    )
    draw(rows, chart)


if __name__ == "__main__":
    typer.run(main)
