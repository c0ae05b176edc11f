"""What tables of series and of points have in common."""

from pathlib import Path

import pytest

from driftguide import InputError, read_images
from driftguide.data.points import read_points


@pytest.mark.parametrize("mark", ["", "?", "NA", "nan", "#N/A", "<NA>", "null"])
def test_a_missing_value_is_a_gap_in_a_series(mark):
    Path("a.csv").write_text(f"0.5,1.5,2.5,3.5\n0.1,{mark},0.3,0.4\n")
    data = read_images("a.csv", signals=True, allow_gaps=True)
    assert data[1][0].isnan().flatten().tolist() == [False, True, False, False]


def test_a_table_of_nothing_but_headers_is_refused():
    Path("a.csv").write_text(",0,1\n,0,1\n")
    with pytest.raises(InputError, match="no row of numbers"):
        read_images("a.csv", signals=True)
    with pytest.raises(InputError, match="Cannot tell the points"):
        read_points("a.csv", 0)


def test_a_column_of_points_without_a_heading_is_named_by_its_number():
    Path("a.csv").write_text("a,b,,\n1.5,2,3,4\n")
    with pytest.raises(InputError, match="which has a, b, column 3, column 4"):
        read_points("a.csv", 0)
