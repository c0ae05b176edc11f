import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import driftguide
from driftguide.aims import baseline
from tests.helpers import flat, save_image, write_bars


def test_help_has_sections_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "driftguide", "sample", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Generate images" in result.stdout
    assert "typer" in result.stderr
    assert "torch" not in result.stderr
    assert "rich" not in result.stderr
    everyday = re.findall(
        r"^  (-[\w-]+)", result.stdout.partition("\nOptions:\n")[2].partition("\n\n")[0], re.M
    )
    assert {"--class", "--target", "--like", "--prompt", "--guidance", "--quality", "-n"} < set(everyday)
    assert len(set(everyday) - {"--help"}) <= 12
    assert "--scale" in result.stdout.partition("\nFor experts")[2]


def test_every_public_name_imports():
    assert all(getattr(driftguide, name) for name in driftguide.__all__)


@pytest.mark.parametrize(
    ("shape", "colour"), [((28, 28), False), ((30, 30), True), ((16, 24), False), ((7, 9), True)]
)
def test_three_commands_keep_the_datas_shape_and_colour(cli, tmp_path, monkeypatch, shape, colour):
    monkeypatch.setattr(baseline, "_SAMPLES", 4)
    data = write_bars(tmp_path / "data", 3, shape, colour, ("golden_retriever", "golden_eagle"))
    facts = cli("inspect", data, "--json").json
    assert (facts["count"], facts["channels"], facts["height"], facts["width"]) == (
        6,
        3 if colour else 1,
        *shape,
    )
    assert cli("train", data, "--out", "ddpm", "--steps", 1, "--batch-size", 2, "--json").json["step"] == 1
    result = cli("train-classifier", data, "--model", "ddpm", "--out", "guided", "--steps", 1, "--json").json
    assert result["accuracy_by_noise"][0]["chance"] == 0.5
    result = cli("sample", "guided", "--class", "golden_eagle", "-n", 2, "--steps", 2, "--json").json
    assert (result["count"], result["network_calls"]) == (2, 2)
    image = Image.open(tmp_path / "samples/001/images/golden_eagle/1.png")
    assert (image.mode, image.size) == ("RGB" if colour else "L", shape[::-1])


def test_sixteen_bit_data_gives_sixteen_bit_samples(cli, tmp_path):
    save_image(tmp_path / "scans/0.png", np.arange(64, dtype=np.uint16).reshape(8, 8) * 64)
    cli("train", "scans", "--out", "run", "--steps", 1, "--preset", "tiny")
    cli("sample", "run", "-n", 1, "--out", "out")
    assert 255 < np.asarray(Image.open("out/images/0.png")).max() <= 4095


def test_runs_never_overwrite_each_other(cli, trained, tmp_path):
    for _ in range(2):
        assert "grid.png" in cli("sample", trained, "-n", 1, "--steps", 1).out
    before = (tmp_path / "samples/002/images/0.png").read_bytes()
    assert "never overwritten" in cli("sample", trained, "--seed", 1, "--out", "samples/002", code=2).err
    assert (tmp_path / "samples/002/images/0.png").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--class zebra", "Unknown class 'zebra'. Choose 'all' or from: across, down"),
        ("--steps 0", "--steps cannot be 0"),
        ("--steps 1001", "from 1 to 1000"),
        ("-n 0", "at least 1"),
        ("--batch-size 0", "at least 1"),
        (f"-n {10**20}", "-n cannot be"),
        ("--class down --scale 1e300", "at most"),
        ("--seed -1", "--seed cannot be -1"),
        ("--sampler euler", "dpmpp-sde, dpmpp, ddim, ddpm"),
        ("--class down --scale nan", "--scale cannot be nan"),
        ("--class down --interval 2000 3000", "No step falls in the interval"),
        ("--sampler ddpm --eta 0.5", "--eta belongs to the sampler dpmpp-sde or ddim"),
        ("--form mean-shift", "--form belongs to the sampler ddpm"),
        ("--sampler ddpm --variance learned", "no learned variance"),
        ("--cfg-scale 3", "--conditional"),
        ("--device tpu", "not available"),
        ("--classifier fashion", "takes 28×28 gray images"),
        ("--classifier nowhere", "nowhere does not exist"),
        ("--out file", "file is a file, where a folder is needed"),
        ("--out file/below", "Cannot write file/below: file is a file"),
    ],
)
def test_bad_sampling_input_gets_one_message_and_writes_no_image(cli, trained, tmp_path, arguments, cause):
    (tmp_path / "file").touch()
    result = cli("sample", trained, *arguments.split(), "--json", code=2)
    assert cause in result.err
    assert (result.err.count("\n"), result.out) == (1, "")
    assert not list(tmp_path.rglob("*.png"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--steps 1 --minutes 1", "either --steps or --minutes"),
        ("--steps 0", "--steps cannot be 0"),
        ("--learning-rate 1e300", "--learning-rate cannot be"),
        ("--minutes inf", "--minutes cannot be"),
        ("--size big", "--size must be"),
        ("--size 5000", "limit of 1024"),
        ("--preset huge", "tiny, cpu, gpu, diffusers, ddpm-cifar10"),
        ("--objective fancy", "simple, hybrid, bound"),
        ("--timesteps 10", "more than 20 timesteps"),
        ("--from fashion --prediction x0", "--from brings its own"),
    ],
)
def test_bad_training_input_gets_a_message_and_makes_no_folder(cli, bars, tmp_path, arguments, cause):
    assert cause in cli("train", bars, "--out", "run", *arguments.split(), code=2).err.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_a_class_needs_a_classifier(cli, bars):
    cli("train", bars, "--out", "run", "--steps", 1, "--preset", "tiny")
    assert "train-classifier" in cli("sample", "run", "--class", "down", code=2).err


def test_inspect_shows_a_models_accuracy_beside_chance(cli, trained):
    shown = cli("inspect", trained).out
    assert all(text in shown for text in ("across, down", "timestep", "chance", "50.0%"))


def test_names_reach_the_terminal_as_text(cli, tmp_path):
    for name in ("[bold]x[", "\x1b[2Jwipe"):
        save_image(tmp_path / "data" / name / "0.png", flat(0))
    shown = cli("inspect", "data").out
    assert "[bold]x[" in shown
    assert "\x1b" not in shown
