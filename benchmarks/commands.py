"""Running driftguide as a user does, in a process of its own, so that its peak memory can be read."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from driftguide import ImageSet, read_images

# A child inherits its parent's peak, so a small process in between starts it and reads the figure.
_METER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
sys.exit(code)
"""


def run(*arguments: object) -> dict[str, Any]:
    """The command's JSON, with `peak_megabytes`."""
    command = [
        sys.executable,
        "-c",
        _METER,
        sys.executable,
        "-m",
        "driftguide",
        *map(str, arguments),
        "--json",
    ]
    result, peak = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return json.loads(result) | {"peak_megabytes": round(float(peak))}


def read_samples(folder: Path) -> ImageSet:
    """Guided samples in the order in which they were made, so that any hundred holds all classes alike."""
    data = read_images(folder)
    data = data.subset(sorted(range(len(data)), key=lambda index: int(Path(data.name(index)).stem)))
    return ImageSet.from_tensor(data.images(range(len(data))), data.class_names)


def report(title: str, figures: dict[str, Any]) -> None:
    print(json.dumps({"what": title} | figures), flush=True)
