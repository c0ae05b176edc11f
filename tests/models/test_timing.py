"""`auto` on machines that the tests make up: the clock moves only by what each form is said to cost."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch import nn

import driftguide
from driftguide.acceleration import choice, exact_conv, timing, tuned_unet
from driftguide.support.devices import HOST
from driftguide.support.tensors import read_tensors
from driftguide.training.denoiser.task import Denoising
from driftguide.training.loop import precision as training_precision
from tests.helpers import TINY, assert_same


class Machine:
    def __init__(self, cache):
        self.cache, self.now, self.costs, self.calls = cache, 0.0, {}, Counter()

    def spend(self, form):
        self.calls[form] += 1
        cost = self.costs[form]
        self.now += cost(self.calls[form]) if callable(cost) else cost

    def become(self, costs):
        """Another machine, which has timed nothing."""
        self.costs = costs
        shutil.rmtree(self.cache / "timings", ignore_errors=True)

    def order(self, subject="job"):
        def trial(form):
            return [(lambda: self.spend(form), 1)]

        return timing.fastest_first(subject, list(self.costs), trial, HOST)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    machine = Machine(tmp_path / "cache")
    monkeypatch.delenv("DRIFTGUIDE_TIMING")
    monkeypatch.setenv("DRIFTGUIDE_CACHE", str(machine.cache))
    monkeypatch.setattr(timing, "clock", lambda _: machine.now)
    return machine


@pytest.fixture
def load(machine, trained, monkeypatch):
    """Loads the trained model. A stand-in's stages cost what `machine` says of (precision, rows)."""
    monkeypatch.setattr(choice, "LOSSY_WIDTH", 16)
    monkeypatch.setattr(choice, "candidates", lambda _: ["bfloat16"])
    running = tuned_unet.TunedUNet.running

    def costly(tuned, x):
        if (tuned.precision, len(x)) in machine.costs:
            machine.spend((tuned.precision, len(x)))
        return running(tuned, x)

    monkeypatch.setattr(tuned_unet.TunedUNet, "running", costly)
    return lambda: driftguide.load(trained, device="cpu")


def faster(precision, rows):
    return {(one, rows): 1 if one == precision else 2 for one in ("bfloat16", "float32")}


@pytest.mark.parametrize(
    ("costs", "order"),
    [
        ({"usual": 1.4, "other": 1, "slow": 3}, ["other", "usual", "slow"]),
        ({"usual": 1.01, "other": 1}, ["usual", "other"]),
        ({"usual": 1.1, "other": lambda call: 1 if call == 3 else 50}, ["other", "usual"]),
    ],
    ids=["by time", "a tie", "busy moments"],
)
def test_forms_are_sorted_by_their_shortest_times(machine, costs, order):
    machine.become(costs)
    assert machine.order() == order


def test_a_clearly_slower_form_is_dropped_early(machine):
    machine.become({"usual": 1, "close": 1.1, "slow": 3})
    machine.order()
    assert machine.calls["slow"] < machine.calls["close"]


def test_an_order_is_kept_for_its_subject_threads_and_kernels(machine, monkeypatch):
    def is_timed(*subject):
        machine.calls.clear()
        assert machine.order(*subject) == ["other", "usual"]
        return bool(machine.calls)

    machine.become({"usual": 2, "other": 1})
    assert [is_timed(), is_timed(), is_timed("another job")] == [True, False, True]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 7)
    assert is_timed()
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "another")
    assert is_timed()
    monkeypatch.setenv("DRIFTGUIDE_TIMING", "0")
    assert machine.order() == ["usual", "other"]


def test_auto_is_the_fastest_for_the_batch_and_its_name_repeats_the_run(machine, load):
    machine.become(faster("bfloat16", 1) | faster("float32", 4))
    model = load()
    state = torch.get_rng_state()
    for count, precision in ((1, "bfloat16"), (5, "float32")):
        samples = model.sample("down", count, steps=2)
        assert samples.manifest["precision"] == precision
        assert torch.equal(model.sample("down", count, steps=2, precision=precision).images, samples.images)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_fastest_form_must_still_pass_its_check(machine, load, monkeypatch):
    machine.become(faster("bfloat16", 1))
    monkeypatch.setattr(choice, "MAX_ERROR", 1e-6)
    assert load().sample(n=1, steps=1).manifest["precision"] == "float32"


@pytest.mark.parametrize("out", ["stopped", None])
def test_a_stopped_run_goes_on_in_the_precision_that_it_began_with(machine, load, out):
    asked = {"classes": "down", "n": 4, "steps": 2, "batch_size": 2}
    folder = Path(out or "samples")

    def stop(*_):
        if list(folder.rglob("*.png")):
            raise KeyboardInterrupt

    machine.become(faster("float32", 2))
    with pytest.raises(KeyboardInterrupt):
        load().sample_to(out, **asked, progress=stop)
    machine.become(faster("bfloat16", 2))
    assert load().sample(**asked).manifest["precision"] == "bfloat16"
    if out:
        with pytest.raises(driftguide.InputError, match="already holds results"):
            load().sample_to(out, **asked, precision="bfloat16")
    load().sample_to(out, **asked)
    (manifest,) = (json.loads(path.read_text()) for path in folder.rglob("manifest.json"))
    assert (manifest["precision"], manifest["count"]) == ("float32", 4)


@pytest.mark.parametrize("fastest", ["direct", "winograd"])
@torch.no_grad()
def test_a_convolution_takes_the_fastest_algorithm(machine, monkeypatch, fastest):
    def costly(name, make):
        def made(layer):
            form = make(layer)
            return lambda x: machine.spend(name) or form(x)

        return made

    algorithms = {name: costly(name, make) for name, make in exact_conv._ALGORITHMS.items()}
    monkeypatch.setattr(exact_conv, "_ALGORITHMS", algorithms)
    monkeypatch.setattr(exact_conv, "fastest_algorithm", exact_conv.fastest_algorithm.__wrapped__)
    machine.become(dict.fromkeys(algorithms, 2) | {fastest: 1})
    layer, x = nn.Conv2d(8, 8, 3, padding=1), torch.randn(2, 8, 16, 16)
    fast = exact_conv.ExactConv(layer)
    fast(x)
    machine.calls.clear()
    assert_same(fast(x), layer(x), atol=2e-5)
    assert machine.calls == {fastest: 1}


def test_training_takes_the_fastest_precision_and_resumes_in_it(machine, bars, monkeypatch):
    def weights(out, steps, **asked):
        driftguide.train(bars, out, steps=steps, **TINY | {"precision": "auto"} | asked)
        return read_tensors(Path(out, "denoiser.safetensors"))

    def costly(*arguments):
        machine.spend(("bfloat16" if torch.is_autocast_enabled("cpu") else "float32", 0))
        return losses(*arguments)

    losses = Denoising.losses
    monkeypatch.setattr(Denoising, "losses", costly)
    monkeypatch.setattr(training_precision, "candidates", lambda _: ["bfloat16"])
    machine.become(faster("float32", 0))
    weights("resumed", 2)
    machine.become(faster("bfloat16", 0))
    resumed, unbroken = weights("resumed", 4), weights("unbroken", 4, precision="float32")
    assert all(torch.equal(resumed[name], unbroken[name]) for name in unbroken)
    assert not all(torch.equal(value, unbroken[name]) for name, value in weights("new", 4).items())
