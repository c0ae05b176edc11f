"""A table comes back as it was written, with a number in each gap."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest

import driftguide
from driftguide import InputError
from tests.released.format2 import cases

QUICK = {"steps": 2, "precision": "float32"}
ARFF = "% A comment's line\n@relation toy\n{}@attribute class {{a,'b, c'}}\n\n@data\n"
STEPS = "".join(f"@attribute t{step} numeric\n" for step in range(6))
# Each § is a gap: the channels, what stands in it, the pattern of what fills it, and the table.
TABLES = {
    "plain.csv": (
        *(1, "", r"-?\d+\.\d\d"),
        'id,t1,t2,t3,t4,t5,t6,label\n007,0,1e3,§,900.25,+800,700,"a, b"\n\n,,,,,,,\n008,1,2,3,4,5,6.5,c\n',
    ),
    "title.csv": (
        *(1, "NaN", r"-?\d+"),
        "\ufeffMeters,,,,,,\r\n\r\nid,t1,t2,t3,t4,t5,t6\r\nä,§,§,§,§,§,§\r\nb, 900, 800, §, 1000, 900, 1100",
    ),
    "german.csv": (
        1,
        "",
        r"-?\d+,\d",
        "Zähler;t1;t2;t3;t4;t5;t6\nA;1.116,5;939;§;900;800;§\nB;1;2;3;4;5;6\n",
    ),
    "quoted.csv": (1, "", r'"-?\d+,\d"', 't1,t2,t3,t4,t5,t6\n"900,5",§,"800,5","700,5","900,5","600,5"\n'),
    "sorted.tsv": (1, "?", r"-?\d+", "t1\tt10\tt11\tt12\tt8\tt9\n900\t§\t800\t700\t1200\t1000\n"),
    "numpy.txt": (1, "nan", r"-?\d+\.\d", "§ § § § § §\n900.5  800.5 § 700.5 1200.5 1000.5\n"),
    "channels.csv": (
        *(2, "", r"-?\d+"),
        "x1,y1,x2,y2,x3,y3,x4,y4,x5,y5,x6,y6\n900,§,800,700,§,900,800,700,900,800,700,1300\n",
    ),
    "Toy_TEST.ts": (
        *(2, "?", r"-?\d+"),
        "#a: b, c\n@classLabel true a b\n@data\n900,§,800,700,900,800:900,800,700,900,800,§:a\n",
    ),
    "flat.arff": (1, "?", r"-?\d+", ARFF.format(STEPS) + "900,§,800,700,900,800,a\n%\n\n9,8,7,9,8,§,a\n"),
    "nested.arff": (
        *(2, "?", r"-?\d+"),
        ARFF.format(f"@attribute all relational\n{STEPS}@end all\n")
        + "'§,900,800,700,900,800\\n900,800,700,900,800,§',a\n",
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_only_the_gaps_change(name, series):
    channels, gap, number, table = TABLES[name]
    encoding = "cp1252" if name == "german.csv" else "utf-8"
    Path(name).write_bytes(table.replace("§", gap).encode(encoding))
    manifest = driftguide.edit(name, series[channels], "out", **QUICK)
    assert {record["file"] for record in manifest["edits"]} == {f"images/{name}"}
    result = Path("out/images", name)
    assert re.fullmatch(number.join(map(re.escape, table.split("§"))), result.read_bytes().decode(encoding))
    read_back = driftguide.read_images(result, signals=True)
    values = np.stack([read_back.picture(index).pixels[0].T for index in range(len(read_back))])
    np.testing.assert_allclose(values, np.load("out/samples.npy"), atol=0.5)


def test_given_values_come_back_exactly_in_python_and_in_arrays(series):
    given = np.array([[[0, 0.1, np.nan, 1000.123456789, 900, 800]], [[1100, 0, 900, 800, 700, 600]]])
    known = ~np.isnan(given)
    assert np.array_equal(series[1].edit(given, **QUICK).images.numpy()[known], given[known].astype("f4"))
    np.save("gaps.npy", given)
    series[1].edit("gaps.npy", **QUICK).save("out")
    assert np.array_equal(np.load("out/images/gaps.npy")[known], given[known])
    assert np.array_equal(np.load("out/samples.npy")[known], given[known].astype("f4"))


def test_every_table_of_a_folder_is_edited(series):
    names = ["more/b.tsv", "test.csv", "train.csv", "week.csv"]
    Path("in/more").mkdir(parents=True)
    for name in names:
        Path("in", name).write_text("t1,t2,t3,t4,t5,t6\n900,,800,700,900,800\n")
    records = driftguide.edit("in", series[1], "out", **QUICK)["edits"]
    assert [record["file"] for record in records] == [f"images/{name}" for name in names]


def test_each_answer_is_a_table_of_its_own(series):
    Path("a.csv").write_text("t1,t2,t3,t4,t5,t6\n900,,800,700,900,800\n900,800,800,700,,800\n")
    driftguide.edit("a.csv", series[1], "out", n=2, batch_size=3, **QUICK)
    tables = [np.loadtxt(f"out/images/a-{turn}.csv", delimiter=",", skiprows=1) for turn in (1, 2)]
    np.testing.assert_allclose(np.stack(tables, 1).reshape(4, 1, 6), np.load("out/samples.npy"), atol=0.5)
    assert sorted(path.name for path in Path("out/images").iterdir()) == ["a-1.csv", "a-2.csv"]


def test_a_table_in_other_units_is_refused_but_not_one_odd_series(series):
    table = np.random.default_rng(0).normal(1000, 400, (8, 1, 6))
    table[0] *= 10
    assert len(series[1].edit(table, method="noise", **QUICK)) == 8
    with pytest.raises(InputError, match="units of its training data"):
        series[1].edit(table * 10, method="noise", **QUICK)


def test_the_labels_of_samples_have_their_targets(tmp_path):
    cases.unpack(tmp_path)
    model, _, arguments = cases.REQUESTS["series number"]
    manifest = driftguide.sample(cases.load(model), "out", **arguments, precision="float32")
    with Path("out/labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    (name,) = arguments["targets"]
    assert [float(row[name]) for row in rows] == [targets[name] for targets in manifest["targets"]]
