from pathlib import Path

import pytest

from driftguide import InputError
from driftguide.evaluation.mask_files import find_masks
from tests.helpers import flat, save_image

# The same stem in two folders, for which `edit` gives the maps longer names.
TWINS = [{"source": "a/x.png", "map": "a-x"}, {"source": "b/x.png", "map": "b-x"}]


def found(records, *names, inputs=()):
    for name in names:
        save_image(Path("masks", name), flat(255))
    each = find_masks(records, Path("masks"), inputs)
    return [" ".join(path.relative_to("masks").as_posix() for path in paths) or None for paths in each]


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


@pytest.mark.parametrize("inputs", [["a/x.png", "b/x.png"], ["a", "b"]])
def test_images_with_one_stem_keep_their_own_masks_when_given_apart(inputs):
    records = [{"source": "x.png", "map": f"x-{number}"} for number in range(2)]
    assert found(records, "b/x_mask.png", inputs=inputs) == [None, "b/x_mask.png"]
    assert found(records, "a/x_mask.png", inputs=inputs) == ["a/x_mask.png", "b/x_mask.png"]


def test_a_sound_image_does_not_get_the_mask_of_its_namesake():
    for folder in ("good", "crack"):
        save_image(Path("test", folder, "x.png"), flat(9))
    records = [{"source": f"{stem}.png", "map": stem} for stem in "xy"]
    assert found(records, "crack/x_mask.png", "y.png", inputs=["test/good"]) == [None, "y.png"]


@pytest.mark.parametrize(
    "names",
    [
        ("1_mask.png", "1_mask_1.png"),
        ("1_0.png", "1_1.png"),
        ("1_crack.png", "1_hole.png"),
        ("1/0.png", "1/10.png"),
        ("cracks/1_gt.png", "holes/mask_1.png"),
    ],
)
def test_an_image_may_have_several_masks(names):
    records = [{"source": f"{stem}.png", "map": stem} for stem in ("1", "10")]
    assert found(records, *names) == [" ".join(names), None]
