"""Everything that users wait for, beside a released commit: commands, Python calls and the studio."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
import typer
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from playwright.sync_api import sync_playwright

import driftguide as dg
from benchmarks.commands import report

_ROOT = Path(__file__).parents[1]
# It runs under both versions. A model is loaded and used once before it is timed, as in a notebook.
_WORKER = """
import json, sys, time
import driftguide as dg

models = {}
for line in sys.stdin:
    function, arguments, options = json.loads(line)
    if function in ("sample", "edit"):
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
_FLAGS = {"n": "-n", "classes": "--class"}


class Job(NamedTuple):
    title: str
    function: str
    arguments: list[str]
    options: dict[str, Any]
    as_command: bool = True

    def command(self, out: str) -> list[str]:
        options = self.options | ({"out": out} if self.function in ("sample", "edit") else {})
        arguments = [options.pop("model")] if self.function == "sample" else self.arguments
        flags = [part for name, value in options.items() for part in (_FLAGS.get(name, f"--{name}"), value)]
        name = {"evaluate": "eval"}.get(self.function, self.function.replace("_", "-"))
        return list(map(str, [name, *arguments, *flags]))


def jobs(images: str, photos: list[str], large: str) -> Iterator[Job]:
    """Later jobs use the models that earlier ones leave in the working folder."""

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
    yield Job("train, 30 steps", "train", [images], {"out": "own", "steps": 30})
    classifier = {"model": "own", "out": "own", "steps": 30, "kind": "convolutional"}
    yield Job("train-classifier, 30 steps", "train_classifier", [images], classifier)
    head = {"model": "cifar10", "out": "head", "steps": 40}
    yield Job("train-classifier, a head, 40 steps", "train_classifier", [images], head)
    yield from sampling("cifar10", [1, 4, 200], model="cifar10", classes="horse")
    yield from sampling("fast", [1, 4, 200], model="cifar10", classes="horse", quality="fast")
    yield from sampling("smc", [2], model="cifar10", classes="horse", sampler="smc")
    for count in (1, 8):
        edit = {"model": "cifar10", "classes": "dog"}
        yield Job(f"edit {count}", "edit", photos[:count], edit, as_command=count == 1)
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


@dataclass
class Version:
    source: Path
    folder: Path

    def start(self, *arguments: str, where: str = "python", **streams: Any) -> subprocess.Popen[str]:
        (self.folder / where).mkdir(parents=True, exist_ok=True)
        settings = {"PYTHONPATH": str(self.source), "DRIFTGUIDE_CACHE": str(self.folder / "cache")}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL} | streams
        command = [sys.executable, *arguments]
        return subprocess.Popen(
            command, cwd=self.folder / where, env=os.environ | settings, text=True, **streams
        )

    def __post_init__(self) -> None:
        self.worker = self.start("-c", _WORKER, stdin=subprocess.PIPE)

    def call(self, job: Job) -> float:
        arguments = [job.arguments] if job.function == "edit" else job.arguments
        print(json.dumps([job.function, arguments, job.options]), file=self.worker.stdin, flush=True)
        return float(self.worker.stdout.readline())

    def command(self, job: Job) -> float:
        began = time.perf_counter()
        process = self.start("-m", "driftguide", *job.command(job.title), where="commands")
        process.communicate()
        assert process.returncode == 0, job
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
    """The shape of google/ddpm-celebahq-256, with random weights."""
    torch.manual_seed(0)
    unet = UNet2DModel(
        sample_size=256,
        block_out_channels=(128, 128, 256, 256, 512, 512),
        down_block_types=(*["DownBlock2D"] * 4, "AttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "AttnUpBlock2D", *["UpBlock2D"] * 4),
        attention_head_dim=None,
    )
    DDPMPipeline(unet, DDPMScheduler()).save_pretrained(folder)


def compare(title: str, released: float, now: float) -> None:
    report(title, {"released": round(released, 2), "now": round(now, 2), "ratio": round(released / now, 1)})


def main(lossless: Path, released: str = "4f9054a", only: str = "", commands: bool = True) -> None:
    """LOSSLESS has a folder for each class of CIFAR-10. ONLY keeps the jobs whose title holds that text."""
    photos = list(map(str, sorted(lossless.resolve().glob("automobile/*.png"))))
    with TemporaryDirectory() as name:
        folder = Path(name)
        archive = subprocess.check_output(["git", "archive", released, "src"], cwd=_ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        write_large_model(folder / "large")
        versions = (
            Version(folder / "src", folder / "released"),
            Version(Path(dg.__file__).parents[1], folder / "now"),
        )
        for job in jobs(str(lossless.resolve()), photos, str(folder / "large")):
            if only in job.title:
                compare(f"Python: {job.title}", *(version.call(job) for version in versions))
            if only in job.title and job.as_command and commands:
                compare(f"command: {job.title}", *(version.command(job) for version in versions))
        for version in versions:
            version.worker.communicate()
        if only in "studio":
            before, now = (version.studio() for version in versions)
            for title in now:
                compare(f"studio: {title}", before[title], now[title])


if __name__ == "__main__":
    typer.run(main)
