"""Putting the page together, and serving it to this machine alone."""

import logging
import os
import secrets
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import gradio as gr
import uvicorn
from fastapi import FastAPI
from starlette.middleware.trustedhost import TrustedHostMiddleware

import driftguide
from driftguide.studio.access import TokenGuard, open_in_browser
from driftguide.studio.edit import edit_tab
from driftguide.studio.facts import model_tab
from driftguide.studio.generate import generate_tab
from driftguide.studio.notices import PRIVATE_PREFIX, in_page_words
from driftguide.studio.recordings import facts_tab, scenario_tab, table_tab
from driftguide.studio.runs import Runner
from driftguide.studio.uploads import MAX_UPLOAD_MEGABYTES
from driftguide.studio.view import asset, render
from driftguide.studio.workspace import Desk, Workspace

Tabs = Mapping[str, Callable[[], None]]
"""The function that fills each tab, by its title."""
_HOST = "127.0.0.1"
_PORTS = range(7860, 7960)
# The cookie takes over, so the token need not stay in sight.
_HIDE_TOKEN = """<script>{
    const address = new URL(location);
    address.searchParams.delete("token");
    history.replaceState(null, "", address);
}</script>"""


@contextmanager
def serving(
    model: driftguide.Model | driftguide.RecordingModel,
    port: int | None = None,
    *,
    browser: bool = False,
    device: str | None = None,
    notices: Sequence[str] = (),
) -> Iterator[str]:
    """Yield the page's address, with its token. Uploads are deleted when it closes.

    `device` is the one that the model was loaded with, if any, for the commands that the page shows.
    `notices` are those that loading it gave.
    """
    with ExitStack() as stack:
        runner = Runner()
        stack.callback(runner.close)  # Last, as it waits for a step, and the uploads must not.
        folder = Path(stack.enter_context(TemporaryDirectory(prefix=PRIVATE_PREFIX)))
        listener = stack.enter_context(_listen(port))
        token = secrets.token_hex(24)
        app = _app(*_desk_and_tabs(model, device, folder, runner), token, notices)
        stack.enter_context(_running(app, listener))
        address = f"http://{_HOST}:{listener.getsockname()[1]}/?token={token}"
        if browser:
            open_in_browser(address, folder)
        yield address


def _desk_and_tabs(
    model: driftguide.Model | driftguide.RecordingModel, device: str | None, folder: Path, runner: Runner
) -> tuple[Desk, Tabs]:
    if isinstance(model, driftguide.Model):
        workspace = Workspace(model, device, folder, runner)
        of_images = {"Generate": generate_tab, "Edit": edit_tab, "Model": model_tab}
        return workspace, {title: partial(fill, workspace) for title, fill in of_images.items()}
    desk = Desk(model.names, device, folder, runner)
    of_recordings = {"Generate": scenario_tab, "Table": table_tab, "Model": facts_tab}
    return desk, {title: partial(fill, desk, model) for title, fill in of_recordings.items()}


def _listen(port: int | None) -> socket.socket:
    for number in [port] if port else _PORTS:
        with suppress(OSError):
            return socket.create_server((_HOST, number))
    raise driftguide.InputError("The studio's port is in use or not allowed. Choose another --port.")


@contextmanager
def _running(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    """Gradio's own `launch` requests the page, which would need a way around the token."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=0))
    thread = Thread(target=server.run, args=[[listener]])
    thread.start()
    try:
        yield
    finally:
        # An open page never hangs up, so closing cuts it off, which uvicorn would log as an error.
        logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
        server.should_exit = True
        thread.join()


def _app(desk: Desk, tabs: Tabs, token: str, notices: Sequence[str]) -> FastAPI:
    # Gradio serves all of its cache, which by default it shares with every other Gradio program.
    os.environ["GRADIO_TEMP_DIR"] = str(desk.uploads)
    # It would keep results in the browser's storage, after the studio has closed.
    os.environ["GRADIO_RUN_HISTORY"] = "False"
    app = FastAPI(openapi_url=None)
    app.add_middleware(TokenGuard, token=token)
    # A site that points its own name at this machine must not be able to read the page.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[_HOST, "localhost"])
    return gr.mount_gradio_app(
        app,
        _page(tabs, notices),
        "",
        max_file_size=f"{MAX_UPLOAD_MEGABYTES}mb",
        ssr_mode=False,
        mcp_server=False,
        enable_monitoring=False,
        footer_links=[],
        # The default theme fetches its fonts from another site.
        theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        css=asset("style.css"),
        head=_HIDE_TOKEN,
    )


def _page(tabs: Tabs, notices: Sequence[str]) -> gr.Blocks:
    with gr.Blocks(title="driftguide studio", analytics_enabled=False, fill_width=True) as page:
        gr.Markdown("# driftguide studio")
        worded = [in_page_words({}, notice) for notice in notices]
        gr.HTML(render("notices.html", notices=worded), js_on_load=None, visible=bool(notices))
        for title, fill in tabs.items():
            with gr.Tab(title):
                fill()
    return page.queue(default_concurrency_limit=None)
