import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import driftguide
from driftguide import InputError
from driftguide.data.recordings import sheet_files
from driftguide.data.recordings.dates import as_dates, spelled
from driftguide.data.recordings.table import read_table
from tests.helpers import flat, save_image, shared

HOURS = pd.date_range("2021-03-11", periods=72, freq="h")
DAYS = pd.date_range("2020-12-20", periods=40)
MONTHS = pd.date_range("2019-01-01", periods=30, freq="MS")


def read(text, **asked):
    Path("table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table("table.csv", asked)


def table(cells, heading="when"):
    return f"{heading},x\n" + "".join(f'"{cell}",{number}.5\n' for number, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("dates", "spelling", "step"),
    [
        (HOURS, "%Y-%m-%d %H:%M:%S", "1 hour"),
        (HOURS, "%Y-%m-%dT%H:%M:%SZ", "1 hour"),
        (HOURS, "%d/%m/%Y %H:%M", "1 hour"),
        (HOURS, "%m/%d/%y %I:%M %p", "1 hour"),
        (HOURS, "%d.%m.%Y %H.%M.%S", "1 hour"),
        (pd.date_range("2021-03-14", periods=50, freq="20ms"), "%Y-%m-%d %H:%M:%S.%f", "0.02 seconds"),
        (DAYS, "%d.%m.%y", "1 day"),
        (DAYS, "%b %d, %Y", "1 day"),
        (DAYS, "%a, %d %B %Y", "1 day"),
        (DAYS, "%Y%m%d", "1 day"),
        (HOURS, "%Y%m%d%H", "1 hour"),
        (pd.date_range("1960", periods=200, freq="MS"), "%b-%y", "1 month"),
        (pd.date_range("2020-11-02", periods=20, freq="7D"), "%G-W%V", "1 week"),
        (pd.bdate_range("2020-12-21", periods=40), "%Y/%m/%d", "1 weekday"),
        (pd.date_range("2020-01-05", periods=20, freq="4W"), "%Y-%m-%d", "4 weeks"),
        (MONTHS, "%Y-%m", "1 month"),
        (MONTHS, "%d/%m/%Y", "1 month"),
        (MONTHS + pd.offsets.MonthEnd(0), "%Y-%m-%d", "1 month"),
        (pd.date_range("1990", periods=30, freq="YS"), "%Y", "12 months"),
    ],
)
def test_dates_are_read_and_written_as_they_are_spelled(dates, spelling, step):
    cells = list(dates.strftime(spelling))
    found = read(table(cells[:5] + cells[6:], "date"))
    (recording,) = found.recordings
    assert list(as_dates(recording.times)) == list(dates)
    assert str(found.layout.clock) == step
    assert spelled(recording.times, found.layout.stamps["date"]) == cells
    assert np.flatnonzero(np.isnan(recording.values)).tolist() == [5]


@pytest.mark.parametrize(
    ("text", "dates"),
    [
        (table(HOURS.astype("datetime64[s]").astype("int64"), "timestamp"), HOURS),
        (
            table([f"{day.month}/{day.day}/{day.year} {day.hour}:00".removesuffix(" 0:00") for day in HOURS]),
            HOURS,
        ),
        (table((44266 + np.arange(72) / 24).round(5), "date"), HOURS),
        (table(MONTHS[::3].to_period("Q")), MONTHS[::3]),
        ("Date;Time;x\n" + "".join(HOURS.strftime("%d/%m/%Y;%H.%M.%S;1,5\n")), HOURS),
        (
            "No,year,month,day,hour,x\n"
            + "".join(f"{n},2021,3,{t.day},{t.hour},1.5\n" for n, t in enumerate(HOURS)),
            HOURS,
        ),
        ("day,hr,weekday,x\n" + "".join(f"{t:%Y-%m-%d},{t.hour},{t:%a},1.5\n" for t in HOURS), HOURS),
    ],
    ids=["epoch", "no midnight", "serial", "quarters", "date and time", "parts", "derived"],
)
def test_time_may_stand_in_other_ways(text, dates):
    found = read(text)
    assert list(as_dates(found.recordings[0].times)) == list(dates)
    assert found.layout.names == ["x"]
    heading, spelling = next(iter(found.layout.stamps.items()))
    assert spelled(found.recordings[0].times, spelling)[-1][-4:] == found.sheet.cells[heading].iloc[-1][-4:]


@pytest.mark.parametrize(("step", "places"), [(1 / 30, 2), (10.4, 0)])
def test_rounded_times_make_no_gaps(step, places):
    found = read(table((np.arange(400) * step).round(places), "time"))
    assert (found.facts()["steps"], found.facts()["gaps"]) == (400, 0)
    assert found.layout.clock.step == pytest.approx(step, rel=0.002)


def test_a_time_of_day_beside_daily_rows_is_no_part_of_their_time():
    found = read(
        "date,sunrise,x\n" + "".join(f"{day:%Y-%m-%d},07:{n:02},1.5\n" for n, day in enumerate(DAYS))
    )
    assert list(as_dates(found.recordings[0].times)) == list(DAYS)


@pytest.mark.parametrize(
    ("rows", "lengths"),
    [
        ([(hour, "a", 1) for hour in range(60)] + [(hour, "b", 1) for hour in range(6)], [60, 6]),
        ([(hour + lag, name, 1) for hour in range(30) for name, lag in (("a", 0), ("b", 0.01))], [30, 30]),
        ([(hour, name, item) for hour in range(9) for name in "ab" for item in (1, 2)], [9] * 4),
        ([(hour, "ab"[hour // 7 % 2], 1) for hour in range(60)], [60]),
    ],
    ids=["one short", "offset loggers", "two ids", "an attribute"],
)
def test_recordings_are_neither_merged_nor_split(rows, lengths):
    found = read("time,site,item,x\n" + "".join(f"{a},{b},{c},{n}.5\n" for n, (a, b, c) in enumerate(rows)))
    assert [len(one.times) for one in found.recordings] == lengths


def test_a_dated_table_of_labels_is_no_recording():
    for number in range(4):
        save_image(Path(f"a{number}.png"), flat(40 * number))
    Path("l.csv").write_text(
        "id,date,label\n" + "".join(f"a{n},2021-01-0{n + 1},{n % 2 + 1}\n" for n in range(4))
    )
    assert driftguide.inspect("l.csv")["count"] == 4


def test_an_open_order_of_day_and_month_is_asked_about():
    text = table([f"01/{month:02}/2020" for month in range(1, 11)])
    with pytest.raises(InputError, match=r"01 October 2020 \(dmy\) or 10 January 2020 \(mdy\).*date_order"):
        read(text)
    assert [str(read(text, date_order=order).layout.clock) for order in ("dmy", "mdy")] == [
        "1 month",
        "1 day",
    ]


def test_a_clock_change_is_a_repeated_hour_or_else_no_change():
    local = pd.date_range("2021-10-30", periods=60, freq="h", tz="Europe/Berlin")
    naive = read(table(local.tz_localize(None))).recordings[0]
    assert naive.values[25:29, 0].tolist() == [25.5, 26.5, 28.5, 29.5]
    assert read(table(local)).recordings[0].values[:, 0].tolist() == [hour + 0.5 for hour in range(60)]


CLEAN = "date,a b,c\n" + "".join(f"{day:%Y-%m-%d},{1000 + n}.5,{n % 7}\n" for n, day in enumerate(DAYS))
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "Station 12, exported 2021\n\n" + CLEAN + "Total,1,2\n",
        HEADER + ",m/s,count\n" + "".join(ROWS),
        HEADER + "".join(ROWS[::-1]),
        HEADER + "".join(ROWS[:9]) + HEADER + "".join(ROWS[9:]),
        CLEAN.replace(",10", ',"1,0').replace(".5,", '.5",').replace("\n", ",\n"),
        pd.read_csv(io.StringIO(CLEAN)).to_csv(),
        CLEAN.replace(".5", ".5%"),
    ],
    ids=[
        "semicolons",
        "utf-16",
        "blank rows",
        "title",
        "units",
        "falling",
        "two headers",
        "thousands",
        "index",
        "percent",
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(text):
    found, clean = read(text), read(CLEAN)
    assert (found.layout.columns, found.layout.headings) == (clean.layout.columns, clean.layout.headings)
    assert found.recordings[0].values.tolist() == clean.recordings[0].values.tolist()


def test_frames_and_parquet_read_as_the_text_does():
    clean = read(CLEAN)
    frame = pd.read_csv("table.csv", parse_dates=["date"])
    frame.to_parquet("table.parquet")
    for source in (frame, frame.set_index("date"), frame.astype({"a b": "float32"}), "table.parquet"):
        found = read_table(source, {})
        assert found.layout == clean.layout
        assert found.recordings[0].values.tolist() == clean.recordings[0].values.tolist()


def test_a_long_table_is_told_apart_by_its_ids():
    rows = [
        f"{day:%Y-%m-%d},{n % 2},{shop},{n + len(shop)}\n"
        for n, day in enumerate(DAYS)
        for shop in ("a", "bb", "ccc")
    ]
    found = read("date,promo,shop,sales\n" + "".join(rows))
    assert (found.layout.id_columns, found.facts()["attribute_columns"]) == (["shop"], {"promo": ["0", "1"]})
    assert [(one.name, one.values[0, 1]) for one in found.recordings] == [("a", 1), ("bb", 2), ("ccc", 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1000.5", "ERR"), "row 2: 'ERR' under a b"),
        (CLEAN.replace("1017.5", "ERR"), "row 19: 'ERR' under a b is not a number"),
        (CLEAN.replace("2021-01-09", "2021-02-30"), "row 22: '2021-02-30' under date is no time"),
        (CLEAN.replace("a b", "c"), "two columns that are headed 'c'"),
        (CLEAN + "".join(ROWS).replace(".5", ".7"), "many rows share their time"),
        (HEADER, "no rows of numbers"),
        (HEADER + ROWS[0], "Time does not move on"),
        (table(["1970-01-01 00:00:00", *pd.date_range("2021", periods=9, freq="s")]), "pause ends at row 3"),
    ],
    ids=["first row", "number", "date", "headings", "repeats", "empty", "one row", "pause"],
)
def test_a_fault_is_named(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("name", "recordings", "steps"),
    [("long-recording/monthly", 1, 24), ("long-recording/prices", 1, 60), ("long-format/six_sensors", 4, 64)],
)
def test_reported_tables_are_recordings(name, recordings, steps):
    facts = driftguide.inspect(shared(f"fixtures/files/{name}.csv"), signals=True)
    assert (facts["recordings"], facts["steps"], facts["gaps"]) == (recordings, steps, 0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_only_the_first_lines_are_read_to_tell_a_recording(monkeypatch, encoding):
    rows = "".join(f"2020-01-{day},{day}.5,雨雨雨\n" for day in range(10, 30))
    Path("log.csv").write_bytes(f"\ufeffdate,load,sky\n{rows}".encode(encoding))
    monkeypatch.setattr(sheet_files, "MAX_BYTES", 0)
    for size in range(400, 412):
        monkeypatch.setattr(sheet_files, "_PROBED_BYTES", size)
        assert set(sheet_files.read_sheet("log.csv", 200).cells["sky"]) == {"雨雨雨"}
