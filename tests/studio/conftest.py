import os
import shutil
from unittest import mock

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# These only end a test that has failed.
PATIENCE = 60_000
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module", autouse=True)
def _keep_gradios_settings_from_other_tests():
    with mock.patch.dict(os.environ, GRADIO_ANALYTICS_ENABLED="False"):
        yield


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        unresolved = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        # Without the last, Chromium emulates a GPU.
        arguments = [*QUIET, unresolved, "--disable-gpu"]
        chromium = playwright.chromium.launch(executable_path=CHROMIUM, args=arguments)
        context = chromium.new_context(viewport={"width": 1200, "height": 1100})
        context.set_default_timeout(PATIENCE)
        requested = []
        context.on("request", lambda request: requested.append(request.url))
        yield context
    assert [url for url in requested if url.startswith("http") and "//127.0.0.1:" not in url] == []
