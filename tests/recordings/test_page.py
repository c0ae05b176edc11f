"""The studio's page for a model of recordings, in a real headless Chromium."""

import base64
import shlex
from pathlib import Path

import pytest
from playwright.sync_api import expect

from driftguide.studio.app import serving
from tests.studio.conftest import _keep_gradios_settings_from_other_tests, browser  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:::gradio.queueing")


def repeated_by_its_command(view, name, cli):
    """A download, if the command that the page shows writes the very same file."""
    shown = base64.b64decode(
        view.locator(f"a[download='{name}']").first.get_attribute("href").partition(",")[2]
    )
    out = cli(*shlex.split(view.locator("samp").text_content())[1:], "--json").json["out"]
    assert Path(out, name).read_bytes() == shown
    return shown.decode()


def test_the_page_samples_and_takes_a_table(browser, station_model, readings, cli):  # noqa: F811
    readings[:100].drop(index=50).to_csv("holed.csv", index=False)
    with serving(station_model) as address, browser.new_page() as page:
        page.goto(address)
        page.get_by_label("Targets").first.fill("temp.max=21; open=1")
        page.get_by_role("button", name="Generate").click()
        expect(page.locator("#generate .status")).to_have_text("Done.")
        assert (
            repeated_by_its_command(page.locator("#generate"), "samples.csv", cli).count("\n") == 1 + 3 * 168
        )

        page.get_by_role("tab", name="Table").click()
        page.locator("#upload input").set_input_files("holed.csv")
        expect(page.locator("#apply .status")).to_have_text("Press Apply.")
        page.get_by_label("Fill the gaps").click()
        expect(page.get_by_label("Targets").last).to_be_hidden()
        page.get_by_role("button", name="Apply").click()
        expect(page.locator("#apply .status")).to_have_text("Filled 6 cells.")
        assert "2021-03-03 02:00:00" in repeated_by_its_command(page.locator("#apply"), "holed.csv", cli)
