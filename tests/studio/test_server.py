"""Who may open the studio, and what it leaves behind."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import webbrowser
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect

import driftguide
from driftguide.studio.app import serving
from driftguide.studio.runs import Screen, Turn
from driftguide.studio.uploads import uploaded
from driftguide.studio.view import View

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and permissions")


@pytest.fixture(scope="module")
def studio():
    """Its address, and all that the browser's command line was given."""
    opened = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(webbrowser, "open", opened.append)
        with serving(driftguide.load("fashion"), browser=True) as address:
            yield urlsplit(address), opened[0]


def request(address, path, method="GET", **headers):
    with closing(HTTPConnection(address.netloc)) as connection:
        connection.request(method, path, headers=headers)
        return connection.getresponse()


def test_every_route_needs_the_token(studio):
    address, _ = studio
    for route in (
        "GET /",
        "GET /?token=",
        "GET /?token=%C3%A9",
        f"GET /?{address.query[:-1]}",
        "GET /config",
        "GET /theme.css",
        "GET /gradio_api/startup-events",
        "GET /gradio_api/queue/data?session_hash=a",
        "POST /gradio_api/queue/join",
        "POST /gradio_api/upload",
    ):
        method, path = route.split()
        assert request(address, path, method).status == 403, route

    admitted = request(address, f"/?{address.query}")
    cookie, *attributes = admitted.getheader("set-cookie").split("; ")
    assert admitted.status == 200
    assert {"HttpOnly", "SameSite=Lax"} <= set(attributes)
    assert str(address.port) in cookie.partition("=")[0]
    assert request(address, "/config", Cookie=cookie).status == 200
    assert request(address, "/config", Cookie=cookie[:-1]).status == 403
    assert request(address, "/config", Cookie=cookie, Origin="http://127.0.0.1:1").status == 403
    assert request(address, f"/?{address.query}", Host="elsewhere.example").status == 400
    assert address.hostname == "127.0.0.1"


def test_it_serves_no_file_but_uploads_and_those_only_with_the_token(studio, browser):
    address, opened = studio
    file = {"name": "photo.png", "mimeType": "image/png", "buffer": b"private"}
    route = f"http://{address.netloc}/gradio_api/upload?{address.query}"
    (stored,) = browser.request.post(route, multipart={"files": file}).json()
    assert request(address, f"/gradio_api/file={stored}?{address.query}").status == 200
    assert request(address, f"/gradio_api/file={stored}").status == 403
    workspace = SimpleNamespace(uploads=Path(stored).parents[1])
    Path("private.txt").write_text("not an upload")
    for path in ("private.txt", Path("private.txt").absolute(), urlsplit(opened).path):
        assert request(address, f"/gradio_api/file={path}?{address.query}").status == 403
        with pytest.raises(driftguide.InputError, match="not uploaded"):
            uploaded(workspace, json.dumps([str(path)]))
    assert uploaded(workspace, json.dumps([stored])) == [Path(stored)]


@posix_only
def test_the_browser_gets_the_token_from_a_private_file(studio, browser):
    address, opened = studio
    assert address.query.removeprefix("token=") not in opened
    assert Path(urlsplit(opened).path).parent.stat().st_mode & 0o077 == 0
    browser.clear_cookies()
    page = browser.new_page()
    page.goto(opened, wait_until="commit")
    expect(page.get_by_role("button", name="Generate")).to_be_visible()
    expect(page).to_have_url(f"http://{address.netloc}/")
    assert page.reload().status == 200
    page.close()


def test_a_port_in_use_is_refused(studio, cli):
    assert "--port" in cli("studio", "fashion", "--port", studio[0].port, code=2).err


def test_an_event_that_arrives_late_changes_nothing():
    screen = Screen()
    newer = Turn(View("newer"), running=True)
    older = Turn(View("older"), running=True)
    screen.show(2, newer)
    screen.show(1, older)
    assert screen.turn is newer
    assert (newer.running, older.running) == (True, False)


@posix_only
def test_closing_the_terminal_deletes_the_uploads_of_an_open_page(browser, tmp_path):
    Image.new("L", (28, 28)).save("photo.png")
    (temporary := tmp_path / "temporary").mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "driftguide", "studio", "fashion", "--no-browser", "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(temporary)},
        # The tests themselves may run under nohup.
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as server:
        try:
            page = browser.new_page()
            page.goto(json.loads(server.stdout.readline())["url"])
            page.get_by_role("tab", name="Edit").click()
            page.locator("#upload input[type=file]").set_input_files("photo.png")
            expect(page.locator("#mask svg")).to_be_visible()
            assert list(temporary.rglob("photo.png"))
            server.send_signal(signal.SIGHUP)
            assert b"Traceback" not in server.communicate(timeout=120)[1]
        finally:
            server.kill()
    page.close()
    assert server.returncode == 0
    assert list(temporary.glob("driftguide*")) + list(temporary.rglob("photo.png")) == []


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_other_signals_clean_up_too_and_nohup_is_respected(name, cli, monkeypatch, tmp_path):
    number = getattr(signal, name)
    remove = tempfile.TemporaryDirectory.cleanup

    def close_it(_):
        assert list(tmp_path.glob("driftguide*"))
        assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
        signal.raise_signal(number)

    def remove_after_a_second_signal(folder):
        signal.raise_signal(number)
        remove(folder)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(tempfile.TemporaryDirectory, "cleanup", remove_after_a_second_signal)
    monkeypatch.setattr(webbrowser, "open", close_it)
    hangup = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    closing_handler = signal.signal(number, lambda *_: pytest.fail("The studio did not handle it."))
    try:
        assert "?token=" in cli("studio", "fashion").out
    finally:
        signal.signal(signal.SIGHUP, hangup)
        signal.signal(number, closing_handler)
    assert list(tmp_path.glob("driftguide*")) == []
