"""The page, in a real headless Chromium."""

import base64
import io
import json
import re
import shlex
import shutil
import signal
import sys
import time
import webbrowser
from concurrent.futures import CancelledError
from itertools import count
from pathlib import Path
from queue import Queue
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

import driftguide
from driftguide.aims import baseline
from driftguide.generation.jobs.real_images import MAX_RESULT_PIXELS
from driftguide.plots.maps import difference_map
from driftguide.studio.app import serving

MARKUP = "<b>${1+1}{{cat}}</b>"
pytestmark = pytest.mark.filterwarnings("ignore:::gradio.queueing")
READY = "Choose a class, paint a mask, or both, then press Apply."


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    """`fashion`, named by a relative path, with markup for a class. A shut `gate` holds runs at step 2."""
    folder = tmp_path_factory.mktemp("studio")
    driftguide.convert(
        "fashion", folder / "model", class_names=[MARKUP, *driftguide.load("fashion").classes[1:]]
    )
    log = Path(driftguide.__file__).parent / "builtin/fashion/denoiser-training"
    shutil.copytree(log, folder / "model/denoiser-training", dirs_exist_ok=True)
    spec = folder / "model/denoiser.json"
    spec.write_text(json.dumps(json.loads(spec.read_text()) | {"qualities": {"fast": {"steps": 4}}}))
    state = SimpleNamespace(gate=Event(), finished=[], error=None)

    def gated(run):
        def gated_run(*arguments, progress=None, **options):
            def held(step, steps):
                if step == 2:
                    state.gate.wait()
                if state.error:
                    raise state.error
                progress(step, steps)
                if step == steps:
                    state.finished.append(options["seed"])

            return run(*arguments, progress=progress and held, **options)

        return gated_run

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        model = driftguide.load("model", device="cpu")
        for index, image in enumerate(model.sample(["bag", "dress"], 2).to_pil()):
            image.save(folder / f"{index}.png")
        state.photos = [folder / "0.png", folder / "1.png"]
        state.model = model
        model.watch = gated(model.watch)
        model.edit = gated(model.edit)
        with serving(model, device="cpu") as state.address:
            yield state


@pytest.fixture
def open_page(browser, studio):
    def open_page(tab="Generate"):
        page = browser.new_page()
        page.goto(studio.address)
        page.get_by_label("fast").check()
        page.get_by_role("tab", name=tab).click()
        # A tab is built when it is first opened, and a file that is set before then is lost.
        if tab == "Edit":
            says(page, "Upload an image of up to 20 MB.")
            page.wait_for_timeout(300)
        return page

    studio.gate.set()
    studio.finished.clear()
    studio.error = None
    yield open_page
    studio.gate.set()
    for page in browser.pages:
        page.close()


def says(page, message):
    """It is the only message."""
    page.bring_to_front()
    expect(page.locator(".status:visible")).to_have_text(message)
    expect(page.locator(".toast-body, .error:visible")).to_have_count(0)


def shows_no_result(page, message):
    says(page, message)
    expect(page.locator(".panels img:visible, .buttons a:visible, samp:visible")).to_have_count(0)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, label, name):
    page.get_by_label(label, exact=True).click()
    page.get_by_role("option", name=name).click()
    page.get_by_role("heading", name="driftguide studio").click()


def fill(page, label, value):
    page.locator(f"input[aria-label='{label}']:visible").fill(str(value))


def upload(page, path):
    page.locator("#upload input[type=file]").set_input_files(path)
    expect(page.locator("#upload figcaption")).to_have_text(Path(path).name)


def drop(page, target, *paths):
    """Drop files as from a file manager."""
    files = [[Path(path).name, list(Path(path).read_bytes())] for path in paths]
    carrying = """files => {
        const transfer = new DataTransfer();
        for (const [name, bytes] of files) transfer.items.add(new File([new Uint8Array(bytes)], name));
        return transfer;
    }"""
    page.locator(target).first.dispatch_event("drop", {"dataTransfer": page.evaluate_handle(carrying, files)})


def slider(page, label):
    return page.locator(f"input[aria-label='number input for {label}']:visible")


def notices(page):
    return page.get_by_role("note")


def paint(page, row, first, last):
    surface = page.locator("#mask svg")
    expect(surface).to_be_visible()
    side = surface.bounding_box()["width"] / 28
    surface.hover(position={"x": (first + 0.5) * side, "y": (row + 0.5) * side})
    page.mouse.down()
    surface.hover(position={"x": (last + 0.5) * side, "y": (row + 0.5) * side})
    page.mouse.up()


def pixels(file):
    return np.asarray(Image.open(file))


def shown(page, title):
    address = page.get_by_role("region", name=title, exact=True).locator("img").first.get_attribute("src")
    return pixels(io.BytesIO(base64.b64decode(address.partition(",")[2])))


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("link", name=name, exact=True).click()
    started.value.save_as(started.value.suggested_filename)
    return pixels(name)


def repeat(cli, page):
    """Run the command that the page shows, in another folder than the studio's."""
    result = cli(*shlex.split(page.locator("samp:visible").text_content())[1:], "--json").json
    return result | {
        "images": {
            path.stem.replace("original", "0"): pixels(path)
            for path in Path(result["out"]).glob("images/**/*.png")
        }
    }


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    cut_off = "all => all.filter(e => e.scrollWidth > e.clientWidth || e.getBoundingClientRect().right > 360)"
    texts = page.locator(".status:visible, .buttons a:visible, samp:visible, .legend:visible")
    assert texts.count() > 3
    assert texts.evaluate_all(cut_off) == []
    page.set_viewport_size({"width": 1200, "height": 1100})


def test_generate_draws_just_the_chosen_classes_and_its_command_repeats_them(open_page, cli):
    page = open_page()
    fill(page, "number input for Images", 3)
    press(page, "Generate")
    says(page, "Done. Choose a class to see the same noise guided.")
    unguided = shown(page, "Unguided")

    choose(page, "Classes", "sneaker")
    shows_no_result(page, "Press Generate.")
    press(page, "Generate")
    says(page, "Done.")
    assert repeat(cli, page)["classes"] == ["sneaker"]
    assert (shown(page, "Unguided") == unguided).all()
    assert (shown(page, "Guided") == download(page, "sneaker-0.png")).all()
    assert (shown(page, "Guided") != unguided).any()

    choose(page, "Classes", MARKUP)
    fill(page, "number input for Guidance", 0.5)
    fill(page, "Seed", 7)
    press(page, "Generate")
    captions = page.get_by_role("region", name="Guided", exact=True).locator("figcaption")
    expect(captions).to_have_text(["sneaker", MARKUP, "sneaker"])
    says(page, "Done.")
    for tab in ("Edit", "Generate"):  # A look at another tab is no change.
        page.get_by_role("tab", name=tab).click()
    again = repeat(cli, page)
    assert (again["images"]["2"] == download(page, "sneaker-2.png")).all()
    assert (again["batch_size"], again["seed"], again["settings"]["scale"]) == (3, 7, 30)
    expect(page.locator("samp")).to_contain_text("--guidance 0.5 --device cpu")
    fits_a_phone(page)

    fill(page, "number input for Images", 0)
    shows_no_result(page, "Press Generate.")
    # Leaving the box changes it to 1, in the same frame as the click.
    page.get_by_role("button", name="Generate").evaluate("button => { button.focus(); button.click(); }")
    says(page, "Each class needs an image. Raise Images to 2 or more.")


def test_dropped_examples_steer_and_the_command_repeats_that(open_page, studio, cli, monkeypatch, tmp_path):
    own = ["a bag.jpg", "${1+1}.png", "0.png", "other/0.png", "4.png"]
    Path("other").mkdir()
    for name, picture in zip(own, driftguide.load("fashion").sample("bag", 5, steps=2).to_pil(), strict=True):
        picture.resize((40, 30)).save(name)
    np.save("array.npy", np.zeros((1, 28, 28), np.uint8))
    page = open_page()
    fill(page, "number input for Images", 1)
    page.locator("#examples input[type=file]").set_input_files(own[:2])
    drop(page, "#examples img", *own[2:], "array.npy")
    says(page, "array.npy is not a picture file. Upload a PNG or a JPEG.")
    press(page, "Remove array.npy")
    says(page, "Press Generate.")
    expect(page.locator("#examples img:visible")).to_have_count(5)
    names = page.locator("#examples figcaption").all_text_contents()
    assert [names[0], *names[2:]] == ["a bag.jpg", "0.png", "2-0.png", "4.png"]

    def held(*arguments, measure=baseline.mean_activations):
        studio.gate.wait()
        return measure(*arguments)

    monkeypatch.setenv("DRIFTGUIDE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(baseline, "_SAMPLES", 8)
    monkeypatch.setattr(baseline, "mean_activations", held)
    studio.gate.clear()
    press(page, "Generate")
    says(page, re.compile(r"Step \d+ of \d+"))
    expect(notices(page)).to_contain_text(["Sampling the model's usual images. This is done once."])
    expect(page.get_by_role("timer")).to_have_text(re.compile(r"\d+ s"))
    studio.gate.set()
    says(page, "Done.")
    expect(page.get_by_role("timer")).to_have_count(0)
    assert (shown(page, "Guided") != shown(page, "Unguided")).any()
    expect(page.locator(".needs a")).to_have_text(names)
    for name in (names[1], "2-0.png"):  # The others are the user's own files.
        download(page, name)
    assert (repeat(cli, page)["images"]["0"] == shown(page, "Guided")).all()
    fits_a_phone(page)


def test_runs_wait_their_turn_and_stop_when_cancelled_or_changed(open_page, studio):
    studio.gate.clear()
    pages = cancelled, changed, waiting = [open_page() for _ in range(3)]
    for seed, page in enumerate(pages):
        page.bring_to_front()
        fill(page, "Seed", seed)
        press(page, "Generate")
        says(page, "Waiting for another run to finish." if page is waiting else "Step 1 of 4")
    cancelled.bring_to_front()
    press(cancelled, "Cancel")
    shows_no_result(cancelled, "Cancelled.")
    says(changed, "Step 1 of 4")
    changed.get_by_label("best").check()
    shows_no_result(changed, "Press Generate.")

    studio.gate.set()
    says(waiting, re.compile("Done"))
    assert studio.finished == [2]
    shows_no_result(cancelled, "Cancelled.")
    press(cancelled, "Generate")
    says(cancelled, re.compile("Done"))


def test_closing_a_page_stops_its_run(open_page, studio, monkeypatch):
    stopped = Event()

    def endless(*_, progress, **__):
        try:
            for step in count(1):
                progress(step, 0)
                time.sleep(0.05)
        finally:
            stopped.set()

    monkeypatch.setattr(studio.model, "edit", endless)
    page = open_page("Edit")
    upload(page, studio.photos[0])
    paint(page, 4, 4, 20)
    press(page, "Apply")
    says(page, re.compile("Step"))
    page.close()
    assert stopped.wait(60)


def test_an_edit_replaces_the_one_that_is_running(open_page, studio, cli):
    page = open_page("Edit")
    upload(page, studio.photos[0])
    says(page, READY)
    choose(page, "Turn into", MARKUP)
    studio.gate.clear()
    press(page, "Apply")
    says(page, re.compile(r"Step 1 of \d+"))
    drop(page, "#mask svg", *studio.photos)
    expect(page.get_by_role("alert")).to_have_text("This box takes one image. Drop just one.")
    drop(page, "#upload img", studio.photos[1])
    says(page, READY)
    expect(page.locator("#upload figcaption")).to_have_text(["1.png"])
    fill(page, "Seed", 5)
    fill(page, "number input for Guidance", 1.5)
    press(page, "Apply")
    says(page, re.compile(r"Step 1 of \d+"))
    studio.gate.set()
    says(page, re.compile("Done"))
    assert studio.finished == [5]
    original = download(page, "original.png")
    assert (original == pixels(studio.photos[1])).all()
    assert (shown(page, "Original") == original).all()
    assert (shown(page, "Result") == download(page, "result.png")).all()
    again = repeat(cli, page)
    assert (shown(page, "Result") == again["images"]["0"]).all()
    assert (again["guidance"], again["strength"]) == (1.5, 0.75)
    assert (shown(page, "Result") != original).any()

    ends = np.asarray(difference_map(torch.tensor([[0.0, 0.5]])))[0]
    legend = page.locator(".legend").evaluate("e => getComputedStyle(e).backgroundImage")
    colours = np.array(re.findall(r"rgb\((\d+), (\d+), (\d+)\)", legend), dtype=int)
    assert abs(colours[[0, -1]] - ends).max() <= 1
    fits_a_phone(page)

    studio.gate.clear()
    press(page, "Apply")
    shows_no_result(page, re.compile("Step 1 of"))
    press(page, "Cancel")
    shows_no_result(page, "Cancelled.")


def test_just_what_is_painted_changes_and_the_mask_clears_alone(open_page, studio, cli):
    page = open_page("Edit")
    upload(page, studio.photos[0])
    paint(page, 4, 4, 20)
    expect(slider(page, "Strength")).to_have_value("1")
    press(page, "Clear the mask")
    expect(slider(page, "Strength")).to_have_value("0.75")
    expect(page.locator("#mask path")).to_have_attribute("d", "")
    expect(page.locator("#mask svg")).to_have_css("background-image", re.compile("data:image/png"))
    press(page, "Apply")
    says(page, "There is nothing to change yet. Choose a class, paint a mask, or both.")

    page.get_by_label("Brush").fill("1")
    paint(page, 14, 5, 22)
    paint(page, 20, 5, 22)
    page.get_by_label("Denoise").check()
    expect(page.locator("#mask svg")).to_be_hidden()
    page.get_by_label("Change").check()
    expect(page.locator("#mask path")).to_have_attribute("d", "M5 14h18v1H5zM5 20h18v1H5z")
    press(page, "Undo")
    page.get_by_label("Erase").check()
    paint(page, 14, 20, 24)
    press(page, "Apply")
    says(page, "Done.")
    line = np.zeros((28, 28), bool)
    line[14, 5:20] = True
    assert ((download(page, "mask.png") > 0) == line).all()
    changed = shown(page, "Result") != download(page, "original.png")
    assert changed[line].any()
    assert not changed[~line].any()
    again = repeat(cli, page)
    assert (shown(page, "Result") == again["images"]["0"]).all()
    assert again["strength"] == 1

    paint(page, 14, 5, 6)
    shows_no_result(page, READY)
    fill(page, "number input for Strength", 0.3)
    paint(page, 14, 7, 8)
    press(page, "Apply")
    says(page, "Done.")
    download(page, "mask.png")
    again = repeat(cli, page)
    assert (shown(page, "Result") == again["images"]["0"]).all()
    assert again["strength"] == 0.3

    fill(page, "number input for Strength", 1)
    page.get_by_label("Denoise").check()
    upload(page, studio.photos[1])
    page.get_by_label("Change").check()
    expect(page.locator("#mask svg")).to_be_visible()
    expect(page.locator("#mask path")).to_have_attribute("d", "")
    expect(slider(page, "Strength")).to_have_value("0.75")
    press(page, "Remove 1.png")
    shows_no_result(page, "Upload an image of up to 20 MB.")
    expect(page.locator("#mask svg")).to_be_hidden()


def test_a_large_upload_keeps_its_size_and_gets_its_probabilities_and_overlay(open_page, studio, cli):
    Image.open(studio.photos[0]).resize((90, 60)).save("wide.png")
    page = open_page("Edit")
    upload(page, "wide.png")
    choose(page, "Turn into", "coat")
    press(page, "Apply")
    says(page, re.compile(r"Done. The probability of coat went from \d+% to \d+%"))
    expect(notices(page).first).to_have_text(re.compile(r"The model sees each image .* no finer detail.$"))
    download(page, "original.png")
    out = Path(repeat(cli, page)["out"])
    assert shown(page, "Result").shape == (60, 90)
    assert (shown(page, "Overlay") == pixels(out / "maps/original.png")).all()

    fill(page, "number input for Guidance", 2)
    page.get_by_label("Denoise").check()
    press(page, "Apply")
    says(page, re.compile("Done. The noise"))
    expect(page.get_by_label("Turn into")).to_have_value("(keep the class)")
    expect(notices(page)).to_have_count(0)
    plain = studio.model.restore("wide.png", denoise=True, seed=0)
    assert (shown(page, "Result") == plain.to_pil()[0]).all()
    expect(page.locator("samp")).not_to_contain_text(re.compile("--class|--guidance"))

    page.get_by_label("Enlarge").check()
    fill(page, "number input for Factor", 2)
    says(page, "90×60 pixels become 180×120. Press Apply.")
    press(page, "Apply")
    says(page, re.compile("Done. Shrunk again.* 90×60 pixels become 180×120."))
    assert shown(page, "Result").shape == (120, 180)
    download(page, "original.png")
    assert (shown(page, "Result") == repeat(cli, page)["images"]["0"]).all()


def test_cancel_and_sigterm_end_a_large_denoising_before_its_one_step_does(browser, cli, monkeypatch):
    Image.effect_noise((1500, 1000), 20).save("large.png")
    driftguide.convert("fashion", "fashion")
    page = browser.new_page()
    endings = Queue()

    def restore(*arguments, run=driftguide.Model.restore, **options):
        try:
            return run(*arguments, **options)
        finally:
            endings.put(sys.exc_info()[0])

    def use_it(address):
        page.goto(address, wait_until="commit")
        expect(notices(page)).to_contain_text(["not the built-in model of the same name"])
        page.get_by_role("tab", name="Edit").click()
        upload(page, "large.png")
        page.get_by_label("Enlarge").check()
        fill(page, "number input for Factor", 5)
        too_large = f"1500×1000 pixels become 7500×5000, which is past the limit of {MAX_RESULT_PIXELS:,}."
        says(page, f"{too_large} Lower Factor to 4.")
        page.get_by_label("Denoise").check()
        press(page, "Apply")
        says(page, re.compile(r"Step \d+ of \d\d+"))
        press(page, "Cancel")
        shows_no_result(page, "Cancelled.")
        assert endings.get(timeout=60) is CancelledError
        press(page, "Apply")
        says(page, re.compile(r"Step \d+ of \d\d+"))
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(driftguide.Model, "restore", restore)
    monkeypatch.setattr(webbrowser, "open", use_it)
    # The studio sets this, and the one that the other tests share must get its own back.
    monkeypatch.setenv("GRADIO_TEMP_DIR", "")
    assert "Traceback" not in cli("studio", "fashion").err
    page.close()
    assert endings.get_nowait() is CancelledError


def test_each_mistake_gets_one_message(open_page, studio):
    Path("limit.pdf").write_bytes(b"%PDF-1.7")
    Path("broken.png").write_bytes(b"\x89PNG\r\n\x1a\n and no more")
    Path("heavy.png").write_bytes(bytes(21 * 2**20))
    Image.new("1", (20_000, 20_000)).save("vast.png")
    np.savez("two.npz", np.zeros((2, 28, 28, 1), np.uint8))
    page = open_page("Edit")
    press(page, "Apply")
    says(page, "Upload an image first.")
    for name, cause in {
        "limit.pdf": "cannot be read as an image. Upload a PNG or a JPEG.",
        "broken.png": "cannot be read as an image. Upload a PNG or a JPEG.",
        "vast.png": "has too many pixels. Upload a smaller copy.",
        "two.npz": "holds 2 images. Upload one.",
    }.items():
        upload(page, name)
        says(page, f"{name} {cause}")

    upload(page, studio.photos[0])
    says(page, READY)
    choose(page, "Turn into", "coat")
    for studio.error, message in (
        (driftguide.DivergedError(MARKUP), MARKUP),
        (driftguide.InputError("Too much. Lower `guidance`. Or drop `eta`."), "Too much. Lower Guidance."),
        (RuntimeError(), "That failed. The studio's terminal says why."),
    ):
        press(page, "Apply")
        says(page, message)

    studio.error = None
    fill(page, "number input for Guidance", 0)
    press(page, "Apply")
    expect(notices(page)).to_have_text(
        "1 of 1 results did not reach their class: original.png. "
        "A higher Guidance or Strength may get them there."
    )

    page.locator("#upload input[type=file]").set_input_files("heavy.png")
    expect(page.get_by_role("alert")).to_have_text("heavy.png is over 20 MB. Upload a smaller copy.")
    expect(page.locator(".toast-body, .error:visible")).to_have_count(0)


def test_the_model_tab_says_what_it_is_and_how_accurate(open_page):
    facts = open_page("Model").locator("#facts")
    expect(facts.locator(".summary")).to_have_text(
        "model is a diffusion model of 1.4 million parameters that draws gray images of 28×28 pixels. "
        "Its classifier steers it to 10 classes, and is right on 88% of 1,000 clean images that it never "
        "saw, where chance is 10%."
    )
    expect(facts).to_contain_text(MARKUP)
    expect(facts.get_by_role("img", name=re.compile("accuracy|denoiser's training"))).to_have_count(2)


def test_a_number_is_a_slider_and_signals_are_plotted(browser, cli):
    levels = np.linspace(10, 20, 30)
    np.savez(
        "data.npz", x=levels[:, None] + np.arange(8.0), level=levels, shift=np.resize(["day", "night"], 30)
    )
    driftguide.train("data.npz", "model", signals=True, steps=2, preview_every=0)
    driftguide.train_classifier("data.npz", "model", "model", label_column="shift", numeric="level", steps=2)
    with serving(driftguide.load("model")) as address:
        page = browser.new_page()
        page.goto(address)
        page.get_by_label("number input for level").fill("12.5")
        expect(page.get_by_label("Steer level")).to_be_checked()
        press(page, "Generate")
        says(page, "Done.")
        expect(page.locator(".panels img:visible")).to_have_count(16)
        command = shlex.split(page.locator("samp:visible").inner_text())
        page.get_by_role("tab", name="Model").click()
        expect(page.locator("#facts")).to_contain_text("signals of 8 steps")
        page.close()
    assert cli(*command[1:], "--json").json["target_turns"] == {"level": [12.5]}
