"""The plain remedies, the verdict, and the choice of classes, folds and look-alikes."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import NearestNeighbors

from driftguide import ImageSet, InputError
from driftguide.augmenting.scoring_data import Subjects, folds
from driftguide.augmenting.shortage import classes_to_fill, shortage
from driftguide.augmenting.starts import Start, look_alikes
from driftguide.augmenting.worth import worth
from driftguide.evaluation.downstream import Labelled, SmallNetwork, smote, warps
from driftguide.recipes.augmenting import Edit

LABELS = torch.tensor([0] * 200 + [1] * 20)


def labelled(**counts):
    names = [name for name, count in counts.items() for _ in range(count)]
    return ImageSet.from_tensor(torch.zeros(len(names), 1, 8, 8), names)


def learners(rng, rare_recall):
    """Five seeds of a learner. As real ones do, they mostly agree on which items are hard."""
    ease = rng.random(len(LABELS)) + 0.05 * rng.standard_normal((5, len(LABELS)))
    return torch.from_numpy(ease) < torch.where(LABELS == 1, rare_recall, 0.9)


def test_rare_classes_are_filled_up_to_a_typical_common_one():
    data = labelled(a=100, b=60, c=70, d=49, e=3)
    assert shortage(data, classes_to_fill(data, None)) == {"d": 21, "e": 67}
    assert shortage(data, classes_to_fill(data, "E")) == {"e": 67}
    assert shortage(data, classes_to_fill(data, "all")) == {"b": 40, "c": 30, "d": 51, "e": 97}
    with pytest.raises(InputError, match="nothing to add to a,"):
        classes_to_fill(data, ["a", "e"])
    with pytest.raises(InputError, match=r"No class has under half .*\(a: 10, b: 5\)"):
        classes_to_fill(labelled(a=10, b=5), None)


def test_a_fold_holds_out_a_part_of_each_class_but_never_its_only_item():
    ((training, scored),) = folds(labelled(a=30, b=6, c=1), ["b", "c"], 0)
    assert scored.class_counts == {"a": 10, "b": 2, "c": 0}
    assert sorted([*training.rows["index"], *scored.rows["index"]]) == list(range(37))
    with pytest.raises(InputError, match="only one item of c"):
        folds(labelled(a=30, c=1), ["c"], 0)


def test_folds_keep_each_subject_together_and_every_class_learnable():
    data = labelled(a=30, b=6, c=4)
    subjects = np.array([*map(str, np.arange(36) % 12), "0", "0", "0", "0"])
    for seed in range(10):
        ((training, scored),) = folds(data, ["b", "c"], seed, Subjects("patient", subjects.tolist()))
        assert set(subjects[training.rows["index"]]).isdisjoint(subjects[scored.rows["index"]])
        assert (training.class_counts["c"], scored.class_counts["b"]) == (4, 2)
        assert 7 <= scored.class_counts["a"] <= 12


def test_examples_take_turns_to_choose_the_nearest_free_look_alike():
    examples, others = torch.tensor([[0.0], [1.0]]), torch.tensor([[9.0], [0.4], [-3.0], [2.0]])
    assert look_alikes(examples, others, 6).tolist() == [1, 3, 2, 0, 1, 3]


def starts(edit, *items):
    return torch.stack([Start(edit, 0, 1, seed).planes(items.__getitem__) for seed in range(200)])


def test_a_collage_keeps_each_items_pixels_in_a_few_large_regions():
    masks = starts(Edit(0.3, 0.1, 1, is_collage=True), torch.zeros(2, 24, 32), torch.ones(2, 24, 32))
    shares = (masks > 0.5).float().mean((1, 2, 3))
    assert torch.equal(masks[:, 0], masks[:, 1])
    assert shares.quantile(torch.tensor([0, 0.5, 1])).tolist() == pytest.approx([0, 0.3, 0.6], abs=0.04)
    assert ((masks - masks.round()).abs() < 0.1).float().mean() > 0.7
    assert max(ndimage.label(mask > 0.5)[1] for mask in masks[:, 0].numpy()) <= 5


def test_another_tone_keeps_black_and_the_order_of_grays():
    ramp = torch.linspace(-1, 1, 9).expand(3, 1, 9)
    toned = starts(Edit(0, 0.1, 1, varies="tone"), ramp, ramp)
    assert (toned[..., 0].max(), toned.max()) == (-1, 1)
    assert toned.diff().min() >= 0
    middle = toned[:, :, 0, 4]
    assert float(middle.median()) == pytest.approx(0, abs=0.1)
    assert middle.mean(1).std() > middle.std(1).mean() > 0.05


def test_a_warp_moves_all_channels_together_and_scales_each_alone():
    torch.manual_seed(0)
    peak = 1 - (torch.arange(201) - 100).abs().clamp(max=20) / 20
    heights, times = warps(peak.expand(1, 2, 1, 201), 500)[:, :, 0].max(2)
    assert (times[:, 0] - times[:, 1]).abs().max() <= 1
    assert float(times.float().std()) == pytest.approx(0.03 * 200, rel=0.15)
    assert heights.T.cov().flatten().tolist() == pytest.approx([0.15**2, 0, 0, 0.15**2], abs=0.004)


def test_smote_lies_between_a_member_and_one_of_its_five_neighbours():
    torch.manual_seed(0)
    members = torch.randn(12, 8)
    neighbours = NearestNeighbors(n_neighbors=5).fit(members).kneighbors(return_distance=False)
    for number, point in enumerate(smote(members[:, None, None], 24).flatten(1)):
        own, others = members[number % 12], members[neighbours[number % 12]]
        detours = (point - own).norm() + (others - point).norm(dim=1) - (others - own).norm(dim=1)
        assert detours.min() < 1e-5 < (point - own).norm()


def test_class_weights_move_the_networks_answer_to_even_odds(monkeypatch):
    monkeypatch.setattr(SmallNetwork, "STEPS", 60)
    torch.manual_seed(0)
    alike = Labelled(torch.randn(10 * len(LABELS), 1, 1, 1), LABELS.repeat(10))
    network = SmallNetwork()
    for remedy, odds in ((network.with_samples, 20 / 220), (network.remedies["class_weights"], 0.5)):
        predict = network.fit(alike, remedy, torch.device("cpu"))
        assert float(predict(alike.planes)[:, 1].mean()) == pytest.approx(odds, abs=0.08)


def test_samples_help_only_if_they_clearly_beat_the_best_baseline():
    rng = np.random.default_rng(0)
    hits = {"real": learners(rng, 0.2), "augmented": learners(rng, 0.99), "smote": learners(rng, 0.4)}
    found = worth([hits], LABELS)
    expected = np.mean(
        [balanced_accuracy_score(LABELS, LABELS.where(row, 1 - LABELS)) for row in hits["smote"]]
    )
    assert found["balanced_accuracy"]["smote"] == pytest.approx(expected, abs=1e-4)
    assert (found["helps"], found["best_baseline"]) == (True, "smote")
    assert not worth([hits | {"jitter": hits["augmented"]}], LABELS)["helps"]


def test_the_error_of_the_gain_is_its_spread_over_other_test_items():
    rng = np.random.default_rng(0)
    found = [
        worth([{"real": learners(rng, 0.6), "augmented": learners(rng, 0.6)}], LABELS) for _ in range(200)
    ]
    spread = np.std([one["gain"] for one in found])
    assert np.mean([one["gain_error"] for one in found]) == pytest.approx(spread, rel=0.15)
    assert np.mean([one["helps"] for one in found]) < 0.05
