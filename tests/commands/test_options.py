"""Options are declared once, and defaults are one list."""

import copy
import inspect
import json
import pickle
import pydoc
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
from hypothesis import given
from hypothesis import strategies as st

import driftguide
from driftguide import InputError
from driftguide.checkpoints import hub
from driftguide.cli.app import flags_by_keyword, make_app
from tests.helpers import assert_same, needs_cifar10, planned

SOURCE = Path(driftguide.__file__).parent
SINGLE_CHANGES = {
    "steps": st.integers(1, 100),
    "scale": st.floats(0, 100),
    "cap": st.floats(0, 1),
    "eta": st.floats(0, 1),
    "grid": st.sampled_from(["uniform", "quadratic", "log-snr"]),
    "span": st.tuples(st.integers(0, 50), st.integers(200, 900)),
    "sketch_steps": st.integers(0, 9),
    "polish_steps": st.integers(0, 3),
}


@pytest.fixture(scope="module")
def cifar10():
    needs_cifar10()
    return driftguide.load("cifar10", device="cpu")


def edited(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return driftguide.load(path.parent, device="cpu")


def test_help_shows_the_real_options(model):
    assert {"cap", "eta", "guide", "seed"} < inspect.signature(model.sample).parameters.keys()
    shown = pydoc.render_doc(model.sample, renderer=pydoc.plaintext)
    assert "cap: Limit each step's push" in shown
    assert "**" not in shown


def test_every_flag_is_a_keyword_of_its_call():
    for name, command in typer.main.get_command(make_app()).commands.items():
        call = {"eval": "evaluate", "studio": "load"}.get(name, name.replace("-", "_"))
        keywords = inspect.signature(getattr(driftguide, call)).parameters.keys()
        keywords |= inspect.signature(driftguide.evaluate_maps).parameters.keys() if name == "eval" else set()
        assert {flag.name for flag in command.params} - keywords <= {"as_json", "port", "browser"}


def test_mypy_checks_callers_and_results(tmp_path):
    Path("caller.py").write_text(
        "import driftguide\n"
        "model = driftguide.load('fashion', device='cpu')\n"
        "calls: int = model.sample('bag', cap=0.1).manifest['network_calls']\n"
        "model.sample(cpa=0.1)\n"
        "model.sample(steps='many')\n"
        "driftguide.train('data', 'out')['stpe']\n"
        "driftguide.evaluate('made', 'data')['kid']\n"
        "driftguide.evaluate('made', 'data')['kdi']\n"
    )
    cache = SOURCE.parents[1] / ".mypy_cache"
    command = [sys.executable, "-m", "mypy", "--config-file", SOURCE.parents[1] / "pyproject.toml"]
    found = subprocess.run([*command, "--cache-dir", cache, "caller.py"], capture_output=True, text=True)
    assert re.findall(r"caller.py:(\d+): error", found.stdout) == ["4", "5", "6", "8"], found.stdout


def test_an_error_names_the_option_in_the_callers_terms(cli, trained, model):
    assert "--cfg-scale needs" in cli("sample", trained, "--cfg-scale", 3, code=2).err
    with pytest.raises(InputError, match="`cfg_scale` needs"):
        model.sample(cfg_scale=3)


def test_no_library_message_names_one_of_our_flags():
    flags = re.compile(rf"(?<![\w-])({'|'.join(set(flags_by_keyword().values()))})(?![\w-])")
    speaks_flags = ("cli", "studio", "options.py", "openai_flags.py", "card.py")
    for path in SOURCE.rglob("*.py"):
        if set(path.parts).isdisjoint(speaks_flags):
            assert not flags.findall(re.sub(r"usage = .*", "", path.read_text(encoding="utf-8"))), path


@given(st.sampled_from(sorted(SINGLE_CHANGES)), st.sampled_from(["fast", "balanced", "best"]), st.data())
def test_an_option_changes_only_what_it_names(cifar10, name, quality, data):
    value = data.draw(SINGLE_CHANGES[name])
    usual = dict(cifar10.resolve_settings(quality=quality))
    assert dict(cifar10.resolve_settings(**{"quality": quality, name: value})) == usual | {name: value}


@pytest.mark.parametrize("asked", [{"span": (0, 999)}, {"respacing": "10"}, {"steps": 1000}], ids=str)
def test_default_shortcuts_give_way_where_there_is_no_room(cifar10, asked):
    run = planned(cifar10, "ship", 1, {"seed": 0, "precision": "float32", **asked})
    assert run.manifest()["settings"]["sketch_steps"] == 0
    assert run.job.plan.timesteps[0] == 999


def test_a_walk_that_starts_with_signal_left_starts_from_the_spectrum(model):
    plan = planned(model, None, 500, {"seed": 0, "span": (0, 100)}).job.plan
    level = model.schedule.level(100)
    start = next(plan.walk(range(500))).x
    # The bars are 0 but for a quarter of their pixels, which are 1.
    assert float(start.mean()) == pytest.approx(float(level.alpha) / 4, abs=0.03)


def test_copies_of_the_weights_have_the_same_defaults_and_can_be_edited(cifar10):
    usual = cifar10.resolve_settings()
    local = shutil.copytree(hub.download(hub.CIFAR10.repository)[0], "local")
    assert driftguide.load(local).resolve_settings() == usual
    driftguide.convert(cifar10, "converted")
    description = Path("converted/denoiser.json")
    measured = json.loads((SOURCE / "builtin/cifar10/measured.json").read_text())
    as_in_0_1_0 = {name: measured[name] for name in ("recommended", "qualities", "spectrum")}
    assert edited(description, **as_in_0_1_0).resolve_settings() == usual

    model = edited(description, recommended={"dpmpp-sde": {"steps": 20, "cap": 0.15}})
    assert dict(model.resolve_settings()) == dict(usual) | {"steps": 20, "cap": 0.15}
    assert model.resolve_settings(quality="fast").steps == 2
    origins = driftguide.inspect(model)["origins"]
    assert (origins["cap"], origins["scale"]) == ("the denoiser's file", "the quality balanced")


def test_inspect_shows_where_each_default_comes_from(cli, trained):
    assert re.search(r"steps +12 +the quality balanced", cli("inspect", trained).out)


def test_a_function_is_a_sampler_and_keeps_the_models_facts(trained):
    shutil.copytree(trained, "copy")
    model = edited(Path("copy/denoiser.json"), recommended={"ddim": {"clip": False, "steps": 3}})
    own = model.sample("down", 2, sampler=lambda *arguments: driftguide.ddim(*arguments))
    assert_same(own.images, model.sample("down", 2, sampler="ddim").images)
    assert (own.manifest["settings"]["clip"], own.manifest["network_calls"]) == (False, 3)
    with pytest.raises(InputError, match="must yield a `Step` for every level"):
        model.sample(n=1, sampler=lambda *_: iter(()))


def test_samples_pickle_without_their_model_and_a_model_copies(model, bars):
    for samples in (model.sample("down", 2, steps=2), model.edit(bars / "down/0.png", "across", steps=2)):
        stored = pickle.dumps(samples)
        assert len(stored) < 20_000
        again = pickle.loads(stored)
        assert (again.manifest, again.classes) == (samples.manifest, samples.classes)
        assert_same(again.images, samples.images)
    before = model.sample("down", 2, steps=2)
    twin = copy.deepcopy(model)
    assert_same(twin.sample("down", 2, steps=2).images, before.images)
    twin.network.out.weight.data[1:].mul_(-1)
    changed = twin.sample("down", 2, steps=2)
    assert (changed.images - before.images).abs().mean() > 0.05
    assert changed.manifest["denoiser_digest"] != before.manifest["denoiser_digest"]
    assert_same(model.sample("down", 2, steps=2).images, before.images)


def test_numpys_and_torchs_values_stand_for_pythons(trained):
    model = driftguide.load(Path(trained), device=torch.device("cpu"))
    assert (
        model.sample(np.array(model.classes), np.int64(2), steps=1, scale=np.float32(2)).classes
        == model.classes
    )


@pytest.mark.parametrize(
    "wrong", [{"progress": True}, {"blend": {"down": "x"}}, {"avoid": 1.5}, {"sampler": 3}], ids=str
)
def test_a_value_of_the_wrong_type_is_named(model, wrong):
    with pytest.raises(InputError, match=f"`{next(iter(wrong))}` cannot be"):
        model.sample(n=1, **wrong)


def test_slips_get_a_message(cli, trained, bars):
    assert "does not exist" in cli("sample", "~nobody-at-all/x", code=2).err
    assert "--classifier does not apply" in cli("inspect", bars, "--classifier", trained, code=2).err
    assert "--form cannot be" in cli("sample", trained, "--sampler", "smc", "--form", "score", code=2).err
    cli("sample", trained, "--class", "down", "-n", 1, "--steps", 1, "--interval", -5, 10**30)
