"""Training from nothing on Fashion-MNIST, beside a plain diffusers training loop."""

import json
from pathlib import Path
from typing import Any

import typer

import driftguide as dg
from benchmarks.commands import report
from benchmarks.judge import read_fashion, training_split_judge
from benchmarks.plain_loop import train_plain


def training_cost(model: str | Path) -> dict[str, Any]:
    denoiser = dg.inspect(model)["denoiser"]
    return {key: denoiser[key] for key in ("minutes", "step", "parameters")}


def main(
    fashion: Path,
    work: Path = Path("runs/training-benchmark"),
    plain_steps: int = 6434,
    steps: int = 2044,
    n: int = 200,
    guided_n: int = 500,
    seed: int = 2026,
) -> None:
    """FASHION is the folder of IDX files. What is finished in WORK is not trained again."""
    data = read_fashion(fashion)
    if not (work / "plain/progress.json").exists():
        train_plain(data.split("train").images(range(data.splits["train"])), plain_steps, work / "plain")
    dg.train(data, work / "ours", steps=steps)

    judge = training_split_judge(data)
    progress = json.loads((work / "plain/progress.json").read_text())
    # The peer gets the better of two samplers, and ours only its default.
    for sampler in ("dpmpp-sde", "ddim"):
        samples = dg.load(work / "plain").sample(n=n, seed=seed, sampler=sampler, steps=20)
        report(f"plain loop, {sampler}", progress | judge.score(samples.as_data()))
    samples = dg.load(work / "ours").sample(n=n, seed=seed, snapshot_guidance=0)
    report("train, with no snapshot guidance", training_cost(work / "ours") | judge.score(samples.as_data()))
    samples = dg.load("fashion").sample("all", guided_n, seed=seed)
    report("the bundled fashion, guided", training_cost("fashion") | judge.score(samples.as_data()))


if __name__ == "__main__":
    typer.run(main)
