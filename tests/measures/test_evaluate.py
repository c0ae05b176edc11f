import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import driftguide
from driftguide.evaluation import papers
from driftguide.evaluation.features import Dinov2, Inception
from driftguide.evaluation.scorer import MEASURES
from tests.helpers import bar_logits, flat, save_image, write_bars


@pytest.fixture(scope="module")
def samples(model):
    return model.sample("all", 12, cap=0.8, steps=20)


def test_memory_png_and_npz_agree(samples, bars, dino):
    folder = samples.save("out", npz=True)
    scores = [driftguide.evaluate(s, bars, features=dino) for s in (samples, folder, folder / "samples.npz")]
    for other in scores[1:]:
        assert [other[name] for name in MEASURES] == pytest.approx([scores[0][n] for n in MEASURES], abs=1e-4)
    archive = np.load(folder / "samples.npz")
    assert (archive["arr_0"].shape, archive["arr_0"].dtype) == ((12, 8, 8, 1), np.uint8)
    assert archive["arr_1"].tolist() == [0, 1] * 6


def test_the_command_reports_every_measure_with_its_context(cli, samples, bars, dino):
    result = cli("eval", samples.save("out"), "--reference", bars, "--features", dino, "--json").json
    assert result["class_rate"] > 0.8
    assert set(result["errors"]) == set(MEASURES)
    assert (result["count"], result["reference_count"], result["features"]) == (12, 40, dino)
    assert (result["floor"]["count"], result["floor"]["reference_count"]) == (12, 28)
    assert {name: own["count"] for name, own in result["per_class"].items()} == {"across": 6, "down": 6}
    assert result["comparable_with_papers"] is False
    assert json.loads(Path("reports/eval/001/eval.json").read_text())["kid"] == result["kid"]
    assert "Not comparable" in cli("eval", "out", "--reference", bars, "--features", dino).out


def test_the_floor_uses_further_real_images_when_there_are_any(samples, bars, dino):
    floor = driftguide.evaluate(samples, bars, features=dino, reference_count=20)["floor"]
    assert (floor["count"], floor["reference_count"]) == (12, 20)


def test_bad_samples_score_far_above_the_floor(bars, dino):
    np.save("noise.npy", np.random.default_rng(0).integers(256, size=(12, 8, 8), dtype=np.uint8))
    result = driftguide.evaluate("noise.npy", bars, features=dino)
    assert result["class_rate"] is None
    assert result["kid"] > result["floor"]["kid"] + 2 * result["floor"]["errors"]["kid"]


def test_classes_are_matched_by_name(bars, dino):
    shutil.copytree(bars / "down", "one/DOWN")
    shutil.copytree(bars / "down", "wrong/across")
    right, wrong = (driftguide.evaluate(name, bars, features=dino) for name in ("one", "wrong"))
    assert (right["class_rate"], wrong["class_rate"]) == (1, 0)
    assert right["reference_count"] == 20
    assert right["frechet"] == pytest.approx(0, abs=1e-4)


def test_a_copy_is_found_among_all_training_images(dino):
    training = np.random.default_rng(0).integers(256, size=(2500, 8, 8), dtype=np.uint8)
    np.save("training.npy", training)
    np.save("made.npy", np.stack([255 - training[0], training[2345], 255 - training[1]]))
    result = driftguide.evaluate("made.npy", "training.npy", features=dino, reference_count=10, out="out")
    first = json.loads(Path("out/nearest.json").read_text())[0]
    assert (first["sample"], first["nearest"][0], first["distances"][0]) == ("made[1]", "training[2345]", 0)
    assert result["nearest_distance"]["median"] > 0.2
    assert Image.open("out/nearest.png").height > 3 * 96


def test_reference_features_are_cached_by_content(samples, dino, monkeypatch):
    real, seen, embed = write_bars(Path("real"), each=7), [], Dinov2.embed
    monkeypatch.setattr(Dinov2, "embed", lambda self, x: seen.append(len(x)) or embed(self, x))

    def embedded():
        seen.clear()
        driftguide.evaluate(samples, real, features=dino)
        return sum(seen) - len(samples)

    assert [embedded(), embedded()] == [14, 0]
    save_image(real / "down/0.png", flat(7))
    assert embedded() == 14


def test_clear_messages(cli, samples, bars, dino, monkeypatch):
    def run(made, reference, *more, code=2):
        return cli("eval", made, "--reference", reference, "--features", dino, *more, code=code)

    samples.save("out")
    assert "One image" in run(save_image(Path("one.png"), flat(1)), bars).err
    assert "only one image" in run("out", "one.png").err
    assert not Path("reports").exists()
    other = write_bars(Path("other"), each=4, classes=("cat", "dog"))
    assert "lacks: across, down. That has: cat, dog" in run("out", other).err
    assert run("out", other, "--ignore-classes", "--json", code=0).json["class_rate"] is None
    unlabelled = run("out", bars / "down", "--json", code=0)
    assert "no labels" in unlabelled.err
    assert unlabelled.json["class_rate"] is None
    assert run("out", bars / "down", "--judge", bars, "--json", code=0).json["class_rate"] > 0.8
    assert "judge's data has no labels" in run("out", bars, "--judge", bars / "down").err
    assert "would be lost" in run("out", bars, "--out", "reports/eval/001").err
    assert "Unknown features" in run("out", bars, "--features", "vgg").err
    monkeypatch.setitem(sys.modules, "torch_fidelity", None)
    assert 'pip install "driftguide[inception]"' in run("out", bars, "--features", "inception").err


def test_tune_recommends_and_stores(cli, trained, bars, dino):
    arguments = ("--reference", bars, "--features", dino, "-n", 16, "--sampler", "ddim", "--steps", 8)
    result = cli("tune", trained, *arguments, "--scale", 0, "--scale", 70, "--save", "tuned", "--json").json
    unguided, guided = result["sweep"]
    assert guided["class_rate"] > unguided["class_rate"] + 0.2
    assert result["recommended_scale"] == 70
    assert {path.name for path in Path(result["out"]).iterdir()} == {"tune.json", "sheet.png", "curve.png"}
    settings = driftguide.load("tuned").sample("down", 1).manifest["settings"]
    assert (settings["sampler"], settings["steps"], settings["scale"]) == ("ddim", 8, 70)
    assert driftguide.load(trained).resolve_settings().scale != 70


def test_a_stored_default_outlives_more_training(trained, bars, dino):
    own = shutil.copytree(trained, "own")
    driftguide.tune(own, bars, features=dino, n=24, scales=[7], steps=8, save=own)
    driftguide.train_classifier(bars, own, own, steps=61, device="cpu")
    assert driftguide.load(own).resolve_settings().scale == 7


def test_tune_refuses_before_it_works(cli, trained, bars):
    assert "no labels" in cli("tune", trained, "--reference", bars / "down", code=2).err
    assert "lacks: t-shirt" in cli("tune", "fashion", "--reference", bars, code=2).err
    other = shutil.copytree(Path(driftguide.__file__).parent / "builtin/fashion", "other")
    assert "another model" in cli("tune", trained, "--reference", bars, "--save", other, code=2).err


def test_an_uneven_reference_is_brought_to_the_samples_proportions(bars, dino):
    real = driftguide.read_images(bars)
    made, uneven = real.subset([*range(4), *range(20, 24)]), real.subset([*range(20), *range(20, 24)])
    result = driftguide.evaluate(made, uneven, features=dino)
    assert [own["reference_count"] for own in result["per_class"].values()] == [4, 4]
    assert driftguide.evaluate(made, uneven, features=dino, ignore_classes=True)["reference_count"] == 24


def test_samples_are_scored_again_at_the_counts_of_a_smaller_floor(bars, dino):
    floor = driftguide.evaluate(bars, bars, features=dino, reference_count=30)["floor"]
    assert [(row["count"], row["reference_count"]) for row in (floor, floor["samples"])] == [(15, 15)] * 2


def test_copies_are_sought_in_the_training_split_whichever_is_scored(dino):
    train, test = np.random.default_rng(0).integers(256, size=(2, 9, 8, 8), dtype=np.uint8)
    np.savez("real.npz", x_train=train, x_test=test)
    np.save("made.npy", train[:3])
    result = driftguide.evaluate("made.npy", "real.npz", features=dino, split="test", out="out")
    assert result["nearest_distance"]["median"] == 0


def test_a_saved_run_keeps_class_names_that_no_folder_can_have(trained):
    driftguide.convert(trained, "named", class_names=["T-shirt/top", "100%"])
    driftguide.load("named").sample_to("out", "all", 2, steps=2)
    assert set(driftguide.read_images("out").classes) == {"T-shirt/top", "100%"}


def test_a_report_inside_the_data_is_no_class(cli, trained):
    data = write_bars(Path("data"), each=2)
    cli("likelihood", trained, data, "--terms", 1, "--out", data / "report")
    assert driftguide.read_images(data).classes == ["across", "down"]


def test_large_images_are_decoded_a_few_at_a_time(dino, monkeypatch):
    seen, extract = [], Dinov2._extract
    monkeypatch.setattr(Dinov2, "_extract", lambda self, x: seen.append(len(x)) or extract(self, x))
    images = driftguide.ImageSet.from_tensor(torch.zeros(7, 3, 8, 8), [None] * 7).at_size(1024, 1024)
    Dinov2(dino, torch.device("cpu"))(images)
    assert seen == [5, 2]


def test_inception_adds_its_score_and_can_be_comparable(bars, monkeypatch):
    class Extractor(torch.nn.Module):
        """Has the interface of torch-fidelity's, whose weights are a download."""

        def __init__(self, name, features):
            super().__init__()
            self.fc = torch.nn.Linear(2, 2)
            self.fc.weight.data, self.fc.bias.data = 100 * torch.eye(2), torch.tensor([1e6, 0])

        def forward(self, pixels):
            assert (pixels.dtype, pixels.shape[1]) == (torch.uint8, 3)
            return (bar_logits(pixels[:, :1] / 127.5 - 1),)

    monkeypatch.setitem(sys.modules, "torch_fidelity", SimpleNamespace(FeatureExtractorInceptionV3=Extractor))
    monkeypatch.setattr(Inception, "SPLITS", 1)
    result = driftguide.evaluate(bars, bars, features="inception")
    assert result["inception_score"] == pytest.approx(2, abs=1e-3)  # Two even classes, each told for sure.
    assert result["comparable_with_papers"] is False
    for name in ("SAMPLES", "MIN_REFERENCE"):
        monkeypatch.setattr(papers, name, 40)
    assert driftguide.evaluate(bars, bars, features="inception")["comparable_with_papers"] is True
