"""The command `studio`."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated

import typer

import driftguide
from driftguide.cli import options as shared
from driftguide.cli.options import option
from driftguide.cli.output import present, say
from driftguide.support.errors import InputError
from driftguide.support.extras import import_extra


def studio(
    model: shared.ModelName = "cifar10",
    classifier: shared.Classifier = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: the first free from 7860.")
    ] = None,
    browser: Annotated[bool, option("--browser/--no-browser", help="Open the page. Default: yes.")] = True,
    device: shared.Device = None,
    as_json: shared.Json = False,
) -> None:
    """Generate and edit in a web page that only you can open."""
    # Gradio reads this as it is imported.
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    serving = import_extra("driftguide.studio.app", "studio").serving
    loaded = driftguide.load(model, classifier=classifier, device=device)
    if not isinstance(loaded, driftguide.Model):
        raise InputError(f"{model} is a VAE, which cannot be guided. The studio needs a DDPM.")
    with _closing_signals() as received, serving(loaded, port, browser=browser, device=device) as address:
        present({"url": address}, as_json, lambda _: say(f"The studio is at {address}\nCtrl-C closes it."))
        sys.stdout.flush()
        while not received:
            time.sleep(0.1)


@contextmanager
def _closing_signals() -> Iterator[list[int]]:
    """Those that arrive. They raise nothing, so that a second cannot interrupt the deletion of uploads."""
    received: list[int] = []
    with ExitStack() as stack:
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK"):
            number = getattr(signal, name, None)
            # One that is ignored, as under nohup, stays so.
            if number and signal.getsignal(number) is not signal.SIG_IGN:
                earlier = signal.signal(number, lambda number, _: received.append(number))
                stack.callback(signal.signal, number, earlier)
        yield received
