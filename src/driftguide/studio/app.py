"""Putting the page together, and serving it to this machine alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

import driftguide
from driftguide.studio.edit import edit_tab
from driftguide.studio.facts import model_tab
from driftguide.studio.generate import generate_tab
from driftguide.studio.workspace import Workspace

HOST = "127.0.0.1"
MOST_UPLOAD_MEGABYTES = 20
_STYLE = """
.pixels .image-frame, .pixels img { width: 100%; max-height: 420px; }
.pixels img { object-fit: contain !important; image-rendering: pixelated; }
#command textarea, #edit-command textarea { font-family: monospace; }
"""


@contextmanager
def serving(model: driftguide.Model, port: int | None = None, *, browser: bool = False) -> Iterator[str]:
    """Yield the page's address. Results and uploads are deleted when it closes."""
    with TemporaryDirectory(prefix="driftguide-studio-") as folder:
        # Gradio serves all of its cache, which by default it shares with every other Gradio program.
        os.environ["GRADIO_TEMP_DIR"] = folder
        # At start, Gradio requests its own page, which must not go by way of a proxy.
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        os.environ["no_proxy"] = ",".join(filter(None, [direct, HOST]))
        page = _page(Workspace(model, Path(folder)))
        try:
            _, address, _ = page.launch(
                server_name=HOST,
                server_port=port,
                share=False,
                inbrowser=browser,
                quiet=True,
                prevent_thread_lock=True,
                allowed_paths=[folder],
                max_file_size=f"{MOST_UPLOAD_MEGABYTES}mb",
                ssr_mode=False,
                mcp_server=False,
                enable_monitoring=False,
                footer_links=[],
                # The default theme fetches its fonts from another site.
                theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
                css=_STYLE,
                # A site that points its own name at this machine must not be able to read the page.
                app_kwargs={
                    "middleware": [Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])]
                },
            )
        except OSError as error:
            raise driftguide.InputError("The studio's port is in use. Choose another --port.") from error
        try:
            yield address
        finally:
            page.close(verbose=False)


def _page(workspace: Workspace) -> gr.Blocks:
    with gr.Blocks(title="driftguide studio", analytics_enabled=False) as page:
        gr.Markdown("# driftguide studio")
        for title, fill in (("Generate", generate_tab), ("Edit", edit_tab), ("Model", model_tab)):
            with gr.Tab(title):
                fill(workspace)
    return page.queue(default_concurrency_limit=2)
