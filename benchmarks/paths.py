"""The paths that users wait for, timed in turns under this checkout and another one."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
import typer
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from PIL import Image

from benchmarks.commands import report

_ROOT = Path(__file__).parents[1]
# It runs under both checkouts. A model is loaded and used once before it is timed, as in a notebook.
_WORKER = """
import json, sys, time
import driftguide as dg

models = {}
for line in sys.stdin:
    function, arguments, options = json.loads(line)
    if function in ("sample", "edit", "restore"):
        key = options.pop("model"), options.pop("classifier", None)
        if key not in models:
            models = {key: dg.load(key[0], classifier=key[1])}
            models[key].sample(options.get("classes"), 1, steps=1)
        call = getattr(models[key], function)
    else:
        call = getattr(dg, function)
    began = time.perf_counter()
    call(*arguments, **options)
    print(time.perf_counter() - began, flush=True)
"""
_MASK = "mask.png"
_FLAGS = {"n": "-n", "classes": "--class"}


class Job(NamedTuple):
    title: str
    function: str
    arguments: list[str]
    options: dict[str, Any]
    as_command: bool = True

    @property
    def out(self) -> str:
        """The folder that the job writes."""
        return self.options.get("out", "results")

    def reads(self, other: "Job") -> bool:
        """Whether this job uses the model that the other writes."""
        return other.out in (self.options.get("model"), *self.arguments)

    def command(self) -> list[str]:
        options = self.options | ({"out": self.out} if self.function in ("sample", "edit", "restore") else {})
        arguments = [options.pop("model")] if self.function == "sample" else self.arguments
        flags = [part for name, value in options.items() for part in (_FLAGS.get(name, f"--{name}"), value)]
        name = {"evaluate": "eval"}.get(self.function, self.function.replace("_", "-"))
        return list(map(str, [name, *arguments, *flags]))


def jobs(images: str, photos: list[str], large: str) -> Iterator[Job]:
    """Every job. Later ones use the models that earlier ones leave in the working folder."""

    def sampling(title: str, counts: list[int], **options: Any) -> Iterator[Job]:
        for count in counts:
            yield Job(
                f"sample {count}, {title}",
                "sample",
                [],
                options | {"n": count},
                as_command=count == 4 and "classifier" not in options,
            )

    yield Job("inspect", "inspect", [images], {})
    yield Job("train, 30 steps", "train", [images], {"out": "denoiser", "steps": 30})
    classifier = {"model": "denoiser", "out": "own", "steps": 30, "kind": "convolutional"}
    yield Job("train-classifier, 30 steps", "train_classifier", [images], classifier)
    head = {"model": "cifar10", "out": "head", "steps": 40}
    yield Job("train-classifier, a head, 40 steps", "train_classifier", [images], head)
    yield from sampling("cifar10", [1, 4, 200], model="cifar10", classes="horse")
    yield from sampling("fast", [1, 4, 200], model="cifar10", classes="horse", quality="fast")
    yield from sampling("smc", [2], model="cifar10", classes="horse", sampler="smc")
    for count in (1, 8):
        edit = {"model": "cifar10", "classes": "dog"}
        yield Job(f"edit {count}", "edit", photos[:count], edit, as_command=count == 1)
        yield Job(f"inpaint {count}", "edit", photos[:count], edit | {"mask": _MASK}, as_command=False)
    yield from sampling("examples", [8], model="cifar10", like=f"{images}/horse")
    yield Job("denoise 8", "restore", photos[:8], {"model": "cifar10", "denoise": True}, as_command=False)
    yield Job("upscale 1", "restore", photos[:1], {"model": "cifar10", "upscale": 2})
    yield from sampling("a feature head", [1, 8], model="head", classes="horse")
    ordinary = {"model": "cifar10", "classifier": "microsoft/resnet-50", "classes": "tabby"}
    yield from sampling("resnet-50", [1, 4], **ordinary)
    yield from sampling("a model that train made", [1, 4, 200], model="own", classes="horse")
    yield from sampling("256 pixels", [1], model=large)
    yield Job("convert", "convert", ["cifar10"], {"out": "converted"})
    yield Job("likelihood of 8", "likelihood", ["cifar10", images], {"n": 8})
    yield Job("eval of 20", "evaluate", [f"{images}/horse"], {"reference": f"{images}/ship"})
    yield Job("tune, 10 a scale", "tune", ["own"], {"reference": images, "n": 10}, as_command=False)
    yield Job("explain, 200 steps", "explain", [], {"out": "explained", "steps": 200})


class Checkout:
    """One checkout's source, with a working folder and a cache of its own."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.source = root.resolve() / "src"
        if not (self.source / "driftguide").is_dir():
            raise typer.BadParameter(f"{root} has no folder src/driftguide.")
        self.folder = folder
        folder.mkdir()
        hole = Image.new("L", (32, 32))
        hole.paste(255, (8, 8, 24, 24))
        hole.save(folder / _MASK)
        self.worker = self.start("-c", _WORKER, stdin=subprocess.PIPE)

    def start(self, *arguments: str, stdin: int | None = None) -> subprocess.Popen[str]:
        settings = {"PYTHONPATH": str(self.source), "DRIFTGUIDE_CACHE": str(self.folder / "cache")}
        with (self.folder / "errors.txt").open("a") as errors:
            return subprocess.Popen(
                [sys.executable, *arguments],
                cwd=self.folder,
                env=os.environ | settings,
                text=True,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=errors,
            )

    def failure(self, job: Job) -> SystemExit:
        errors = (self.folder / "errors.txt").read_text()
        return SystemExit(f"{errors[-2000:]}\n'{job.title}' failed under {self.source}.")

    def call(self, job: Job) -> float:
        """The seconds that the job takes as a Python call."""
        shutil.rmtree(self.folder / job.out, ignore_errors=True)
        arguments = [job.arguments] if job.function in ("edit", "restore") else job.arguments
        print(json.dumps([job.function, arguments, job.options]), file=self.worker.stdin, flush=True)
        if not (seconds := self.worker.stdout.readline()):
            raise self.failure(job)
        return float(seconds)

    def command(self, job: Job) -> float:
        """The seconds that the job takes as a command, with starting Python."""
        shutil.rmtree(self.folder / job.out, ignore_errors=True)
        began = time.perf_counter()
        process = self.start("-m", "driftguide", *job.command())
        process.communicate()
        if process.returncode:
            raise self.failure(job)
        return time.perf_counter() - began

    def studio(self) -> dict[str, float]:
        """Seconds until the server listens, and from a press of Generate to eight images on the page."""
        began = time.perf_counter()
        with self.start("-m", "driftguide", "studio", "--no-browser", "--json") as server:
            try:
                address = json.loads(server.stdout.readline())["url"]
                return {"start": time.perf_counter() - began, "8 images": _generate_in_a_browser(address)}
            finally:
                server.terminate()


def _generate_in_a_browser(address: str) -> float:
    from playwright.sync_api import sync_playwright  # Only the extra `dev` has it.

    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline]).new_page()
        page.goto(address)
        page.get_by_label("Classes", exact=True).click()
        page.get_by_role("option", name="horse").click()
        page.get_by_role("heading", name="driftguide studio").click()
        began = time.perf_counter()
        page.get_by_role("button", name="Generate", exact=True).click()
        page.locator("a[download='grid.png']").first.wait_for(state="attached")
        return time.perf_counter() - began


def write_large_model(folder: Path) -> None:
    """Write a model with the shape of google/ddpm-celebahq-256, and random weights."""
    torch.manual_seed(0)
    unet = UNet2DModel(
        sample_size=256,
        block_out_channels=(128, 128, 256, 256, 512, 512),
        down_block_types=(*["DownBlock2D"] * 4, "AttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "AttnUpBlock2D", *["UpBlock2D"] * 4),
        attention_head_dim=None,
    )
    DDPMPipeline(unet, DDPMScheduler()).save_pretrained(folder)


def compare(title: str, other: float, this: float) -> None:
    report(title, {"other": round(other, 3), "this": round(this, 3), "times_as_fast": round(other / this, 2)})


def fastest(
    way: Callable[[Checkout, Job], float], job: Job, checkouts: Sequence[Checkout], rounds: int
) -> list[float]:
    """Each checkout's least seconds for the job, over rounds in which they take turns."""
    seconds = [[way(checkout, job) for checkout in checkouts] for _ in range(rounds)]
    return list(map(min, zip(*seconds, strict=True)))


def with_what_they_read(chosen: list[Job], all_jobs: list[Job]) -> list[Job]:
    """The chosen jobs, and those that write their models, in the order in which they must run."""
    needed: list[Job] = []
    for job in reversed(all_jobs):
        if job in chosen or any(later.reads(job) for later in needed):
            needed.insert(0, job)
    return needed


def main(
    lossless: Path, other: Path, only: str = "", rounds: int = 3, commands: bool = True, studio: bool = False
) -> None:
    """LOSSLESS has a folder for each class of CIFAR-10, and OTHER is the root of another checkout.

    ONLY is a regular expression that picks jobs by their titles. The studio needs Chromium and Playwright.
    """
    photos = list(map(str, sorted(lossless.resolve().glob("automobile/*.png"))))
    with TemporaryDirectory() as name:
        folder = Path(name)
        checkouts = Checkout(other, folder / "other"), Checkout(_ROOT, folder / "this")
        large = folder / "large"
        all_jobs = list(jobs(str(lossless.resolve()), photos, str(large)))
        chosen = [job for job in all_jobs if re.search(only, job.title)]
        if any(job.options.get("model") == str(large) for job in chosen):
            write_large_model(large)
        for job in with_what_they_read(chosen, all_jobs):
            if job not in chosen:
                fastest(Checkout.call, job, checkouts, rounds=1)
                continue
            compare(f"Python: {job.title}", *fastest(Checkout.call, job, checkouts, rounds))
            if commands and job.as_command:
                compare(f"command: {job.title}", *fastest(Checkout.command, job, checkouts, rounds))
        for checkout in checkouts:
            checkout.worker.communicate()
        if studio:
            others, own = (checkout.studio() for checkout in checkouts)
            for title in own:
                compare(f"studio: {title}", others[title], own[title])


if __name__ == "__main__":
    typer.run(main)
