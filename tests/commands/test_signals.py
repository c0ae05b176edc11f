"""Signals and images with channels of their own, from their files to samples in their units."""

from pathlib import Path

import numpy as np
import pytest
import torch

import driftguide as dg

LENGTH = 12
QUICK = {"batch_size": 16, "device": "cpu"}
SERIES = np.array(
    [[0.5, 1.25, -2.5, 4.75], [3.5, 2.25, 1.5, 0.25], [1.5, 1.75, 2.5, 9.25], [0.1, 0.2, 0.7, 0.4]]
)
LABELS = ["up", "down", "up", "down"]


def lines(pattern, separator=",", series=SERIES, labels=LABELS):
    return "".join(
        pattern.format(label, separator.join(map(str, row))) + "\n"
        for label, row in zip(labels, series, strict=True)
    )


def ramps(count, seed):
    """Two channels of very different scales, which rise in one class and fall in the other."""
    rng = np.random.default_rng(seed)
    slopes = np.resize([1, -1], count) * rng.uniform(0.6, 1.4, count)
    ramp = slopes[:, None] * np.linspace(-1, 1, LENGTH) + rng.normal(0, 0.03, (count, LENGTH))
    return np.stack([1000 + 50 * ramp, -0.01 * ramp], 1), np.resize(["up", "down"], count)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("ramps") / "ramps.npz"
    (x_train, y_train), (x_test, y_test) = ramps(120, 0), ramps(40, 1)
    np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    return path


@pytest.fixture(scope="module")
def signals(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("signals")
    dg.train(data, out, signals=True, steps=160, preview_every=0, **QUICK)
    dg.train_classifier(data, out, out, steps=60, **QUICK)
    return out


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Set_TRAIN.tsv", lines("{}\t{}", "\t")),
        ("Set_TRAIN.ts", "# Notes\n@problemName Set\n@classLabel true up down\n@DATA\n" + lines("{1}:{0}")),
        ("clean.csv", "label,t1,t2,t3,t4\n" + lines("{},{}")),
        ("last.csv", "id,0,1,2,3,Class\n" + lines("7,{1},{0}")),
        (
            "excel.csv",
            "\ufeffMy readings\n\nLABEL;T1;T2;T3;T4\n" + lines("{};{}\n;;;;", ";").replace(".", ","),
        ),
    ],
)
def test_every_form_of_table_gives_the_same_series(name, text):
    Path(name).write_text(text)
    read = dg.read_images(name, signals=name.endswith(".csv") or None)
    assert read.class_names == LABELS
    np.testing.assert_allclose(read.format.in_units(read.images(range(4))), SERIES, atol=1e-5)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("up\t1\t2\t3", "unequal lengths"),
        ("up\t1\t2\tNaN\tNaN", "unequal lengths.*after 2 of 4"),
        ("up\t1\t?\t3\t4", "missing .* at step 2"),
        ("up\t1\toops\t3\t4", "row 5: 'oops'"),
    ],
)
def test_a_faulty_series_is_named(row, message):
    Path("Set_TRAIN.tsv").write_text(lines("{}\t{}", "\t") + row)
    with pytest.raises(dg.InputError, match=message):
        dg.read_images("Set_TRAIN.tsv")


def test_samples_come_back_in_the_datas_units_and_are_measured(signals, data, cli):
    cli("sample", signals, "--class", "up", "--class", "down", "-n", 40, "--seed", 0, "--out", "out")
    samples = np.load("out/samples.npy")
    assert samples.shape == (40, 2, LENGTH)
    assert abs(samples[:, 0].mean() - 1000) < 5
    np.testing.assert_allclose(samples.std((0, 2)), ramps(120, 0)[0].std((0, 2)), rtol=0.25)
    assert ((samples[:, 0, -1] > samples[:, 0, 0]) == np.resize([True, False], 40)).mean() >= 0.9
    scores = cli("eval", "out", "--reference", data, "--json").json
    assert min(scores["class_rate"], scores["trained_on"]["samples"]) >= 0.9
    assert scores["copies"] == 0
    assert "2×12" in cli("inspect", signals).out


def test_a_gap_is_filled_and_the_rest_is_kept(signals):
    whole = ramps(6, 2)[0]
    given = whole.copy()
    given[:, :, 4:9] = np.nan
    filled = dg.load(signals).edit(given, seed=0).images.numpy()
    known = ~np.isnan(given)
    np.testing.assert_allclose(filled[known], given[known], rtol=1e-4, atol=1e-8)
    assert (np.abs(filled - whole)[..., 4:9].mean((0, 2)) < 0.25 * whole.std((0, 2))).all()


@pytest.mark.parametrize("last", [False, True])
def test_four_contrasts_in_a_file_each_keep_their_axes_and_ranges(last):
    rng = np.random.default_rng(0)
    peaks = np.array([1, 10, 300, 4000])
    for index in range(8):
        Path("scans", "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        scan = rng.random((12, 12, 4)) * peaks
        np.save(f"scans/{'ab'[index % 2]}/{index}.npy", scan if last else np.moveaxis(scan, 2, 0))
    dg.train("scans", "model", preset="tiny", steps=2, preview_every=0, **QUICK)
    dg.train_classifier("scans", "model", "model", steps=2, **QUICK)
    dg.sample("model", "out", "a", 3, steps=3)
    samples = np.load("out/samples.npy")
    assert samples.shape == ((3, 12, 12, 4) if last else (3, 4, 12, 12))
    highest = samples.max((0, 1, 2) if last else (0, 2, 3))
    assert ((highest <= peaks) & (highest > peaks / 2)).all()
    assert dg.load("model").edit("scans/a/0.npy", "b", steps=2).images.shape == (1, *samples.shape[1:])


@pytest.mark.parametrize("shape", [(5,), (2, 7), (5, 4, 3), (2, 3, 4, 5)])
def test_wrap_takes_any_shape(shape):
    class Constant(torch.nn.Module):
        def forward(self, x, timesteps):
            assert x.shape[1:] == shape
            return torch.arange(x[0].numel()).view(shape).expand_as(x).float()

    samples = dg.wrap(Constant(), dg.Schedule.linear(), prediction="x0", shape=shape).sample(n=2, steps=2)
    torch.testing.assert_close(samples.images, Constant()(torch.zeros(2, *shape), None))


@pytest.mark.parametrize("text", ["t1,t2,t3,t4,t5\n0.5,,1.5,2.5,\n", "0.5,,1.5,2.5,NaN,\n"])
def test_a_step_that_is_empty_in_every_row_is_a_gap(text):
    Path("gaps.csv").write_text(text)
    read = dg.read_images("gaps.csv", signals=True, allow_gaps=True)
    assert read.images([0]).isnan().flatten().tolist() == [False, True, False, False, True]
    with pytest.raises(dg.InputError, match="missing"):
        dg.read_images("gaps.csv", signals=True)
