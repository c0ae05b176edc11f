"""Ordinary slips and stops cost no model and no image."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock

import driftguide
from driftguide import InputError, StoppedError
from driftguide.checkpoints.stored import StoredClassifier
from driftguide.kinds import stores
from driftguide.training.denoiser.task import Denoising
from tests.helpers import TINY, assert_same, shared, write_bars


def contents(folder, pattern="*"):
    files = filter(Path.is_file, Path(folder).rglob(pattern))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def trainer(part, bars, trained):
    if part == "classifier":
        return lambda steps: driftguide.train_classifier(bars, trained, "run", steps=steps, batch_size=4)
    options = TINY if part == "denoiser" else {"family": "vae", "batch_size": 4}
    return lambda steps: driftguide.train(bars, "run", steps=steps, **options)


@pytest.mark.parametrize("part", ["denoiser", "classifier", "autoencoder"])
def test_a_missing_or_older_checkpoint_never_replaces_the_model(bars, trained, part):
    train = trainer(part, bars, trained)
    checkpoint = Path(f"run/{part}-training/checkpoint.safetensors")
    train(1)
    older = checkpoint.read_bytes()
    train(3)
    weights = Path(f"run/{part}.safetensors").read_bytes()
    description = Path(f"run/{part}.json")
    slips = (
        lambda: checkpoint.write_bytes(older),
        lambda: description.write_text("{,}"),
        description.unlink,
        checkpoint.unlink,
    )
    for slip in (*slips, lambda: shutil.rmtree(checkpoint.parent)):
        slip()
        with pytest.raises(InputError, match=r"would replace|would be lost|as JSON"):
            train(2)
        assert Path(f"run/{part}.safetensors").read_bytes() == weights


def test_a_model_that_was_copied_into_a_run_is_not_replaced(bars, trained):
    driftguide.train(bars, "run", steps=1, **TINY)
    for name in ("denoiser.json", "denoiser.safetensors"):
        shutil.copy(trained / name, "run")
    with pytest.raises(InputError, match="would replace"):
        driftguide.train(bars, "run", steps=2, **TINY)


def test_a_run_that_ran_out_of_memory_can_be_tried_with_other_settings(cli, bars, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Denoising, "losses", lambda *_: torch.empty(2**60, dtype=torch.uint8))
        assert "Lower --micro-batch" in cli("train", bars, "--out", "run", "--size", 16, code=2).err
    assert driftguide.train(bars, "run", steps=1, size=8, **TINY)["step"] == 1


def test_the_same_commands_go_on_after_the_denoiser_has_learned_more(bars):
    for steps in (1, 2):
        driftguide.train(bars, "run", steps=steps, **TINY)
        assert driftguide.train_classifier(bars, "run", "run", steps=2)["kind"] == "feature-head"
        assert driftguide.load("run").sample("down", 1, steps=2).classes == ["down"]
    assert len(list(Path("run/classifier-training/replaced").glob("*/classifier.safetensors"))) == 1


def test_train_goes_on_whatever_becomes_of_the_labels(bars):
    shutil.copytree(bars, "data")
    driftguide.train("data", "run", steps=1, **TINY)
    Path("data/labels.csv").write_text("file,label\ndown/0.png,sideways\ndown/1.png,across\n")
    assert driftguide.train("data", "run", steps=2, **TINY)["step"] == 2


def test_fine_tuning_keeps_the_bases_classes_and_clipping(bars):
    driftguide.train(bars, "base", steps=1, conditional=True, **TINY)
    description = json.loads(Path("base/denoiser.json").read_text())
    Path("base/denoiser.json").write_text(
        json.dumps(description | {"recommended": {"dpmpp-sde": {"clip": False}}})
    )
    others = write_bars(Path("others"), 2, classes=("down", "aslant"))
    cases = {others: ["across", "down", "aslant"], others / "down": ["across", "down"]}
    for number, (data, classes) in enumerate(cases.items()):
        driftguide.train(data, f"run{number}", start_from="base", steps=1, batch_size=2)
        assert driftguide.train(data, f"run{number}", steps=2)["classes"] == classes
        assert not driftguide.load(f"run{number}").resolve_settings(sampler="ddim").clip
    assert driftguide.train(others, "plain", start_from="base", steps=1, conditional=False)["classes"] is None


def test_convert_waits_for_a_run_is_whole_or_absent_and_keeps_the_curves(trained, monkeypatch):
    Path("busy").mkdir()
    with FileLock("busy/.lock"), pytest.raises(InputError, match="Another process"):
        driftguide.convert(trained, "busy")
    with monkeypatch.context() as patch:
        patch.setattr(StoredClassifier, "write", lambda *_: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(StoppedError):
            driftguide.convert(trained, "out")
    assert not Path("out").exists()
    driftguide.convert(trained, "out")
    assert driftguide.draw_training(driftguide.load("out"), "curves").keys() == {
        "accuracy",
        "denoiser-loss",
        "classifier-loss",
    }


def test_tune_stores_no_scale_that_is_no_better_than_chance(cli, trained, bars, dino):
    arguments = ("--reference", bars, "--features", dino, "-n", 8, "--steps", 2, "--scale", 1e-6)
    result = cli("tune", trained, *arguments, "--save", "tuned", "--json")
    assert (result.json["saved"], Path("tuned").exists()) == (None, False)


@pytest.fixture
def stop_at(monkeypatch):
    """Send a signal in the middle of a batch, just as that image is written."""

    def arrange(index, number):
        real = stores.write_bytes
        earlier = iter(range(index))

        def write_bytes(path, content):
            real(path, content)
            if next(earlier, None) is None:
                monkeypatch.setattr(stores, "write_bytes", real)
                signal.raise_signal(number)

        monkeypatch.setattr(stores, "write_bytes", write_bytes)

    # A shell ignores Ctrl-C in a job that it starts in the background.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield arrange
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
def test_a_stopped_run_agrees_with_itself_and_the_same_command_finishes_it(cli, trained, stop_at, name):
    command = ("sample", trained, "--class", "all", "-n", 12, "--batch-size", 3, "--steps", 2)
    command += ("--npz", "--trajectory")
    stop_at(7, getattr(signal, name))
    cli(*command, code=128 + getattr(signal, name))
    counts = (
        json.loads(Path("samples/001/manifest.json").read_text())["count"],
        len(contents("samples/001/images")),
    )
    assert (*counts, len(np.load("samples/001/samples.npz")["arr_0"])) == (9, 9, 9)
    assert "never overwritten" in cli(*command, "--seed", 1, "--out", "samples/001", code=2).err

    first = Path("samples/001/images/across/0.png").stat().st_mtime_ns
    assert cli(*command, "--json").json["out"] == str(Path("samples/001"))
    assert Path("samples/001/images/across/0.png").stat().st_mtime_ns == first
    cli(*command, "--out", "unbroken")
    assert contents("samples/001", "*.[pg][ni][gf]") == contents("unbroken", "*.[pg][ni][gf]")
    for key, array in np.load("unbroken/samples.npz").items():
        assert np.array_equal(np.load("samples/001/samples.npz")[key], array)


def test_a_run_that_is_stopped_twice_never_has_less_than_before(trained, bars):
    def edit(batches, **options):
        def stop(step, steps, begun=[]):  # noqa: B006
            begun += [step] if step == 1 else []
            if len(begun) > batches:
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt):
            driftguide.edit(bars, trained, "out", "down", steps=2, batch_size=8, progress=stop, **options)
        manifest = json.loads(Path("out/manifest.json").read_text())
        return {
            manifest["count"],
            len(manifest["edits"]),
            len(contents("out/images")),
            len(np.load("out/samples.npz")["arr_0"]),
        }

    assert [edit(2, npz=True), edit(0), edit(1), edit(9)] == [{16}, {16}, {24}, {40}]


def test_a_killed_run_leaves_no_archive_and_is_finished(cli, trained):
    script = (
        "import os, sys, driftguide\n"
        "def die(step, steps):\n"
        "    if os.path.exists('out/images/5.png'): os._exit(9)\n"
        "driftguide.sample(sys.argv[1], 'out', n=9, batch_size=3, steps=2, npz=True, progress=die)\n"
    )
    assert subprocess.run([sys.executable, "-c", script, trained]).returncode == 9
    assert (json.loads(Path("out/manifest.json").read_text())["count"], Path("out/samples.npz").exists()) == (
        6,
        False,
    )
    cli("sample", trained, "--out", "out", "-n", 9, "--steps", 2, "--npz")
    assert len(np.load("out/samples.npz")["arr_0"]) == len(contents("out/images")) == 9


def test_a_stopped_edit_is_finished_only_from_the_same_pixels(trained, bars, stop_at):
    def edit(images):
        return driftguide.edit(images, trained, "out", "down", steps=2, batch_size=8)

    stop_at(31, signal.SIGTERM)
    with pytest.raises(StoppedError):
        edit(bars)
    sheet = Path("out/sheet.png").read_bytes()
    with pytest.raises(InputError, match="never overwritten"):
        edit(-driftguide.read_images(bars).images(range(40)))
    assert [record["index"] for record in edit(bars)["edits"]] == list(range(40))
    assert Path("out/sheet.png").read_bytes() == sheet


@pytest.mark.parametrize("out", ["pets", "pets/down"])
def test_results_written_among_the_data_hide_none_of_it(cli, trained, bars, out):
    shutil.copytree(bars, "pets")
    cli("sample", trained, "--class", "all", "-n", 2, "--steps", 2, "--npz", "--trajectory", "--out", out)
    assert driftguide.read_images("pets").fingerprint == driftguide.read_images(bars).fingerprint


def test_any_name_can_be_printed_into_a_windows_pipe():
    driftguide.convert("fashion", "σ", class_names=list("σβγδεζηθικ"))
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    shown = subprocess.run(
        [sys.executable, "-m", "driftguide", "inspect", "σ"], env=environment, capture_output=True
    )
    assert (shown.returncode, b"\\u03c3" in shown.stdout) == (0, True), shown.stderr


def test_a_model_that_needs_labels_edits_with_the_images_class_or_with_none():
    flags = "--image_size 16 --num_heads 1"
    model = driftguide.load(shared("fixtures/reports/checkpoints/conditional.pt"), flags=flags, device="cpu")
    image = torch.zeros(model.image.shape)
    same, other, unknown = (
        model.edit(image, "0", steps=3, source_class=own, reconstruction_error=True)
        for own in ("0", "1", None)
    )
    assert_same(same.manifest["edits"][0]["change"], same.manifest["reconstruction_error"])
    assert len({edits.images.sum().item() for edits in (same, other, unknown)}) == 3
