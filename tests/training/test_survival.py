import errno
import json
import multiprocessing
import os
import random
import shutil
import signal
import time
from functools import partial

import pytest
import safetensors.numpy
import torch
from filelock import FileLock

import driftguide
from driftguide import InputError
from driftguide.training.denoiser.presets import PRESETS
from driftguide.training.denoiser.task import Denoising
from tests.helpers import TINY, assert_same, checkpoint, flat, save_image


def logged_steps(out):
    return [
        json.loads(line)["step"] for line in (out / "denoiser-training/log.jsonl").read_text().splitlines()
    ]


def saved_step(out):
    path = out / "denoiser-training/checkpoint.safetensors"
    return int(safetensors.numpy.load(path.read_bytes())["progress.step"]) if path.exists() else 0


def at_step(monkeypatch, step, action):
    """Pass the losses of that step through `action`."""
    real, calls = Denoising.losses, []

    def losses(*arguments):
        calls.append(1)
        return action(real(*arguments)) if len(calls) == step else real(*arguments)

    monkeypatch.setattr(Denoising, "losses", losses)


@pytest.mark.parametrize("kind", ["denoiser", "dropout", "float16", "convolutional", "feature-head"])
def test_six_steps_equal_three_a_rename_and_three_more(bars, trained, tmp_path, monkeypatch, kind):
    part, train = "denoiser", partial(driftguide.train, bars, flip=True, **TINY)
    if kind == "dropout":
        tiny = PRESETS["tiny"]

        def with_dropout(image):
            usual = tiny.defaults(image)
            return usual.changed(network=usual.network.model_copy(update={"dropout": 0.3}))

        monkeypatch.setitem(PRESETS, "tiny", tiny._replace(defaults=with_dropout))
    elif kind == "float16":
        train = partial(train, precision="float16")
    elif kind != "denoiser":
        part, train = (
            "classifier",
            partial(driftguide.train_classifier, bars, trained, kind=kind, batch_size=8, device="cpu"),
        )
    train("whole", steps=6)
    train("first", steps=3)
    (tmp_path / "first").rename("renamed")
    train("renamed", steps=6)
    assert_same(checkpoint(tmp_path / "renamed", part), checkpoint(tmp_path / "whole", part))
    weights = f"{part}.safetensors"
    assert (tmp_path / "renamed" / weights).read_bytes() == (tmp_path / "whole" / weights).read_bytes()


def test_twenty_kills_at_random_moments_lose_nothing(bars, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["driftguide.commands.train", "torch._dynamo", "torch.utils.tensorboard"])
    rng, out, reached = random.Random(0), tmp_path / "killed", 0
    for kill in range(20):
        process = context.Process(
            target=driftguide.train, args=(bars, out), kwargs=TINY | {"steps": 10**6, "save_every": 1}
        )
        process.start()
        # Every other kill waits for a new checkpoint. The rest may strike during start-up.
        while kill % 2 and process.is_alive() and saved_step(out) == reached:
            time.sleep(0.05)
        time.sleep(rng.uniform(0, 0.15))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert saved_step(out) >= reached
        reached = saved_step(out)
    assert reached >= 10
    for folder in (out, tmp_path / "whole"):
        driftguide.train(bars, folder, steps=reached + 2, **TINY)
    assert_same(checkpoint(out), checkpoint(tmp_path / "whole"))
    assert logged_steps(out) == sorted(set(logged_steps(out)))
    assert not list(out.rglob("*.partial"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first_and_says_where(cli, bars, tmp_path, monkeypatch, number):
    handler = signal.getsignal(number)
    at_step(monkeypatch, 3, lambda losses: (signal.raise_signal(number), losses)[1])
    message = cli("train", bars, "--out", "run", "--preset", "tiny", code=128 + number).err
    assert "step 3 is safe in run" in message
    assert saved_step(tmp_path / "run") == driftguide.inspect("run")["denoiser"]["step"] == 3
    assert signal.getsignal(number) is handler


def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(cli, bars, tmp_path, monkeypatch):
    at_step(monkeypatch, 4, lambda losses: losses * torch.nan)
    message = cli("train", bars, "--out", "run", "--preset", "tiny", "--save-every", 2, code=1).err
    assert "finite at step 4" in message
    assert saved_step(tmp_path / "run") == 2
    assert driftguide.load("run").sample(n=1).images.isfinite().all()


def test_a_full_disk_keeps_the_last_checkpoint(bars, tmp_path, monkeypatch):
    driftguide.train(bars, "run", steps=2, **TINY)

    def no_space(descriptor):
        if os.fstat(descriptor).st_size > 10_000:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        with pytest.raises(InputError, match=r"No space left.*step 2 is safe"):
            driftguide.train(bars, "run", steps=4, **TINY)
    assert saved_step(tmp_path / "run") == 2
    assert not list(tmp_path.rglob("*.partial"))
    driftguide.train(bars, "run", steps=4, **TINY)
    assert logged_steps(tmp_path / "run") == [1, 2, 3, 4]


def test_checkpoints_also_come_by_time(bars, tmp_path, monkeypatch):
    seen = []
    at_step(monkeypatch, 3, lambda losses: (seen.append(saved_step(tmp_path / "run")), losses)[1])
    driftguide.train(bars, "run", steps=3, save_seconds=1e-6, **TINY)
    assert seen == [2]


def test_a_budget_in_minutes_ends_and_counts_earlier_calls(bars):
    first = driftguide.train(bars, "run", minutes=0.002, **TINY)
    assert driftguide.train(bars, "run", minutes=0.002, **TINY)["step"] == first["step"] > 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 1}, "`seed` was 0 and is now 1"),
        ({"batch_size": 2}, "`batch_size` was 4"),
        ({"objective": "hybrid"}, "`objective` was simple"),
        ({"schedule": "cosine"}, "schedule has changed"),
        ({"size": 16}, "was 8×8 gray and is now 16×16 gray"),
        ({"conditional": True}, "`conditional` was False"),
        ({"start_from": "run"}, "model to start from"),
    ],
    ids=str,
)
def test_changed_settings_are_refused(bars, tmp_path, change, cause):
    driftguide.train(bars, "run", steps=1, **TINY)
    with pytest.raises(InputError, match=cause):
        driftguide.train(bars, "run", steps=2, **TINY | change)
    assert saved_step(tmp_path / "run") == 1


def test_moved_data_resumes_with_no_flags_and_changed_data_is_refused(bars, tmp_path):
    driftguide.train(bars, "run", steps=1, size=4, flip=True, **TINY)
    shutil.copytree(bars, "moved")
    assert driftguide.train("moved", "run", steps=2)["images_seen"] == 8
    save_image(tmp_path / "moved/down/0.png", flat(3))
    with pytest.raises(InputError, match="images or their labels have changed"):
        driftguide.train("moved", "run", steps=3)


def test_runs_and_samples_inside_the_data_folder_are_not_data(bars):
    shutil.copytree(bars, ".", dirs_exist_ok=True)
    driftguide.train(".", "runs/bars", steps=1, **TINY)
    driftguide.load("runs/bars").sample_to(n=1, steps=1)
    assert driftguide.train(".", "runs/bars", steps=2, **TINY)["step"] == 2
    assert driftguide.inspect(".")["class_counts"] == {"across": 20, "down": 20}


def test_a_second_process_on_the_folder_is_refused(bars, tmp_path):
    (tmp_path / "run").mkdir()
    with FileLock(tmp_path / "run/.lock"), pytest.raises(InputError, match="Another process"):
        driftguide.train(bars, "run", steps=1, **TINY)


def test_a_damaged_checkpoint_is_named_and_not_replaced(bars, tmp_path):
    driftguide.train(bars, "run", steps=1, **TINY)
    path = tmp_path / "run/denoiser-training/checkpoint.safetensors"
    path.write_bytes(damaged := path.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"checkpoint\.safetensors is truncated"):
        driftguide.train(bars, "run", steps=2, **TINY)
    assert path.read_bytes() == damaged
