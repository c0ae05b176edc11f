import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer

from driftguide.cli.app import app

ROOT = Path(__file__).parents[2]
PAGES = {
    page: page.read_text(encoding="utf-8")
    for pattern in ("*.md", "docs/*.md", "src/**/*.md")
    for page in ROOT.glob(pattern)
}


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_the_python_page_runs():
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGES[ROOT / "docs/python.md"], re.DOTALL)), names)
    assert names["samples"].classes == ["fancy"]


def test_the_example_of_a_guide():
    names = example("own_guide")
    assert names["steered"].images.mean() < names["plain"].images.mean() - 0.1


def test_the_example_of_a_sampler():
    across = example("own_sampler")["last"].x[:, 0]
    assert (float(across.mean()), float(across.std())) == pytest.approx((1, 0.2), abs=0.03)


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
    commands = typer.main.get_command(app).commands
    shell = "".join(block for text in PAGES.values() for block in re.findall(r"```sh\n(.*?)```", text, re.S))
    lines = re.findall(r"^driftguide (\w.*)", shell, re.M)
    assert {line.split()[0] for line in lines} == set(commands)
    for name, *words in (shlex.split(line, comments=True) for line in lines):
        known = {flag for option in commands[name].params for flag in option.opts}
        assert {word for word in words if re.fullmatch(r"--?[a-z-]+", word)} <= known, (name, words)
