import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import driftguide
from driftguide import InputError
from driftguide.training.recordings.run import RecordingRun
from tests.helpers import assert_same, checkpoint
from tests.recordings.conftest import station

SENSORS = ["temp", "sun", "wind", "visitors"]


@pytest.fixture(scope="module")
def months(station_model):
    return station_model.sample(n=4, from_date="2021-04-01", length=24 * 20)


def test_a_long_sample_keeps_the_datas_form(months, readings):
    made = months.samples
    assert list(made) == [*readings, "sample"]
    assert made["date"][made["sample"] == 3].tolist() == list(
        pd.date_range("2021-04-01", periods=480, freq="h")
    )
    assert made.dtypes[["sun", "visitors", "open"]].tolist() == [np.int64] * 3
    assert (made["temp"] % 0.5 == 0).all()
    assert made["sun"].min() == 0
    assert (made["sun"][made["date"].dt.hour.isin([0, 1, 22, 23])] == 0).mean() > 0.95
    assert set(made["sky"]) == set(readings["sky"])


def test_a_long_sample_keeps_the_rhythm_and_has_no_seams(months, readings):
    made = months.samples
    by_hour = [one.groupby(one["date"].dt.hour)["temp"].mean() for one in (made, readings)]
    assert abs(by_hour[0] - by_hour[1]).max() < 0.6
    moves = made.groupby("sample")["temp"].diff() - made["date"].dt.hour.map(
        by_hour[1] - np.roll(by_hour[1], 1)
    )
    at_seams = moves[made["date"].dt.hour == 0].std()
    assert at_seams == pytest.approx(0.55, abs=0.15)


def test_the_network_learns_what_the_gaussian_cannot(months):
    wind = months.samples.groupby(months.samples["date"].dt.hour)["wind"].std()
    assert wind[9:16].mean() > 2.5 * wind[[0, 1, 2, 3, 21, 22, 23]].mean()


def test_a_sample_depends_on_its_seed_and_its_place_alone(station_model):
    many, few, other = (
        station_model.sample(n=n, batch_size=size, seed=seed).samples
        for n, size, seed in ((5, 5, 1), (3, 2, 1), (3, 3, 2))
    )
    assert many["date"][:72].equals(few["date"])
    assert abs(many["wind"][:72] - few["wind"]).max() < 0.02
    assert abs(other["wind"] - few["wind"]).mean() > 0.3


@pytest.mark.parametrize(
    ("target", "column", "measure", "value", "tolerance"),
    [
        ("TEMP=18", "temp", "mean", 18, 0.1),
        ("sun.mean=120", "sun", "mean", 120, 0.5),
        ("max(wind)=3", "wind", "max", 3, 0),
        ("temp.min=6.5", "temp", "min", 6.5, 0),
        ("open=yes", "open", "min", 1, 0),
    ],
)
def test_a_target_is_hit(station_model, target, column, measure, value, tolerance):
    made = station_model.sample(n=4, length=30, targets=target).samples
    assert made.groupby("sample")[column].agg(measure).tolist() == pytest.approx([value] * 4, abs=tolerance)


def test_classes_take_turns_and_move_the_sensors(station_model):
    made = station_model.sample("all", 16).samples
    assert made.groupby("sample")["open"].mean().tolist() == [0, 1] * 8
    assert made.groupby("open")["visitors"].mean().tolist() == pytest.approx([50, 80], abs=3)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"targets": "heat=3"}, "no target 'heat'.*temp, sun"),
        ({"targets": "sun=-1"}, "beyond what the model can give"),
        ({"targets": ["temp.max=12", "temp=15"]}, "cannot all hold"),
        ({"targets": {"temp.max": [13, 19], "temp": [12, 18, 12]}, "n": 6}, "cannot all hold"),
        ({"targets": "sky=snow"}, "Choose from: =cloudy, clear, rain"),
        ({"from_date": "03/04/2021"}, "Give the year first"),
        ({"n": 10**6}, "past the limit"),
    ],
)
def test_an_impossible_sample_is_refused(station_model, asked, message):
    with pytest.raises(InputError, match=message):
        station_model.sample(**asked)


def test_filling_changes_nothing_but_the_gaps(cli, station_folder):
    truth = station(6, seed=1)
    lines = ["Station 7", "", "DATE;Temp;sun;wind;visitors;open;sky;note"]
    for row in truth.itertuples():
        numbers = f"{row.temp:.2f}; {row.sun};{row.wind:+};{row.visitors};{row.open}".replace(".", ",")
        lines.append(f'{row.date:%d.%m.%Y %H:%M};{numbers};"{row.sky}";é')
    holed = list(lines)
    holed[50] = re.sub(r";[^;]*", ";NA", lines[50], count=1)
    holed[60] = lines[60].split(";")[0]
    del holed[80:83]
    Path("in.csv").write_bytes("\r\n".join(holed).encode("cp1252"))
    result = cli(
        "edit", "in.csv", "--model", station_folder / "model", "--out", "out", "-n", 8, "--json"
    ).json
    assert (result["filled_cells"], result["added_rows"]) == (1 + 6 + 18, 3)
    filled = Path("out/in.csv").read_bytes().decode("cp1252").split("\r\n")
    assert [at for at, pair in enumerate(zip(lines, filled, strict=True)) if len(set(pair)) > 1] in (
        [60, 80, 81, 82],
        [50, 60, 80, 81, 82],
    )
    assert filled[50].split(";")[2:] == lines[50].split(";")[2:]
    back = pd.read_csv("out/in.csv", sep=";", decimal=",", skiprows=2, encoding="cp1252")
    assert back["DATE"].tolist() == truth["date"].dt.strftime("%d.%m.%Y %H:%M").tolist()
    assert abs(back["Temp"] - truth["temp"]).max() < 2
    bands = pd.read_csv("out/quantiles.csv")
    assert bands["Temp"].equals(back["Temp"])
    assert set(np.flatnonzero(bands["wind_high"] > bands["wind_low"])) == {57, 77, 78, 79}
    assert "'=cloudy" in set(bands["sky"])


def test_filling_beats_a_straight_line_and_keeps_a_frames_types(station_model):
    truth = (
        station(20, seed=2)
        .set_index("date")
        .tz_localize("Asia/Tokyo")
        .astype({"wind": "float32", "sky": "category"})
    )
    is_gap = np.arange(len(truth)) % 37 // 6 == 3
    filled = station_model.edit(truth[~is_gap], n=8).table
    assert filled.dtypes.equals(truth.dtypes)
    assert filled.index.equals(truth.index)
    assert filled[~is_gap].equals(truth[~is_gap])
    line = truth["sun"].mask(is_gap).interpolate()
    assert abs(filled["sun"] - truth["sun"]).sum() < 0.5 * abs(line - truth["sun"]).sum()


def test_a_long_gap_meets_its_far_end(station_model):
    truth = station(6, seed=3)
    truth.loc[72:, "temp"] += 4
    holed = truth.assign(temp=truth["temp"].mask((truth.index >= 48) & (truth.index < 72)))
    assert station_model.edit(holed, n=8).table["temp"][71] == pytest.approx(truth["temp"][72], abs=1.5)


def test_a_forecast_has_its_files_and_its_backtest(cli, station_folder):
    arguments = [
        "forecast",
        station_folder / "station.csv",
        "--model",
        station_folder / "model",
        "--horizon",
        6,
    ]
    result = cli(*arguments, "--backtest", "-n", 20, "--quality", "fast", "--out", "out", "--json").json
    forecast = pd.read_csv("out/forecast.csv")
    assert list(forecast)[:4] == ["date", "temp", "temp_low", "temp_high"]
    assert forecast["date"].tolist() == [f"2021-06-29 0{hour}:00:00" for hour in range(6)]
    assert ((forecast["wind_low"] < forecast["wind"]) & (forecast["wind"] < forecast["wind_high"])).all()
    assert pd.read_csv("out/samples.csv").shape == (120, 8)
    assert 0.8 < result["coverage"] < 0.97
    assert (
        result["crps"] < result["baselines"]["ridge"]["crps"] < result["baselines"]["seasonal_naive"]["crps"]
    )
    assert "already holds" in cli(*arguments, "--out", "out", code=2).err


def test_a_backtest_says_when_a_plain_forecaster_wins(cli, station_folder, readings):
    repeating = pd.concat([readings[:24]] * 12, ignore_index=True)
    repeating.assign(date=pd.date_range("2022", periods=len(repeating), freq="h")).to_csv(
        "new.csv", index=False
    )
    arguments = ["--model", station_folder / "model", "--backtest", "-n", 2, "--steps", 2, "--horizon", 3]
    assert "A plain forecaster wins here. Seasonal naive has" in cli("forecast", "new.csv", *arguments).out
    readings[:500].to_csv("seen.csv", index=False)
    assert (
        "less than a horizon that the model did not learn from"
        in cli("forecast", "seen.csv", *arguments, code=2).err
    )


def test_a_forecast_follows_a_target_and_a_known_future(station_model, readings):
    steered = station_model.forecast(readings, horizon=12, n=6, targets={"temp": 11}).samples
    assert steered.groupby("sample")["temp"].mean().tolist() == pytest.approx([11] * 6, abs=0.15)
    future = pd.date_range("2021-06-29", periods=12, freq="h")
    for is_open in (0, 1):
        table = pd.concat([readings, pd.DataFrame({"date": future, "open": is_open, "temp": 10.0})])
        result = station_model.forecast(table, horizon=12, n=10)
        assert result.forecast["date"].tolist() == list(future)
        assert result.manifest["known_columns"] == ["temp", "open"]
        assert result.forecast["visitors"].mean() == pytest.approx(50 + 30 * is_open, abs=4)


def test_lists_of_targets_of_different_lengths_each_take_their_own_turns(station_model, readings):
    targets = {"open": [0, 1], "temp": [11, 12, 13]}
    made = station_model.forecast(readings, horizon=2, n=6, targets=targets).samples
    assert made["open"].tolist() == [0, 0, 1, 1] * 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="sun"), "lacks the model's columns sun"),
        (lambda table: table[::24], "steps of 1 day, and the model knows steps of 1 hour"),
        (lambda table: table.assign(temp=table["temp"] + 273), "Give values in the units"),
        (lambda table: table.drop(columns="date"), "learned from dates"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(station_model, readings, change, message):
    with pytest.raises(InputError, match=message):
        station_model.forecast(change(readings[:300]))


def test_eval_finds_shuffled_sensors_and_copies(cli, months, readings, station_folder):
    months.save("made")
    sound = cli("eval", "made", "--reference", station_folder / "station.csv", "--json").json
    assert sound["copies"] == 0
    assert all(abs(row["samples"] - row["real"]) < 0.15 for row in sound["autocorrelation"])
    broken = driftguide.evaluate(
        readings.assign(temp=readings["temp"].sample(frac=1, random_state=0).to_numpy()), readings
    )
    assert broken["told_apart"] > 0.9 > 0.65 > broken["floor"]["told_apart"]
    assert broken["correlation"]["worst_pair"] == ["temp", "sun"]
    copied = driftguide.evaluate(readings[:480].assign(wind=readings["wind"] + 0.02), readings)
    assert copied["copies"] == copied["count"]


def test_several_recordings_keep_their_own_scales():
    frames = [
        station(8, seed).assign(shop=name, visitors=lambda one, size=size: one["visitors"] * size)
        for seed, (name, size) in enumerate([("small", 1), ("large", 100)])
    ]
    table = pd.concat(frames)[["shop", "date", "visitors"]]
    driftguide.train(table, "model", steps=1, window=12)
    model = driftguide.load("model")
    made = model.sample(n=4, length=100, targets={"shop": ["large", "small"]}).samples
    assert made.groupby("shop")["visitors"].mean().tolist() == pytest.approx([6500, 65], rel=0.25)
    forecast = model.forecast(table, horizon=2, n=10).forecast
    assert forecast["shop"].tolist() == ["small", "small", "large", "large"]
    assert forecast["visitors"][::2].tolist() == pytest.approx(
        [one["visitors"].iloc[-1] for one in frames], rel=0.25
    )


def test_a_scenario_has_the_season_of_its_dates():
    dates = pd.date_range("2018", "2019-12-31")
    heat = (
        10
        - 10 * np.cos(2 * np.pi * dates.day_of_year / 365)
        + np.random.default_rng(0).normal(size=len(dates))
    )
    for name, days in (("two", 730), ("one", 400)):
        driftguide.train(pd.Series(heat, dates, name="heat")[:days], name, steps=1)
        made = driftguide.load(name).sample(from_date="2031-01-01", length=365).samples
        by_month = made.groupby(made["date"].dt.month)["heat"].mean()
        assert by_month[[1, 4, 7, 10]].tolist() == pytest.approx([0.5, 12.4, 19.6, 7.5], abs=1.5)


def test_held_out_time_does_not_leak_and_a_run_resumes(readings):
    table = readings[:600][["date", "temp"]].mask(np.random.default_rng(0).random((600, 2)) < [0, 0.1])
    other_end = table.assign(temp=table["temp"] + 5 * (table.index >= 560))
    driftguide.train(table, "whole", steps=4)
    driftguide.train(other_end, "other", steps=4)
    for steps in (2, 4):
        driftguide.train(table, "resumed", steps=steps)
    whole, other, resumed = (
        {k: v for k, v in checkpoint(Path(name)).items() if k.startswith("network")}
        for name in ("whole", "other", "resumed")
    )
    assert_same(whole, resumed)
    assert_same(whole, other)
    with pytest.raises(InputError, match="`window` was 24 and is now 12"):
        driftguide.train(table, "whole", window=12)


def test_progress_shows_and_cancels(station_model):
    def cancel(done, total):
        if done > total / 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        driftguide.sample(station_model, "out", length=96, progress=cancel)
    assert not Path("out").exists()


def test_commands_and_options_of_the_other_kind_are_refused(cli, station_folder, trained, bars):
    model, table = station_folder / "model", station_folder / "station.csv"
    assert "--cap does not apply to recordings" in cli("sample", model, "--cap", 1, code=2).err
    assert "--length does not apply to images" in cli("sample", trained, "--length", 9, code=2).err
    assert "--flip does not apply" in cli("train", table, "--out", "new", "--flip", code=2).err
    assert "already holds a model" in cli("train", bars, "--out", model, code=2).err
    assert "already holds a model" in cli("train", table, "--out", trained, code=2).err
    assert "needs a model of recordings" in cli("forecast", table, "--model", trained, code=2).err
    assert "a model of recordings" in cli("likelihood", model, bars, code=2).err
    assert (
        "a model of recordings" in cli("train-classifier", bars, "--model", model, "--out", "new", code=2).err
    )
    assert "temp, sun, wind, visitors" in cli("inspect", model).out


def test_a_least_value_is_met_by_a_sensor_that_rests_at_its_limit(station_model):
    made = station_model.sample(n=3, targets="sun.min=20").samples
    assert made.groupby("sample")["sun"].min().tolist() == [20] * 3


def test_a_forecast_begins_where_the_past_ends(station_model, readings):
    last_cell_empty = readings[:200].assign(wind=readings["wind"][:199])

    def first_date(**asked):
        return station_model.forecast(last_cell_empty, horizon=3, n=2, **asked).forecast["date"][0]

    assert first_date() == readings["date"][200]
    assert first_date(from_date=readings["date"][199]) == readings["date"][199]


def test_a_table_in_another_zone_is_the_same_instants(readings):
    table = readings[:400].set_index("date")[["temp"]].tz_localize("UTC")
    driftguide.train(table, "model", steps=1)
    model = driftguide.load("model")
    here, there = (model.forecast(one, n=2).forecast for one in (table, table.tz_convert("America/Chicago")))
    assert here.equals(there)


@pytest.mark.parametrize(
    "typed", [lambda days: days.date, lambda days: days.to_period(), lambda days: days.tz_localize("CET")]
)
def test_a_parquet_file_gets_its_missing_day_in_its_own_type(typed):
    days = pd.date_range("2021-03-01", periods=60)
    table = pd.DataFrame(
        {"day": typed(days), "meter": 12345678.91 + np.arange(60) % 7 / 4, "serial": 2**60 + 1}
    )
    driftguide.train(table.drop(columns="serial"), "model", steps=1)
    table.drop(index=5).to_parquet("holed.parquet", index=False)
    driftguide.edit("holed.parquet", "model", "out", n=2)
    filled = pd.read_parquet("out/holed.parquet", dtype_backend="numpy_nullable")
    assert filled["day"].tolist() == table["day"].tolist()
    assert filled["meter"][5] == pytest.approx(table["meter"][5], abs=0.5)
    assert filled["serial"][4] == 2**60 + 1


def test_half_precision_does_not_reach_the_gaussian(readings, monkeypatch):
    """Whitening magnifies a smooth sensor's rounding many times."""
    tasks = []
    monkeypatch.setattr(RecordingRun, "fit", lambda run, task, budget: tasks.append(task) or {})
    driftguide.train(readings[:300], "model")
    exact = tasks[0].batch(range(16))
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(tasks[0].batch(range(16)), exact)


def test_a_forecast_carries_a_drift_on():
    walk = pd.DataFrame({"step": range(600), "x": np.random.default_rng(0).normal(0.3, 1, 600).cumsum()})
    driftguide.train(walk, "model", steps=1)
    model = driftguide.load("model")
    ends = range(300, 600, 30)
    rises = [model.forecast(walk[:end], n=2).forecast["x"].iloc[-1] - walk["x"][end - 1] for end in ends]
    assert np.mean(rises) == pytest.approx(24 * 0.3, abs=1.5)
