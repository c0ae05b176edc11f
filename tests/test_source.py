"""Rules for the shape of the source."""

import re
from pathlib import Path

import pytest
from radon.complexity import cc_visit
from radon.visitors import Function

import driftguide

SOURCE = Path(driftguide.__file__).parent
MAX_COMPLEXITY = 15


def texts(*packages):
    paths = (path for package in packages for path in (SOURCE / package).rglob("*.py"))
    return {path.relative_to(SOURCE): path.read_text(encoding="utf-8") for path in paths}


def functions(blocks):
    for block in blocks:
        if isinstance(block, Function):
            yield block
            yield from functions(block.closures)


def test_no_function_is_too_complex():
    too_complex = [
        f"{path}: {function.name} ({function.complexity})"
        for path, text in texts(".").items()
        for function in functions(cc_visit(text))
        if function.complexity > MAX_COMPLEXITY
    ]
    assert not too_complex


@pytest.mark.parametrize("package", ["generation", "aims", "training", "tuning"])
def test_only_kinds_of_data_know_what_a_series_is(package):
    assert not [
        path for path, text in texts(package).items() if re.search(r"is_series|(?<!data)\.units\b", text)
    ]
