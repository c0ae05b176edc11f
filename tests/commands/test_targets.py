"""Numbers, findings and several attributes in one classifier."""

import csv
import math

import numpy as np
import pytest
import torch

import driftguide as dg
from driftguide.data.labels.attributes import read_attributes
from driftguide.guidance.guides import number_score
from tests.helpers import TINY, flat, save_image

COLUMNS = {"label_column": ["lie", "marks"], "numeric": "ground"}


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    """A bar on a ground whose brightness is the number. Some cells are missing."""
    folder = tmp_path_factory.mktemp("graded")
    rng = np.random.default_rng(0)
    rows = [("file", "lie", "ground", "marks")]
    for index in range(80):
        ground = rng.uniform(20, 160)
        pixels = flat(round(ground))
        pixels.swapaxes(0, index % 2)[3:5] = 255
        save_image(folder / f"{index}.png", pixels)
        marks = ["spot|Crack", "spot", "crack", ""][index % 4]
        rows.append((f"{index}.png", ["across", "down"][index % 2], "" if index % 9 == 0 else ground, marks))
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder


@pytest.fixture(scope="module")
def steered(graded, tmp_path_factory):
    out = tmp_path_factory.mktemp("steered")
    dg.train(graded, out, steps=150, **TINY | {"batch_size": 16})
    dg.train_classifier(graded, out, out, steps=200, batch_size=32, device="cpu", **COLUMNS)
    return out


def grounds(images):
    return (images[:, 0, :2, :2].mean((1, 2)) + 1) * 127.5


def test_a_gaussian_with_a_linear_target_gives_the_exact_conditional():
    """x ~ N(0, I) and y = w·x + noise, so x given y is a Gaussian whose moments are known."""
    weights = torch.tensor([0.8, -0.5])
    noise, wanted, count = 0.3, 1.0, 4000

    class Ideal(torch.nn.Module):
        def forward(self, x, timesteps):
            return x * dg.Schedule.linear().level(timesteps).alpha.float()[:, None]

    def guide(x, level):
        variance = noise**2 + float(level.sigma) ** 2 * weights.square().sum()
        mean = float(level.alpha) * x @ weights
        return number_score(
            torch.stack([mean, variance.log().expand(len(x))], 1), torch.tensor(wanted), x, level, 1
        )

    model = dg.wrap(Ideal(), dg.Schedule.linear(), prediction="x0", shape=(2,), device="cpu")
    x = model.sample(
        n=count, guide=guide, scale=1, cap=0, sampler="dpmpp", steps=60, seed=0, batch_size=count
    ).images
    gain = weights / (noise**2 + weights.square().sum())
    torch.testing.assert_close(x.mean(0), gain * wanted, rtol=0, atol=4 / math.sqrt(count))
    torch.testing.assert_close(x.T.cov(), torch.eye(2) - gain.outer(weights), rtol=0, atol=0.04)


def test_cells_become_classes_findings_and_numbers():
    columns = {
        "ok": ["Yes", "0", ""],
        "seen": ["b | A", "a", "NA"],
        "size": ["1,5", "?", "2.5"],
        "kind": ["x", "", "y"],
    }
    attributes, values = read_attributes(columns, ["size"], False)
    assert [attribute.name.lower() for attribute in attributes] == ["kind", "ok", "a", "b", "size"]
    missing = np.nan
    np.testing.assert_array_equal(
        values, [[0, 1, 1, 1, 1.5], [missing, 0, 1, 0, missing], [1, missing, missing, missing, 2.5]]
    )


def test_a_continuous_column_never_becomes_classes(graded, trained):
    with pytest.raises(dg.InputError, match=r"look like measurements.*`numeric` ground"):
        dg.train_classifier(graded, trained, "out", label_column="ground", steps=1)


def test_a_number_and_a_class_are_both_met(steered, cli):
    targets = ("--target", "Ground=45", "--target", "ground=135", "--target", "lie=down")
    cli("sample", steered, *targets, "-n", 8, "--seed", 0, "--out", "out")
    samples = dg.load(steered).sample("down", 8, targets={"ground": [45, 135]}, seed=0).images
    saved = dg.read_images("out/images")
    torch.testing.assert_close(saved.images(range(8)), samples, rtol=0, atol=0.01)
    assert (grounds(samples) - torch.tensor([45, 135] * 4)).abs().mean() < 15
    assert (samples[:, 0, :, 3:5].mean((1, 2)) > samples[:, 0, 3:5].mean((1, 2))).sum() >= 7


def test_an_edit_moves_the_number_and_reports_it(steered, graded):
    image = dg.read_images(graded / "1.png").images([0])
    wanted = 40 if grounds(image) > 90 else 140
    edits = dg.load(steered).edit(image, targets={"ground": wanted}, seed=0)
    reading = edits.manifest["edits"][0]["targets"]["ground"]
    assert abs(grounds(edits.images) - wanted) < abs(grounds(image) - wanted) / 2
    assert abs(reading["after"] - wanted) < abs(reading["before"] - wanted) / 2


def test_tune_judges_targets(steered, graded, dino):
    asked = {"targets": {"ground": [45, 135]}, "scales": [0, 8], "n": 16, "features": dino, "seed": 0}
    unguided, guided = dg.tune(steered, graded, out="sweep", **asked, **COLUMNS)["sweep"]
    assert guided["class_rate"] > unguided["class_rate"]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("ground=400", "far outside"),
        ("ground=dark", "is a number"),
        ("ground", "NAME=VALUE"),
        ("size=1", r"no attribute 'size'.*ground \("),
        ("marks=dent", "dent"),
    ],
)
def test_a_wrong_target_is_refused(target, message, steered):
    with pytest.raises(dg.InputError, match=message):
        dg.load(steered).sample(n=1, targets=target)


def test_findings_take_turns(steered):
    samples = dg.load(steered).sample(n=2, steps=2, targets=["marks=spot|crack", "marks=spot"])
    turns = {name.lower(): values for name, values in samples.manifest["target_turns"].items()}
    assert turns == {"crack": ["yes", "no"], "spot": ["yes", "yes"]}


def test_the_label_of_an_array_file_is_called_label(trained):
    rng = np.random.default_rng(0)
    np.savez("data.npz", x=rng.integers(0, 255, (30, 8, 8), dtype=np.uint8), y=rng.uniform(5, 6, 30))
    result = dg.train_classifier("data.npz", trained, "out", numeric="label", steps=1, device="cpu")
    assert [attribute["name"] for attribute in result["attributes"]] == ["label"]
    assert dg.load("out").sample(n=1, steps=2, targets="label=5.5").images.shape == (1, 1, 8, 8)
