import re
import runpy
import shlex
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import typer

import driftguide
from driftguide.cli.app import make_app
from driftguide.sampling.registry import SAMPLERS
from tests.helpers import assert_same, bar_logits, needs_cifar10

ROOT = Path(__file__).parents[2]
FASHION = Path("/usr/share/datasets/fashion-mnist")
PAGES = {
    page: page.read_text(encoding="utf-8")
    for pattern in ("*.md", "docs/*.md", "src/**/*.md")
    for page in ROOT.glob(pattern)
}


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def run_page(name):
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGES[ROOT / "docs" / name], re.DOTALL)), names)
    return names


def test_the_python_page_runs():
    assert run_page("python.md")["samples"].classes == ["fancy"]


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's package dataset-fashion-mnist")
def test_the_page_on_counterfactuals_runs():
    records = run_page("counterfactuals.md")["edits"].manifest["edits"]
    assert all(record["before"] < 0.5 < record["after"] for record in records[:4])
    assert Path("signed-0.png").exists()


def test_the_page_on_rare_classes_runs():
    assert run_page("augmenting.md")["images"].shape == (8, 1, 28, 28)


def test_the_example_of_a_guide():
    names = example("own_guide")
    assert names["steered"].images.mean() < names["plain"].images.mean() - 0.1


def test_the_example_of_a_sampler(model):
    with patch.dict(SAMPLERS):
        names = example("own_sampler")
        one, four = (model.sample("all", 4, sampler="heun", steps=6, batch_size=size) for size in (1, 4))
        many = model.sample("all", 60, sampler="heun", steps=6)
    across = names["last"].x[:, 0]
    assert (float(across.mean()), float(across.std())) == pytest.approx((1, 0.2), abs=0.03)
    assert_same(one.images, four.images, atol=0.01)
    assert (bar_logits(many.images).argmax(1) == torch.arange(60) % 2).float().mean() > 0.7
    assert (four.manifest["network_calls"], four.manifest["sampler_options"]) == (11, {"correction": 0.5})


def test_the_example_of_an_aim():
    names = example("own_aim")
    in_threes = driftguide.load("fashion").sample("sneaker", n=4, aims=[names["aim"]], batch_size=3)
    for samples in (names["samples"], in_threes):
        assert samples.images.mean((1, 2, 3)).tolist() == pytest.approx(names["aim"].targets, abs=0.04)
    assert (in_threes.images - names["samples"].images).abs().mean() < 0.01
    assert in_threes.manifest["aims"] == [names["aim"].describe()]


def test_the_manuals_tables_are_those_of_the_declarations():
    needs_cifar10()
    assert PAGES[ROOT / "docs/options.md"] == runpy.run_path(str(ROOT / "docs/options.py"))["page"]()


def test_the_example_of_a_network():
    white_rows = (example("own_network")["samples"].images.mean(3) > 0).sum((1, 2))
    assert (white_rows == 1).float().mean() > 0.8


def test_every_link_has_its_file_and_its_heading_or_function():
    links = [
        (page, *link) for page, text in PAGES.items() for link in re.findall(r"\[([^]]*)\]\(([^):]+)\)", text)
    ]
    assert len(links) > 50
    for page, title, link in links:
        file, _, anchor = link.partition("#")
        target = (page.parent / file).resolve() if file else page
        assert target.exists(), link
        if anchor:
            assert anchor in [
                h.lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", PAGES[target], re.M)
            ], link
        if page.name == "theory.md" and target.suffix == ".py":
            assert re.search(rf"(def|class) {title.strip('`')}\b", target.read_text(encoding="utf-8")), title


def test_every_command_in_the_manual_has_its_options():
    commands = typer.main.get_command(make_app()).commands
    shell = "".join(block for text in PAGES.values() for block in re.findall(r"```sh\n(.*?)```", text, re.S))
    lines = re.findall(r"^driftguide (\w.*)", shell, re.M)
    assert {line.split()[0] for line in lines} == set(commands)
    for name, *words in (shlex.split(line, comments=True) for line in lines):
        known = {flag for option in commands[name].params for flag in option.opts}
        assert {word for word in words if re.fullmatch(r"--?[a-z-]+", word)} <= known, (name, words)
