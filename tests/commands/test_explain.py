from pathlib import Path

import pytest
from PIL import Image

from driftguide import InputError
from driftguide.data.points import read_points


def table(text):
    Path("points.csv").write_text(text, encoding="utf-8")
    return read_points("points.csv", 0)


def test_guidance_on_the_mixture_is_learned_and_drawn(cli):
    result = cli("explain", "mixture", "--steps", 200, "--class", "C", "--out", "out", "--json").json
    rates = {row["scale"]: row["class_rate"] for row in result["guidance"]}
    assert rates[0] == pytest.approx(1 / 3, abs=0.08)
    assert 0.7 < rates[1] < rates[10]
    assert {path.name for path in Path("out").iterdir()} == set(result["files"])
    assert len(result["files"]) == 6
    assert Image.open("out/reverse.gif").n_frames > 20


def test_unlabelled_points_have_no_guidance(cli):
    Path("points.csv").write_text("1,2\n3,5\n4,4\n")
    run = cli("explain", "points.csv", "--steps", 2, "--json")
    assert "no labels" in run.err
    assert "guidance.png" not in run.json["files"]


@pytest.mark.parametrize(
    "text",
    [
        "x,y,label\n1.5,2,cat\n-3,4e1,dog\n",
        "1.5,2,cat\n-3,40,dog",
        "\ufeffMy points\r\n\r\nX;Y;Class\r\n1,5;2;cat\r\n;;\r\n-3;40;dog\r\n",
        "label\ty\tx\ncat\t2\t1.5\ndog\t40\t−3\n",
        ",width,height,species\n0,1.5,2,cat\n1,-3,40,dog\n",
        "1.5 2 cat\n-3 40 dog\n",
        "# x y label\n1.5 2 cat\n-3 40 dog\n",
        '"x" "y" "label"\n"1" 1.5 2 "cat"\n"2" -3 40 "dog"\n',
        "y,x,label\nmm,mm,\n2,1.5,cat\n40,-3,dog\n",
        "width,height,species\nmm,mm,\n1.5,2,cat\n-3,40,dog\n",
        "0,1,label\n1.5,2,cat\n-3,40,dog\n",
        ",0,1,2\n0,1.5,2,cat\n1,-3,40,dog\n",
    ],
)
def test_tables_as_people_save_them(text):
    points = table(text)
    assert (points.xy.tolist(), points.labels.tolist()) == ([[1.5, 2], [-3, 40]], [0, 1])
    assert points.classes == ["cat", "dog"]


def test_minus_one_is_a_class_only_beside_plus_one():
    assert sorted(table("1,2,-1\n3,5,1\n4,4,1\n").classes) == ["-1", "1"]
    assert table("1,2,-1\n3,5,0\n4,4,1\n").labels.tolist() == [-1, 0, 1]


def test_zero_and_one_are_a_point_among_whole_numbers():
    assert [len(table(f"0,1\n{x},2\n3,5\n").xy) for x in ("1", "1.5")] == [3, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n1,2\n3,oops\n", "row 3: 'oops'"),
        ("x,y\n3,oops\n1,2\n4,5\n", "row 2: 'oops'"),
        ("a,b,c,d\n1,2,3,4\n2,3,4,5\n", "Cannot tell"),
        ("x,y\n1,2\n1,3\n", "do not spread"),
        ("just words\n", "two numbers"),
    ],
)
def test_bad_tables_name_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        table(text)


def test_a_trajectory_changes_no_image(cli, trained):
    cli("sample", trained, "--class", "all", "-n", 5, "--steps", 4, "--out", "plain")
    cli("sample", trained, "--class", "all", "-n", 5, "--steps", 4, "--out", "drawn", "--trajectory")
    assert Path("plain/grid.png").read_bytes() == Path("drawn/grid.png").read_bytes()
    assert Image.open("drawn/trajectory.png").height > 8 * 96
    assert Image.open("drawn/trajectory.gif").n_frames == 4
