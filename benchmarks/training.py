"""From nothing to guided samples on Fashion-MNIST, beside a plain diffusers training loop."""

import json
import shutil
from pathlib import Path

import typer

import driftguide as dg
from benchmarks.commands import report, run
from benchmarks.judge import Judge
from benchmarks.plain_loop import steps_in, train_plain

CLASSES = "t-shirt,trouser,pullover,dress,coat,sandal,shirt,sneaker,bag,ankle-boot"
MINUTES = 20
SHARES = (10, 1)
REAL_IMAGES = 500


def fashion_judge(data: dg.ImageSet) -> Judge:
    return Judge(data.split("test"), data.split("train").subset(range(REAL_IMAGES)))


def main(fashion: Path, work: Path = Path("runs/training-benchmark"), n: int = 200, seed: int = 2026) -> None:
    """FASHION is the folder of IDX files. What is finished in WORK is not trained again."""
    data, naming = dg.read_images(fashion, class_names=CLASSES.split(",")), ("--class-names", CLASSES)
    if not (work / "plain/progress.json").exists():
        images = data.split("train").images(range(data.splits["train"]))
        train_plain(images, steps_in(MINUTES, images), work / "plain")
    snapshots = [work / f"ours-1-in-{share}" for share in SHARES]
    for share, snapshot in zip(SHARES, snapshots, strict=True):
        if not snapshot.exists():
            run("train", fashion, "--out", work / "ours", "--minutes", MINUTES / share, *naming)
            shutil.copytree(work / "ours", snapshot)
    if not (work / "guided").exists():
        run("train-classifier", fashion, "--model", snapshots[-1], "--out", work / "guided", *naming)

    judge = fashion_judge(data)
    report("judge on the real images", {"accuracy": judge.real_accuracy})
    # The peer gets the better of two samplers, and ours only its default.
    for sampler in ("dpmpp-sde", "ddim"):
        samples = dg.load(work / "plain").sample(n=n, seed=seed, sampler=sampler, steps=20)
        progress = json.loads((work / "plain/progress.json").read_text())
        report(f"plain loop, {sampler}", progress | judge.score(samples.as_data()))
    for folder, classes in (*((snapshot, None) for snapshot in snapshots), (work / "guided", "all")):
        samples = dg.load(folder).sample(classes, n, seed=seed)
        facts = {key: dg.inspect(folder)["denoiser"][key] for key in ("minutes", "step", "parameters")}
        report(folder.name, facts | judge.score(samples.as_data()))


if __name__ == "__main__":
    typer.run(main)
