"""The command `studio`, which prints its result first and then serves until it is stopped."""

import os
import sys
import time
from typing import Annotated, Unpack

import driftguide
from driftguide import options
from driftguide.cli.commands import ModelName
from driftguide.cli.output import present, say
from driftguide.studio.notices import collecting
from driftguide.support import signals
from driftguide.support.declarations import Option
from driftguide.support.extras import import_extra


def studio(
    model: ModelName = "cifar10",
    port: Annotated[int | None, Option("Default: the first free from 7860.", min=1, max=65535)] = None,
    browser: Annotated[bool, Option("Open the page. Default: yes.", flag="--browser/--no-browser")] = True,
    as_json: bool = False,
    **asked: Unpack[options.Loading],
) -> None:
    """Generate and edit in a web page that only you can open."""
    # Gradio reads this as it is imported.
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    serving = import_extra("driftguide.studio.app", "studio").serving
    notices: list[str] = []
    with collecting(notices):
        loaded = driftguide.load(model, **asked)
        if isinstance(loaded, driftguide.Model):
            loaded.resolve_settings()  # Refuses a model that has nothing to steer, before a page is built.
    # Signals are only noted, so that a second one cannot interrupt the deletion of uploads.
    with (
        signals.noted() as received,
        serving(loaded, port, browser=browser, device=asked.get("device"), notices=notices) as url,
    ):
        present({"url": url}, as_json, lambda _: say(f"The studio is at {url}\nCtrl-C closes it."))
        sys.stdout.flush()
        while not received:
            time.sleep(0.1)
