"""The parts of a locator, each against something independent."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

import driftguide as dg
from driftguide.acceleration.attention import attention_by_heads
from driftguide.augmenting.transplants import Defect
from driftguide.backbones.backbone import Call
from driftguide.backbones.tiles import TiledBackbone
from driftguide.checkpoints.dinov2 import read_dinov2
from driftguide.evaluation.segmentation import average_precision, rank_auroc
from driftguide.locating.calibration import Calibration
from driftguide.networks.locator import Evidence
from driftguide.training.locator.folds import folds_of
from driftguide.training.locator.mask_level import mask_level
from driftguide.training.locator.painting import Painter
from driftguide.training.locator.sound_class import sound_class

seeds = st.integers(0, 1000)
sides = st.integers(1, 60)


def test_patch_features_are_those_of_transformers(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    shape = {"hidden_size": 16, "num_hidden_layers": 8, "num_attention_heads": 2, "image_size": 56}
    theirs = Dinov2Model(Dinov2Config(**shape)).eval().requires_grad_(False)
    for weight in theirs.parameters():
        weight.add_(0.1 * torch.randn_like(weight))
    theirs.save_pretrained(tmp_path)
    image = torch.randn(3, 42, 70)
    hidden = theirs(image[None], output_hidden_states=True).hidden_states
    expected = F.layer_norm(torch.stack([hidden[at][0, 1:] for at in (2, 4, 6, 8)], 1), (16,))
    torch.testing.assert_close(
        read_dinov2(str(tmp_path))(image), expected.view(3, 5, 4, 16), atol=0.01, rtol=0
    )


def test_attention_by_heads_is_torchs():
    qkv = torch.randn(3, 2, 4, 9, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(attention_by_heads(*qkv), F.scaled_dot_product_attention(*qkv))


@given(st.integers(1, 60), st.integers(1, 99))
def test_the_threshold_keeps_its_rate_of_false_alarms(count, percent):
    """Of count + 1 images that are alike, each is as likely as any other to be the new one."""
    flagged = 0
    for new in range(count + 1):
        others = [float(score) for score in range(count + 1) if score != new]
        calibration = Calibration(
            weights=(1, 1, 1), offset=0, sound_scores=others, novelty_mean=0, novelty_deviation=1
        )
        if percent * (count + 1) < 100:
            with pytest.raises(dg.InputError, match="Raise `false_alarms`"):
                calibration.threshold(percent / 100)
            return
        flagged += new > calibration.threshold(percent / 100)
    assert flagged == percent * (count + 1) // 100


def test_the_evidence_that_separates_gets_the_weight():
    torch.manual_seed(0)
    sound = [Evidence(*torch.randn(3, 1, 1)) for _ in range(200)]
    defective = [
        Evidence(*torch.randn(3, 1, 1) + torch.tensor([0, 0, 3.0]).view(3, 1, 1)) for _ in range(200)
    ]
    calibration = Calibration.fit(sound, defective)
    assert calibration.weights[2] > 3 * max(calibration.weights[:2])
    scores = np.array(list(map(calibration.score, sound)))
    assert (scores.mean(), scores.std(ddof=1)) == pytest.approx((0, 1), abs=1e-3)


@given(seeds)
def test_ranking_measures_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(-3, 4, (5, 6)).astype(np.float32)
    mask = rng.permutation(30).reshape(5, 6) < rng.integers(1, 30)
    assert average_precision(values, mask) == pytest.approx(
        average_precision_score(mask.ravel(), values.ravel())
    )
    assert rank_auroc(values[~mask], values[mask]) == pytest.approx(
        roc_auc_score(mask.ravel(), values.ravel())
    )


def test_masks_hold_real_defects_that_are_far_fainter_than_painted_ones():
    def logits(peak):
        values = torch.full((9, 9), -10.0)
        values[3:6] = peak - 4
        values[4] = peak
        return values

    painted = [(logits(11), logits(11) == 11)]
    assert 7 <= mask_level(painted, [logits(30)], []) < 11
    assert -10 < mask_level(painted, [logits(2), logits(3), logits(30)], []) < 2
    assert mask_level(painted, [], [logits(-1)] * 20) == -1


def test_pictures_of_one_part_share_a_fold():
    torch.manual_seed(0)
    parts = torch.randn(32, 4, 4, 4, 8)
    folds = np.reshape(
        folds_of([part + 0.1 * torch.randn_like(part) for _ in range(3) for part in parts]), (3, 32)
    )
    assert (folds == folds[0]).all()
    assert np.bincount(folds[0]).tolist() == [8] * 4


@given(seeds, sides, sides)
def test_a_painted_defect_lies_under_its_mask(seed, height, width):
    image = 0.4 + 0.1 * torch.rand(3, height, width, generator=torch.Generator().manual_seed(seed))
    painted, mask = Painter.for_images([image], np.random.default_rng(seed)).painted(image, image[:, :7])
    near = F.max_pool2d(mask[None].float(), 5, 1, 2)[0] > 0
    assert ((painted >= 0) & (painted <= 1)).all()
    assert ((painted - image).abs().amax(0)[~near] < 0.1).all()
    assert mask.any() == (not torch.equal(painted, image))


@given(seeds, st.integers(12, 60), st.integers(12, 60))
def test_a_pasted_defect_keeps_its_contrast_and_its_edge(seed, height, width):
    mask = torch.zeros(30, 30, dtype=torch.bool)
    mask[:3, 12:15] = True
    source = Defect(0.5 - 0.4 * mask[None], mask)
    pasted = source.pasted_on(torch.full((1, height, width), -0.2), np.random.default_rng(seed))
    assert pasted.mask[0].sum() == 3
    torch.testing.assert_close(pasted.planes, -0.2 - 0.4 * pasted.mask[None])


def test_only_the_tiles_of_a_mask_are_run(model):
    x = torch.randn(2, *model.image.at_size(30, 50).shape, generator=torch.Generator().manual_seed(0))
    mask = torch.zeros(30, 50, dtype=torch.bool)
    mask[5:9, 10:12] = True
    backbones = (TiledBackbone(model.backbone, 30, 50, within=within) for within in (None, mask))
    whole, part = (backbone.denoiser(Call())(x, model.schedule.level(100)).x0 for backbone in backbones)
    torch.testing.assert_close(part[..., mask], whole[..., mask], atol=1e-4, rtol=0)
    assert not part[..., 35:].any()


@pytest.mark.parametrize(
    ("names", "sound"),
    [
        (["NG", "OK"], "OK"),
        (["crack", "good", "hole"], "good"),
        (["Defect-free", "defective"], "Defect-free"),
        (["Cracked", "Non-cracked"], "Non-cracked"),
        (["plain", "scratched"], "plain"),
        (["bottle"], "bottle"),
        (["0", "1"], None),
        (["good", "ok"], None),
        (["defective"], None),
    ],
)
def test_the_sound_class_is_the_only_one_that_fits(names, sound):
    data = dg.ImageSet.from_tensor(torch.zeros(len(names), 1, 2, 2), names)
    assert sound_class(data, names[0]) == names[0]
    if sound:
        assert sound_class(data, None) == sound
    else:
        with pytest.raises(dg.InputError, match="Name it as `sound`"):
            sound_class(data, None)
