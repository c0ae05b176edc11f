"""The studio, as its command starts it, in a real headless Chromium."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import gradio
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import driftguide
from driftguide.studio.workspace import shown_errors

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MARKUP = "<b>cat</b>"
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")
expect.set_options(timeout=25_000)


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    """The address, and the folder in which it runs. The model is `fashion`, with markup for a class name."""
    folder, names = tmp_path_factory.mktemp("studio"), driftguide.load("fashion").classes
    driftguide.convert("fashion", folder / "model", class_names=[MARKUP, *names[1:]])
    shutil.copytree(
        Path(driftguide.__file__).parent / "builtin/fashion/denoiser-training",
        folder / "model/denoiser-training",
    )
    # `best` is long enough that no machine finishes it before the test can cancel it.
    spec = folder / "model/denoiser.json"
    spec.write_text(json.dumps(json.loads(spec.read_text()) | {"qualities": {"best": {"steps": 1000}}}))
    command = [sys.executable, "-m", "driftguide", "studio", folder / "model", "--no-browser", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder) as server:
        try:
            yield json.loads(server.stdout.readline())["url"], folder
        finally:
            server.terminate()
    assert server.returncode == 0


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        unresolved = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[*QUIET, unresolved])


@pytest.fixture
def open_tab(browser, studio):
    context, elsewhere = browser.new_context(viewport={"width": 1200, "height": 1100}), []
    context.on("request", lambda request: elsewhere.append(request.url))

    def open_tab():
        page = context.new_page()
        page.goto(studio[0])
        expect(page.get_by_role("button", name="Generate")).to_be_visible()
        return page

    yield open_tab
    context.close()
    assert [url for url in elsewhere if url.startswith("http") and not url.startswith(studio[0])] == []


def box(page, name):
    return page.locator(f"#{name}").locator("input, textarea")


def download(page, name, file):
    with page.expect_download() as started:
        page.locator(f"#{name} a[download='{file}']").click()
    return np.asarray(Image.open(started.value.path())).astype(int)


def repeated(cli, page, name, file):
    """That image, from the command that the page shows."""
    out = cli(*shlex.split(box(page, name).input_value())[1:], "--json").json["out"]
    return np.asarray(Image.open(next(Path(out).glob(f"images/**/{file}")))).astype(int)


def test_two_tabs_generate_what_their_commands_repeat(open_tab, cli):
    tabs = [open_tab(), open_tab()]
    tabs[1].get_by_label("Seed").first.fill("7")
    tabs[1].get_by_label("number input for Strength").first.fill("0.5")
    for tab in tabs:
        tab.get_by_label("fast").check()
        tab.get_by_role("button", name="Generate").click()
    images = []
    for tab in tabs:
        tab.bring_to_front()
        expect(box(tab, "status")).to_have_value("Done.")
        images.append(download(tab, "files", "1.png"))
        assert abs(images[-1] - repeated(cli, tab, "command", "1.png")).max() <= 1
    assert abs(images[0] - images[1]).mean() > 5
    assert "--scale 30 --cap 0.15" in box(tabs[1], "command").input_value()
    assert len({tabs[0].locator(f"#{name} img").get_attribute("src") for name in ("guided", "unguided")}) == 2
    assert f"--class '{MARKUP}'" in box(tabs[0], "command").input_value()
    expect(tabs[0].get_by_text(MARKUP, exact=True).first).to_be_visible()
    tabs[0].get_by_role("tab", name="Model").click()
    expect(tabs[0].locator("img[src*='denoiser-loss'], img[src*='accuracy']")).to_have_count(2)
    assert MARKUP in box(tabs[0], "facts").input_value()
    assert tabs[0].locator("b", has_text="cat").count() == 0


def start_a_long_run(page):
    page.get_by_label("best").check()
    page.get_by_role("button", name="Generate").click()
    expect(box(page, "status")).to_have_value(re.compile("Step"))


def finish_a_short_run(page):
    page.get_by_label("fast").check()
    page.get_by_role("button", name="Generate").click()
    expect(box(page, "status")).to_have_value("Done.")
    assert "--quality fast" in box(page, "command").input_value()


def test_cancelling_stops_that_tabs_run_and_the_next_one_works(open_tab):
    page, other = open_tab(), open_tab()
    start_a_long_run(other)
    page.bring_to_front()
    page.get_by_role("button", name="Cancel").click()  # With no run of its own, it does nothing.
    start_a_long_run(page)
    page.get_by_role("button", name="Cancel").click()
    expect(box(page, "status")).to_have_value("Cancelled.")

    other.bring_to_front()
    expect(box(other, "status")).not_to_have_value(box(other, "status").input_value())
    assert box(other, "status").input_value().startswith("Step")
    finish_a_short_run(other)  # It replaces the long one.

    page.bring_to_front()
    assert (box(page, "status").input_value(), box(page, "command").input_value()) == ("Cancelled.", "")
    finish_a_short_run(page)


def upload(page, path):
    if (clear := page.locator("#upload").get_by_label("Clear")).count():
        clear.click()
        expect(box(page, "edit-status")).to_have_value("Upload an image.")
    page.locator("#upload input[type=file]").set_input_files(path)


def test_editing_by_class_and_under_a_mask(open_tab, cli):
    original = driftguide.load("fashion").sample("bag", 1, quality="fast").to_pil()[0]
    original.save("original.png")
    page = open_tab()
    page.get_by_role("tab", name="Edit").click()
    upload(page, "original.png")
    expect(box(page, "edit-status")).to_have_value("Choose a class, paint a mask, or both.")
    page.get_by_label("Turn into").click()
    page.get_by_role("option", name=MARKUP).click()
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("#difference img")).to_be_visible()
    edited = download(page, "edit-files", "result.png")
    assert (
        abs(edited - repeated(cli, page, "edit-command", "0.png")).max() <= 1 < abs(edited - original).mean()
    )

    page.get_by_label("Turn into").click()
    page.get_by_role("option", name="(keep the class)").click()
    canvas = page.locator("#canvas canvas").first
    canvas.scroll_into_view_if_needed()
    area = canvas.bounding_box()
    middle = area["x"] + area["width"] / 2, area["y"] + area["height"] / 2
    page.mouse.move(*middle)
    page.mouse.down()
    page.mouse.move(middle[0] + 80, middle[1], steps=4)
    page.mouse.up()
    page.get_by_role("button", name="Apply").click()
    expect(box(page, "edit-status")).to_have_value("Done.")
    mask, painted = (download(page, "edit-files", name) for name in ("mask.png", "result.png"))
    assert mask[14, 16] > mask[2, 2]
    assert (painted == original)[mask == 0].all()
    assert (painted != original).any()


def test_markup_in_an_error_stays_text():
    with pytest.raises(gradio.Error, match="&lt;b&gt;cat"), shown_errors():
        raise driftguide.InputError(MARKUP)


def test_bad_uploads_give_a_message(open_tab):
    Path("broken.png").write_bytes(b"\x89PNG\r\n\x1a\n and no more")
    Path("heavy.png").write_bytes(bytes(21 * 2**20))
    Image.new("1", (10_000, 9_000)).save("vast.png")
    page = open_tab()
    page.get_by_role("tab", name="Edit").click()
    for name, cause in (("broken.png", "damaged"), ("vast.png", "past the limit")):
        upload(page, name)
        expect(box(page, "edit-status")).to_have_value(re.compile(cause))
    upload(page, "heavy.png")
    expect(page.get_by_text(re.compile("exceed the maximum", re.IGNORECASE)).first).to_be_visible()


def test_it_serves_only_its_own_results_and_only_under_its_own_name(studio):
    def status(path, **headers):
        with closing(HTTPConnection(urlsplit(studio[0]).netloc)) as connection:
            connection.request("GET", path, headers=headers)
            return connection.getresponse().status

    assert urlsplit(studio[0]).hostname == "127.0.0.1"
    assert (status("/"), status("/", Host="elsewhere.example")) == (200, 400)
    private = Path("private.txt").absolute()
    private.write_text("not a result")
    for path in (private, studio[1] / "model/denoiser.json", "model/denoiser.json"):
        assert status(f"/gradio_api/file={path}") == 403
