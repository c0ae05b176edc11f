"""The command `studio`."""

import os
import signal
import sys
import time
from contextlib import suppress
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
    """Generate and edit in a web page that only this machine can reach."""
    # Gradio reads this as it is imported.
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    serving = import_extra("driftguide.studio.app", "studio").serving
    loaded = driftguide.load(model, classifier=classifier, device=device)
    if not isinstance(loaded, driftguide.Model):
        raise InputError(f"{model} is a VAE, which cannot be guided. The studio needs a DDPM.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the results are deleted then too.
    with suppress(KeyboardInterrupt), serving(loaded, port, browser=browser) as address:
        present({"url": address}, as_json, lambda _: say(f"The studio is at {address}  Ctrl-C closes it."))
        sys.stdout.flush()
        while True:
            time.sleep(60)
