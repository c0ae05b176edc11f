"""Cases that the laws' tiny models do not reach, on the trained models of the release 0.2.0."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import driftguide
from driftguide import InputError
from driftguide.generation import writer
from driftguide.kinds.kind import Slot
from tests.helpers import assert_same, save_image
from tests.released.format2 import cases


@pytest.fixture(autouse=True)
def _data(tmp_path):
    cases.unpack(tmp_path)


def test_one_gap_does_not_keep_the_complete_series_from_their_class():
    model = cases.load("series")
    series = np.load("series.npz")["x"][[1, 3, 5]]
    with_a_gap = series.copy()
    with_a_gap[1, :, 4] = np.nan
    alone, beside = (model.edit(given, "up") for given in (series, with_a_gap))
    assert_same(beside.images[::2], alone.images[::2], atol=1e-3)
    assert [record["reached"] for record in beside.manifest["edits"][::2]] == [True, True]
    kept = ~np.isnan(with_a_gap[1])
    np.testing.assert_allclose(beside.images[1].numpy()[kept], series[1][kept], rtol=1e-5, atol=1e-7)
    assert [other["method"] for other in beside.manifest["other_jobs"]] == ["noise"]


@pytest.mark.parametrize("given", [["deep/dark.png", "deep/light.png"], "deep"])
def test_each_deep_file_keeps_its_own_range(given):
    bar = np.asarray(Image.open("pictures/0.png")).astype(np.uint16)
    save_image(Path("deep/dark.png"), bar * 4)
    save_image(Path("deep/light.png"), bar * 256)
    driftguide.edit(given, cases.load("pictures"), "out", "across", guidance=0)
    for name, factor in (("dark", 4), ("light", 256)):
        result = np.asarray(Image.open(f"out/images/{name}.png")).astype(int)
        assert np.abs(result - bar * factor).max() <= 1


@pytest.mark.parametrize("guidance", [0, 1])
@pytest.mark.parametrize(
    "aim", [{"targets": {"level": 0.1}}, {"classes": "clean", "avoid": "blotted"}, {"avoid": "blotted"}]
)
def test_a_crop_model_repairs_the_defect_and_nothing_else(aim, guidance):
    sound, blotted = (Path("plates", name) for name in ("0.png", "3.png"))
    edits = cases.load("crops").edit([sound, blotted], guidance=guidance, **aim)
    blot = torch.from_numpy(np.asarray(Image.open(blotted)) < 100)
    assert edits.maps[0].max() < 0.01
    assert edits.maps[1][blot].mean() > 10 * edits.maps[1][~blot].mean()


def test_guidance_tightens_a_number():
    model = cases.load("series")
    wanted = torch.tensor([985.0, 1000, 1015] * 8)

    def miss(guidance):
        samples = model.sample(n=24, targets={"level": wanted}, guidance=guidance)
        readings = model.classifier(torch.stack(samples.planes(samples.images)), model.schedule.level(0))[
            :, 2
        ]
        seen = model.attributes[1].range
        return float((readings * seen.deviation + seen.mean - wanted).square().mean().sqrt())

    misses = list(map(miss, (0, 0.1, 1, 10, 100)))
    assert misses == sorted(misses, reverse=True)
    assert misses[-1] < misses[2] / 2


def test_a_yes_or_no_label_beside_a_number_answers_to_classes():
    data = dict(np.load("series.npz"))
    np.savez("binary.npz", **data | {"y": (data["y"] == "up").astype(int)})
    driftguide.train_classifier("binary.npz", cases.HERE / "series", "out", steps=60, **cases.COLUMNS)
    samples = driftguide.load("out").sample([1, "no"], 8)
    assert samples.classes == ["yes", "no"] * 4
    rises = samples.images[:, 0, -1] > samples.images[:, 0, 0]
    assert rises.tolist() == [True, False] * 4


def test_a_real_kill_keeps_signals_and_a_rerun_takes_no_map_for_an_input():
    script = (
        "import os, sys, driftguide\n"
        "def die(*_, begun=[]):\n"
        "    begun.append(0)\n"
        "    if len(begun) > 12: os._exit(9)\n"
        "driftguide.edit(*sys.argv[1:], steps=2, method='noise', batch_size=1, progress=die)\n"
    )
    shutil.copytree("pictures", "mixed")
    np.save("series.npy", np.load("series.npz")["x"][:9])
    for given, model, out, count in (
        ("series.npy", "series", "signals", 9),
        ("mixed", "pictures", "mixed/out", 64),
    ):
        assert subprocess.run([sys.executable, "-c", script, given, cases.HERE / model, out]).returncode == 9
        assert json.loads(Path(out, "manifest.json").read_bytes())["count"] == 6
        finished = driftguide.edit(given, cases.HERE / model, out, steps=2, method="noise")
        assert finished["count"] == len(finished["edits"]) == len(driftguide.read_images(out)) == count


def test_the_bytes_written_grow_linearly(monkeypatch):
    sizes = []
    monkeypatch.setattr(writer, "write_json", lambda path, content: sizes.append(len(json.dumps(content))))

    def written(count):
        sizes.clear()
        files = [f"pictures/{index}.png" for index in range(count)]
        driftguide.restore(
            files, cases.load("pictures"), f"out-{count}", denoise=True, noise=0.1, batch_size=1
        )
        return sum(sizes)

    assert written(64) < 4.2 * written(16)


def test_one_step_over_many_tiles_shows_progress_and_can_be_cancelled():
    reports = []

    def cancel_at_a_third(done, total):
        reports.append((done, total))
        if done >= total / 3:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        cases.load("pictures").restore(torch.zeros(1, 160, 160), denoise=True, progress=cancel_at_a_third)
    assert reports == [(done, 12) for done in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    "options", [{"guidance": 2}, {"scale": 5}, {"cap": 0.1}, {"interval": (0, 500)}, {"directions": 1}]
)
def test_a_strength_with_nothing_to_steer_is_refused(options):
    with pytest.raises(InputError, match=f"`{next(iter(options))}` needs"):
        cases.load("pictures").sample(n=1, **options)


def test_guidance_multiplies_every_strength():
    model = cases.load("fine-tuned")
    usual, weaker = (model.sample("down", 1, steps=2, guidance=g).manifest["settings"] for g in (1, 0.5))
    halved = {name: usual[name] / 2 for name in ("scale", "cap", "directions", "cfg_scale")}
    assert weaker == usual | halved


def test_training_stores_three_whole_presets():
    driftguide.train("pictures", "out", preset="tiny", steps=1, preview_every=0)
    stored = json.loads(Path("out/denoiser.json").read_bytes())["qualities"]
    presets = driftguide.load("out").presets
    assert [stored[name]["steps"] for name in ("fast", "balanced", "best")] == [6, 12, 24]
    # A run this short has no snapshot to guide against.
    assert {name: preset | {"snapshot_guidance": 0} for name, preset in stored.items()} == presets


def test_a_crop_model_follows_aims_that_its_classifier_cannot_locate():
    model = cases.load("crops")
    darker = driftguide.CleanGuide(lambda x0: -x0.flatten(1).mean(1))
    assert model.edit("plates/0.png", "clean", guide=darker, steps=4).manifest["edits"][0]["change"] > 0.01
    reading = model.edit("plates/0.png", targets={"level": 1}).manifest["edits"][0]["targets"]["level"]
    assert reading["before"] < 0.1 < 0.5 < reading["after"]


def test_classes_with_one_name_keep_their_own_outputs():
    def brightness(images):
        return 9 * images.mean((1, 2, 3))[:, None] * torch.tensor([1.0, 0, -1])

    cranes = driftguide.CleanClassifier(brightness, ["crane", "dog", "crane"])
    samples = driftguide.load(cases.HERE / "pictures", classifier=cranes).sample("all", 12, steps=4)
    means = samples.images.mean((1, 2, 3))
    assert means[0::3].mean() > means[2::3].mean() + 0.2


def test_a_resumed_array_counts_only_the_rows_that_the_run_recorded():
    kind = cases.load("series").kind
    slots = [Slot(position, None, kind) for position in range(8)]
    store = kind.store(Path("out"), one_shape=True)
    store.add(slots, torch.zeros(8, *kind.format.shape))
    assert len(list(store.take_over(slots[:4]))) == len(np.load("out/samples.npy")) == 4


def test_the_set_up_of_examples_shows_progress_and_can_be_cancelled(monkeypatch, tmp_path):
    monkeypatch.setenv("DRIFTGUIDE_CACHE", str(tmp_path / "cache"))

    def cancel(*_):
        raise TimeoutError

    with pytest.raises(TimeoutError):
        cases.load("pictures").watch(like="pictures/0.png", progress=cancel)


def test_strong_guidance_raises_the_cap_only_gently():
    model = cases.load("pictures")
    usual, stronger = (model.resolve_settings(guidance=g) for g in (1, 16))
    assert (stronger.scale, stronger.cap) == (16 * usual.scale, 2 * usual.cap)
