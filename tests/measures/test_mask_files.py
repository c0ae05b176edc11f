from pathlib import Path

import pytest

from driftguide import InputError
from driftguide.evaluation.mask_files import find_masks
from tests.helpers import flat, save_image

# The same stem in two folders, for which `edit` gives the maps longer names.
TWINS = [{"source": "a/x.png", "map": "a-x"}, {"source": "b/x.png", "map": "b-x"}]


def found(records, *names):
    for name in names:
        save_image(Path("masks", name), flat(255))
    return [path and path.relative_to("masks").as_posix() for path in find_masks(records, Path("masks"))]


def test_a_mask_may_have_a_suffix_and_lie_in_any_folder():
    records = [{"source": f"a/{stem}.png", "map": stem} for stem in "xyz"]
    assert found(records, "X_mask.png", "other/y_gt.png") == ["X_mask.png", "other/y_gt.png", None]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a/x.png", "b/x.png"], ["a/x.png", "b/x.png"]),
        (["b/x.png"], [None, "b/x.png"]),
        (["a-x.png"], ["a-x.png", None]),
    ],
)
def test_images_with_one_stem_keep_their_own_masks(names, expected):
    assert found(TWINS, *names) == expected


def test_a_mask_that_fits_two_images_is_refused():
    with pytest.raises(InputError, match=r"call it a-x\.png"):
        found(TWINS, "x.png")
