"""A table of series is read as it is declared, or in the only way that fits."""

import logging
from pathlib import Path

import numpy as np
import pytest
import torch

from driftguide import InputError, read_images
from driftguide.data.points import read_points

VALUES = np.random.default_rng(0).normal(size=(6, 8)).round(2)
STEPS = "t1,t2,t3,t4,t5,t6,t7,t8"
UNEVEN = "-1.5,-0.7,0.1,0.2,0.6,1.1,1.3,2.4"


def table(header, *leading):
    rows = [[*(column[at] for column in leading), *row] for at, row in enumerate(VALUES)]
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


def read(text, name="a.csv", **options):
    Path(name).write_text(text, encoding="utf-8")
    return read_images(name, **{"signals": True} | options)


def values(data):
    return data.format.in_units(data.images(range(len(data)))).numpy()


@pytest.mark.parametrize(
    "text",
    [
        table("label,1990,1991,1992,1993,1994,1995,1996,1997", "ababab"),
        table("species,400.2,401.9,403.1,405,406.8,408,409.9,411.3", "ababab"),
        table("y,900,850,810,700,660,500,410,400", [0, 1] * 3),
        table("2001,2002,2003,2004,2005,2006,2007,2008"),
        table("Country,Code,2001,2002,2003,2004,2005,2006,2007,2008", "abcdef", "uvwxyz"),
        table("meter," + STEPS, range(70, 76)),
        table("meter,Jan-20,Feb-20,Mar-20,Apr-20,May-20,Jun-20,Jul-20,Aug-20", range(6)),
        table(
            "date,00:00,00:30,01:00,01:30,02:00,02:30,03:00,03:30", [f"2020-01-0{day}" for day in "123456"]
        ),
        table("t-7,t-6,t-5,t-4,t-3,t-2,t-1,t"),
        table("", [40213, 18, 977, 5120, 33, 64]),
        table("", range(6), "ababab"),
        table("", [f'"70,{number}"' for number in range(123, 723, 100)]),
        table("town,1950,1960,1970,1975,1980,1990,1991,2020", "abcdef") + "\nTotal" + ",1" * 8,
    ],
)
def test_headers_and_ids_are_no_part_of_the_series(text):
    data = read(text)
    assert values(data) == pytest.approx(VALUES, abs=1e-5)
    assert data.classes in (None, ["a", "b"], ["0", "1"])


def test_meter_numbers_are_told_from_counts():
    assert values(read("700123,4,0,7\n700519,2,9,1\n")) == pytest.approx(
        np.array([[4, 0, 7], [2, 9, 1]]), abs=1e-5
    )


def test_counts_that_grow_fast_keep_their_last_step():
    assert read("3,9,70,600,5000\n2,8,50,400,4100\n").format.width == 5


def test_a_level_first_row_is_a_series():
    assert len(read("5,5,5,5\n1,7,2,4\n")) == 2


def test_steps_that_were_sorted_as_text_are_put_in_order():
    assert values(read("t10,t8,t9\n3,1,2\n"))[0] == pytest.approx([1, 2, 3])


def test_the_columns_of_time_are_named(caplog):
    with caplog.at_level(logging.INFO, "driftguide"):
        read(table("meter," + STEPS, range(6)))
    assert "time runs along the columns t1:t8. No part of it: meter." in caplog.text


def test_runs_of_one_length_are_channels():
    assert values(read(table("x1,x2,x3,x4,y1,y2,y3,y4"))) == pytest.approx(VALUES.reshape(6, 2, 4), abs=1e-5)
    assert values(read(table("x1,y1,x2,y2,x3,y3,x4,y4")))[:, 1] == pytest.approx(VALUES[:, 1::2], abs=1e-5)


@pytest.mark.parametrize(
    ("text", "cause", "columns"),
    [
        (table("x1,x2,x3,x4,x5,x6,y1,y2"), "unequal lengths", "x1:y2"),
        (table(UNEVEN), "a header or a series", "-1.5:2.4"),
        (table("a,b,c,d,e,f,g,h"), "recording", "a:h"),
        (table("time," + STEPS.replace("t", "s"), range(6)), "recording", "s1:s8"),
        (table("id,time," + STEPS.replace("t", "s"), "aaabbb", [0, 1, 2] * 2), "recording", "s1:s8"),
        (table(STEPS.replace("t", "sensor_")), "recording", "sensor_1:sensor_8"),
        (table("", [f"0{day}/01/2020" for day in "123456"]), "recording", "2:9"),
    ],
)
def test_two_readings_are_asked_about_and_the_answer_works(text, cause, columns):
    with pytest.raises(InputError, match=f"{cause}.*`series_columns` {columns}"):
        read(text)
    assert values(read(text, series_columns=columns)) == pytest.approx(VALUES, abs=1e-5)


def test_a_recording_of_one_value_is_refused():
    with pytest.raises(InputError, match="recording"):
        read("Date,Riders\n2001-01,262\n2001-02,117\n")


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ('"1,116",939,"2,050"', [1116, 939, 2050]),
        ("1.116;939;2.050", [1116, 939, 2050]),
        ("1.116,00;939,5;1.002.050", [1116, 939.5, 1002050]),
        ("1,116\t0.5\t1,23,456", [1116, 0.5, 123456]),
        ("1\u202f116,5;939;2'050", [1116.5, 939, 2050]),
        ("1.116,939,2.050", [1.116, 939, 2.05]),
        ("1,116;0,5;2,050", [1.116, 0.5, 2.05]),
    ],
)
def test_thousands_marks(row, expected):
    assert values(read(row))[0] == pytest.approx(expected, rel=1e-5, abs=0.05 * (max(expected) > 1e5) + 1e-3)


def test_marks_that_could_be_either_are_asked_about(cli):
    with pytest.raises(InputError, match=r"1\.116 with a decimal point, and 1116 with a decimal comma"):
        read("1.116;2.050;3.125")
    assert values(read_images("a.csv", signals=True, decimal="comma"))[0] == pytest.approx([1116, 2050, 3125])
    cli("inspect", "a.csv", "--decimal", "point", "--series-columns", "1:3")


def test_targets_and_points_have_thousands_marks_too():
    data = read('price,t1,t2\n"1,116",0.5,1\n939,2,1.5\n', numeric="price")
    assert data.attribute_values.flatten().tolist() == [1116, 939]
    Path("points.csv").write_text('x,y\n"1,116",2\n939,3\n')
    assert read_points("points.csv", 0).xy[:, 0].tolist() == [1116, 939]


@pytest.mark.parametrize(
    ("versions", "best"), [(["", "_disc"], ""), (["", "_nmv"], "_nmv"), (["", "_eq", "_eq_nmv"], "_eq_nmv")]
)
def test_one_version_of_an_archives_set_is_read(versions, best):
    for version in versions:
        Path(f"Set{version}_TRAIN.ts").write_text("@classLabel true a\n@data\n1,2,3:a\n")
    data = read_images(".")
    assert [data.name(index) for index in range(len(data))] == [f"Set{best}_TRAIN.ts[0]"]


def test_the_target_of_a_ts_file_is_a_number():
    data = read("@targetLabel true\n@data\n1,2,3:0.25\n3,2,1:-4\n", "a.ts")
    assert (data.classes, data.attribute_values.flatten().tolist()) == (None, [0.25, -4])


@pytest.mark.parametrize(
    ("attributes", "rows", "expected"),
    [
        ("{}", "1,2,b\n3,4,a", [[1, 2], [3, 4]]),
        (
            "@attribute x relational\n{}@end x\n",
            "'1,2\\n3,4',b\n'5,6\\n7,8',a",
            [[[1, 2], [3, 4]], [[5, 6], [7, 8]]],
        ),
    ],
)
def test_arff(attributes, rows, expected):
    steps = attributes.format("@attribute att1 numeric\n@attribute att2 numeric\n")
    data = read(
        f"% Notes\n@relation r\n{steps}@attribute kind {{a,b}}\n@data\n{rows}\n", "a.arff", signals=False
    )
    assert data.class_names == ["b", "a"]
    assert values(data) == pytest.approx(np.array(expected), abs=1e-5)
    with pytest.raises(InputError, match="as ARFF"):
        read("no header", "a.arff")


@pytest.mark.parametrize("channels", [6, 28])
def test_windows_with_their_channels_last_are_asked_about(channels):
    windows = np.arange(channels) * 10 + np.random.default_rng(0).normal(size=(5, 24, channels))
    np.save("a.npy", windows)
    with pytest.raises(InputError, match=f"`channels` {channels} for series of 24 steps"):
        read_images("a.npy", signals=True)
    assert read_images("a.npy", signals=True, channels=channels).format.shape == (channels, 1, 24)


def test_labels_make_a_tensor_and_a_set_without_training_series_has_a_spare_split():
    np.savez("a.npz", x_test=VALUES, y_test=[0, 1] * 3, x_val=VALUES[:2], y_val=[0, 1])
    data = read_images("a.npz", signals=True)
    assert torch.tensor(data.labels[:2]).tolist() == [0, 1]
    assert data.spare_split().splits == {"validation": 2}


@pytest.mark.parametrize("header", ["", STEPS])
@pytest.mark.parametrize("pattern", ["{name}/{row}.csv", "train/{name}/{row}.csv", "{name}.csv"])
def test_tables_without_labels_take_them_from_their_folders_or_names(header, pattern):
    for row, (name, series) in enumerate(zip(["calm"] * 4 + ["storm"] * 2, VALUES, strict=True)):
        path = Path("data", pattern.format(name=name, row=row))
        path.parent.mkdir(parents=True, exist_ok=True)
        above = path.read_text() if path.exists() else header
        path.write_text(f"{above}\n{','.join(map(str, series))}".strip())
    data = read_images("data", signals=True)
    assert data.class_counts == {"calm": 4, "storm": 2}
    assert values(data) == pytest.approx(VALUES, abs=1e-5)
