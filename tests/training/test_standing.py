import json
from pathlib import Path

import numpy as np
import pytest

import driftguide
from driftguide.training.denoiser.presets import PRESETS
from driftguide.training.inputs.held_out import count_to_set_aside, hold_out_at_random
from driftguide.training.loop import budget, loop
from driftguide.training.loop.learner import Progress
from driftguide.training.loop.standing import standing
from tests.helpers import TINY, write_bars


@pytest.mark.parametrize(
    ("held_out", "seen", "images", "verdict"),
    [
        ([1.0], [1.0], 10**6, "too short"),
        ([1.0, 1.0, 1.0], [1.0, 1.0, 1.0], 2000, "too short"),
        ([1.0, 0.9, 0.8], [1.1, 1.0, 0.9], 10**6, "improving"),
        ([1.0, 0.8, 0.8], [1.0, 0.8, 0.79], 10**6, "levelled"),
        ([1.0, 0.8, 0.85], [1.0, 0.8, 0.75], 10**6, "memorising"),
        ([1.0, 0.9, 0.89], [1.0, 0.8, 0.5], 10**6, "memorising"),
    ],
)
def test_the_verdict_follows_the_two_curves(held_out, seen, images, verdict):
    rows = enumerate(zip(held_out, seen, strict=True))
    journal = [{"step": 100 * 2**at, "held_out_loss": own, "seen_loss": other} for at, (own, other) in rows]
    assert standing([{"step": 1, "loss": 2.0}, *journal], images)["verdict"] == verdict


def test_held_out_images_are_never_learned_from(tmp_path):
    data = driftguide.read_images(write_bars(tmp_path / "flat", 30))
    training, held_out = hold_out_at_random(data, count_to_set_aside(data))
    names = [{part.name(index) for index in range(len(part))} for part in (training, held_out)]
    assert (len(names[0]), len(names[1]), len(names[0] | names[1])) == (58, 2, 60)

    write_bars(tmp_path / "split/train", 30)
    write_bars(tmp_path / "split/test", 2)
    data = driftguide.read_images(tmp_path / "split")
    assert [len(part) for part in hold_out_at_random(data, count_to_set_aside(data))] == [60, 4]


def test_a_run_on_a_few_random_images_is_caught_memorising(cli):
    rng = np.random.default_rng(0)
    for split, count in (("train", 2), ("test", 16)):
        Path("data").mkdir(exist_ok=True)
        np.save(f"data/{split}.npy", rng.integers(256, size=(count, 8, 8), dtype=np.uint8))
    said = cli("train", "data", "--out", "run", "--preset", "tiny", "--batch-size", 64, "--steps", 160).out
    assert "begun to memorise" in said
    last = json.loads(Path("run/denoiser-training/log.jsonl").read_text().splitlines()[-1])
    assert last["held_out_loss"] > 1.5 * last["seen_loss"]


def test_a_short_run_is_called_short(bars):
    assert driftguide.train(bars, "run", steps=2, **TINY)["held_out"]["verdict"] == "too short"


def test_the_forecast_leaves_out_the_first_step_and_comes_once(caplog):
    caplog.set_level("INFO", "driftguide")
    forecast = budget.Forecast(budget.TrainingBudget(minutes=2), batch_size=10)
    for step in range(1, 20):
        forecast.add(Progress(step, 19.5 + step / 2))
    assert caplog.messages == [
        "At this pace the run will have seen about 2,000 examples, in 1.6 more minutes."
    ]


@pytest.mark.parametrize(
    ("colour", "side", "advice"), [(True, 32, "--from cifar10"), (False, 64, "--size 32")]
)
def test_a_better_route_is_named_where_there_is_one(cli, tmp_path, colour, side, advice):
    data = write_bars(tmp_path / "data", 2, (side, side), colour)
    said = cli("train", data, "--out", "run", "--steps", 1, "--batch-size", 2, "--device", "cpu").err
    assert [known for known in ("--from cifar10", "--size 32") if known in said] == [advice]


def test_the_default_budget_is_a_number_of_examples_whatever_the_batch_and_the_clock(bars, monkeypatch):
    monkeypatch.setitem(PRESETS, "tiny", PRESETS["tiny"]._replace(examples=96))
    for batch_size in (4, 8):
        options = TINY | {"batch_size": batch_size}
        assert driftguide.train(bars, f"out-{batch_size}", **options)["images_seen"] == 96


def test_a_default_run_that_learns_nothing_stops_early_and_stays_stopped(bars, monkeypatch):
    monkeypatch.setitem(PRESETS, "tiny", PRESETS["tiny"]._replace(examples=16 * 150))
    monkeypatch.setattr(loop, "_SEEN_FOR_EACH_MEASURED", 1)
    options = TINY | {"batch_size": 16, "learning_rate": 1e-9}
    stopped = driftguide.train(bars, "out", **options)
    assert 50 <= stopped["step"] < 70
    assert stopped["held_out"]["verdict"] == "stopped early"
    assert driftguide.train(bars, "out", **options)["step"] == stopped["step"]
    assert driftguide.train(bars, "out", steps=75, **options)["step"] == 75
