"""Two real processes under torchrun, on loopback."""

import json
import os
import socket
import subprocess
import sys

import driftguide
from tests.helpers import TINY, assert_same, checkpoint

UNEVEN = TINY | {"batch_size": 5, "micro_batch": 2}
SCRIPT = """
import os, sys
import driftguide
from driftguide.cli.app import main

bars, trained = sys.argv[1:]
options = {options}
if os.environ["RANK"] == "1":  # Another machine: it shares no output folder.
    os.chdir("elsewhere")
driftguide.train(bars, "whole", steps=4, **options)
driftguide.train(bars, "resumed", steps=2, **options)
driftguide.train(bars, "resumed", steps=4, **options)
driftguide.train(bars, "one-then-two", steps=4, **options)
driftguide.train(bars, "two-then-one", steps=2, **options)
driftguide.train_classifier(bars, trained, "head", steps=6, device="cpu")
try:
    driftguide.train(bars, "whole", steps=5, **options | dict(seed=1))
except driftguide.InputError:
    main(["sample", trained, *"--class all -n 5 --batch-size 2 --out out --device cpu --json".split()])
"""


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        port,
    ]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, *map(str, [*launcher, *arguments])]
    result = subprocess.run(command, env=loopback, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_two_processes_train_resume_and_sample_as_one_does(bars, trained, model, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT.format(options=UNEVEN))
    (tmp_path / "elsewhere").mkdir()
    driftguide.train(bars, "one-then-two", steps=2, **UNEVEN)
    assert json.loads(torchrun("job.py", bars, trained))["count"] == 5
    assert not list((tmp_path / "elsewhere").iterdir())
    assert_same(checkpoint(tmp_path / "resumed"), checkpoint(tmp_path / "whole"))

    driftguide.train(bars, "two-then-one", steps=4, **UNEVEN)
    driftguide.train(bars, "single", steps=4, **UNEVEN)
    for name in ("whole", "one-then-two", "two-then-one"):
        assert_same(checkpoint(tmp_path / name), checkpoint(tmp_path / "single"), atol=1e-4)
    assert checkpoint(tmp_path / "head", "classifier")["task.made"] == 32

    model.sample_to("alone", "all", 5)
    shared, alone = (driftguide.read_images(name).images(range(5)) for name in ("out", "alone"))
    assert_same(shared, alone, atol=0.01)
