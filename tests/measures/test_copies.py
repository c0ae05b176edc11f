from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import driftguide
from driftguide.evaluation.copies import find_copies
from driftguide.evaluation.nearest import TrainingIndex


def pictures(count, seed, shape=(3, 24, 20)):
    """Smooth, and of every contrast, so that some lie close to many others."""
    rng = torch.Generator().manual_seed(seed)
    coarse = torch.randn(count, shape[0], 6, 6, generator=rng) * torch.rand(count, 1, 1, 1, generator=rng)
    return (0.6 * F.interpolate(coarse, shape[1:], mode="bicubic")).tanh()


def as_set(images):
    return driftguide.ImageSet.from_tensor(images, [None] * len(images))


TRAINING = pictures(200, 0)
INDEX = TrainingIndex(as_set(TRAINING))


@settings(max_examples=20)
@given(st.integers(0, 199), st.booleans(), st.integers(-2, 2), st.integers(-2, 2))
def test_a_moved_copy_is_at_no_distance_from_its_source(index, mirrored, down, across):
    image = TRAINING[index].flip(2) if mirrored else TRAINING[index]
    nearest = INDEX.nearest(as_set(image.roll((down, across), (1, 2))[None]), 3)
    assert (nearest.indices[0, 0], nearest.distances[0, 0]) == (index, 0)


@pytest.mark.parametrize("has_held_out", [True, False])
def test_noisy_copies_are_counted_and_fresh_images_are_not(has_held_out):
    vivid = TRAINING[TRAINING.std((1, 2, 3)) > 0.25][:10]
    noise = 0.03 * torch.randn(vivid.shape, generator=torch.Generator().manual_seed(0))
    samples = torch.cat([vivid.flip(3).roll(2, 2) + noise, pictures(60, 1)])
    copies = find_copies(as_set(samples), as_set(TRAINING), as_set(pictures(60, 2)) if has_held_out else None)
    assert copies.found.tolist() == [True] * 10 + [False] * 60
    assert copies.check["real_copies"] == 0


def test_duplicates_among_the_training_images_hide_no_copy():
    training = as_set(TRAINING[:10].repeat(6, 1, 1, 1))
    assert find_copies(as_set(TRAINING[8:12]), training, None).found.tolist() == [True, True, False, False]


def test_eval_counts_them(cli, dino):
    for name, images in (("training", TRAINING), ("made", torch.cat([TRAINING[:2].flip(3), pictures(5, 1)]))):
        for index, image in enumerate(images):
            (folder := Path(name)).mkdir(exist_ok=True)
            driftguide.to_pil(image).save(folder / f"{index}.png")
    said = cli("eval", "made", "--reference", "training", "--features", dino).out
    assert "2 of 7 samples copy a training image, as do 0 of 200 real images." in said
    assert driftguide.evaluate("made", "training", features=dino)["copies"] == 2


def test_a_neighbour_that_agrees_only_in_its_thumbnail_makes_no_copy():
    checks = 0.8 * (torch.arange(32)[:, None] + torch.arange(32)).remainder(2).mul(2).sub(1)
    training = torch.cat(
        [checks.expand(1, 1, -1, -1), torch.linspace(0.1, 0.12, 8)[:, None, None, None].expand(-1, 1, 32, 32)]
    )
    nearest = TrainingIndex(as_set(training)).nearest(as_set(torch.zeros(1, 1, 32, 32)), 5)
    assert 0 not in nearest.indices
