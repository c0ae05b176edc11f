"""driftguide and its peers on `cifar10`, one after another in one run: quality against seconds."""

import statistics
from collections import defaultdict
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import typer
from matplotlib.figure import Figure

import driftguide as dg
from benchmarks.commands import read_samples, report, run
from benchmarks.engines import ENGINES, Engine
from benchmarks.judge import Judge, ResNet
from benchmarks.peers import BATCH_SIZE, Method, sample_by_hand

REFERENCE = Method(250, 10.0, "ancestral")
PEER = Method(9, 6.5)
"""The fewest steps that reach a class rate of 85% and a KID of 0.20. `--search` tries fewer."""
TIMED_IMAGES = {"fast": 290, "balanced": 98, "best": 18}
SEARCHED = [Method(*settings) for settings in product((6, 8), (6.0, 12.0), ("linspace", "karras"))]


def ours(quality: str, count: int, seed: int) -> tuple[dg.ImageSet, dict[str, Any]]:
    with TemporaryDirectory() as folder:
        done = run(
            "sample", "--class", "all", "--quality", quality, "-n", count, "--seed", seed, "--out", folder
        )
        cost = {key: done[key] for key in ("network_calls", "peak_megabytes", "precision")}
        return read_samples(Path(folder)), cost


def seconds_an_image(
    model: dg.Model, qualities: list[str], engines: dict[str, Engine], rounds: int
) -> dict[str, float]:
    """Medians over rounds in which all take turns, as a machine's speed drifts."""
    times = defaultdict(list)
    model.sample("all", 34, quality="fast")  # As for the peers, setting up is not timed.
    for _ in range(rounds):
        for quality in qualities:
            count = TIMED_IMAGES[quality]
            seconds = model.sample("all", count, quality=quality).manifest["seconds"]
            times[f"--quality {quality}"].append(seconds / count)
        for name, engine in engines.items():
            times[f"DPM-Solver++ on {name}"].append(sample_by_hand(model, engine, PEER, BATCH_SIZE, 0)[1])
        # Its steps all cost the same, so a few of them give the time of a full batch.
        short = REFERENCE._replace(steps=REFERENCE.steps // 25)
        times["reference recipe"].append(
            25 * sample_by_hand(model, engines["eager"], short, BATCH_SIZE, 0)[1]
        )
    return {name: round(statistics.median(spent), 4) for name, spent in times.items()}


def report_pace(pace: dict[str, float]) -> None:
    report("seconds an image", pace)
    fastest_peer = min(seconds for name, seconds in pace.items() if name.startswith("DPM"))
    for title, other in (
        ("the reference recipe", pace["reference recipe"]),
        ("the fastest peer", fastest_peer),
    ):
        report(f"times {title}", {name: round(other / own, 2) for name, own in pace.items()})


def draw(rows: dict[str, dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    measures = {"class_rate": "class rate", "kid": "KID (lower is better)", "recall": "recall"}
    for axes, (measure, title) in zip(figure.subplots(1, 3), measures.items(), strict=True):
        for number, (name, row) in enumerate(rows.items()):
            marker = "o" if name.startswith("--quality") else "s"
            label = name if measure == "class_rate" else None
            axes.plot(row["seconds_an_image"], row[measure], marker, color=f"C{number}", label=label)
        axes.set(xlabel="seconds an image", title=title)
        axes.set_xlim(0)
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
        axes.grid(alpha=0.3)
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=100)


def main(
    cifar: Path,
    lossless: Path,
    chart: Path = Path("quality-against-seconds.png"),
    n: int = 500,
    peer_n: int = 200,
    rounds: int = 3,
    qualities: str = "fast,balanced,best",
    seed: int = 2031,
    peers: str = ",".join(ENGINES),
    search: bool = False,
    judged: bool = True,
) -> None:
    """CIFAR is CIFAR-10 with its test split. LOSSLESS is the real images for KID and recall.

    The peers must include eager, and OpenVINO if the images are judged.
    """
    model = dg.load("cifar10", device="cpu")
    engines = {name: ENGINES[name]() for name in peers.split(",")}
    if not search:
        pace = seconds_an_image(model, qualities.split(","), engines, rounds)
        report_pace(pace)
    if not judged:
        return
    fitted, real = dg.read_images(cifar).split("test"), dg.read_images(lossless)
    judge = Judge(fitted, real)
    if search:
        for method in SEARCHED:
            report(str(method), judge.score(sample_by_hand(model, engines["OpenVINO"], method, 100, 1)[0]))
        return
    second = Judge(fitted, real, ResNet())
    report("the judges on real images", {"first": judge.real_accuracy, "second": second.real_accuracy})
    made = {f"--quality {quality}": ours(quality, n, seed) for quality in qualities.split(",")}
    # An engine changes only the rounding, so one of them is judged.
    by_peer, _ = sample_by_hand(model, engines["OpenVINO"], PEER, peer_n, seed)
    made["DPM-Solver++ on OpenVINO"] = by_peer, {"network_calls": PEER.steps}
    rows = {}
    for name, (images, cost) in made.items():
        rows[name] = judge.score(images) | cost | {"seconds_an_image": pace[name]}
        report(name, rows[name] | {"second_judge": second.score(images)})
    draw(rows, chart)


if __name__ == "__main__":
    typer.run(main)
