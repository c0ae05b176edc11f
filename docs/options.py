"""Writes `options.md` from the declarations in `driftguide/options.py` and from the bundled models."""

from collections import defaultdict
from pathlib import Path

import driftguide
from driftguide.cli.app import COMMANDS
from driftguide.sampling.registry import SAMPLERS
from driftguide.support.declarations import options_of

INTRODUCTION = """# Options and their defaults

`make docs` writes this page from the code. A flag's keyword in Python is its name with underscores, unless
another is shown. [Sampling](sampling.md#defaults) says in which order defaults apply."""
SHOWN = ("steps", "sketch_steps", "polish_steps", "grid", "span", "scale", "cap", "eta")


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def cell(value):
    if isinstance(value, tuple):
        return "{} to {}".format(*value)
    return f"{value:g}" if isinstance(value, float) else value


def defaults(name):
    model = driftguide.load(name, device="cpu")
    choices = [("quality", quality) for quality in ("balanced", "fast", "best")]
    choices += [("sampler", sampler) for sampler in list(SAMPLERS)[1:]]
    rows = []
    for option, value in choices:
        settings = model.resolve_settings(**{option: value})
        rows.append([f"`--{option} {value}`", *(cell(getattr(settings, key)) for key in SHOWN)])
    return f"## Defaults of `{name}`\n\n" + table(["With", *(f"`{key}`" for key in SHOWN)], rows)


def bounds(option):
    limits = {"from": option.min, "above": option.above, "to": option.max}
    return " ".join(f"{word} {limit:,}" for word, limit in limits.items() if limit is not None)


def option_sections():
    users = defaultdict(list)
    for commands in COMMANDS.values():
        for command, (function, _) in commands.items():
            for declared in options_of(function).values():
                users[declared].append(f"`{command}`")
    sections = defaultdict(list)
    for declared, commands in users.items():
        name = f"`{declared.flag}`"
        if declared.option.python_only:
            name = f"`{declared.name}=` in Python"
        elif declared.name != declared.flag.partition("/")[0].lstrip("-").replace("-", "_"):
            name += f", `{declared.name}=`"
        sections[", ".join(commands)].append([name, declared.description, bounds(declared.option)])
    return [
        f"## {title}\n\n" + table(["Option", "Meaning", "Bounds"], rows) for title, rows in sections.items()
    ]


def page():
    return "\n\n".join([INTRODUCTION, defaults("cifar10"), defaults("fashion"), *option_sections()]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
