"""Classifiers that never saw noise: their preprocessing, and softmax or sigmoid."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

import driftguide
from driftguide import CleanClassifier, InputError
from driftguide.checkpoints.hub_classifier import read_hub_classifier
from driftguide.data.pixels import to_pil
from driftguide.guidance.guides import Goal
from driftguide.networks.resize import resize
from tests.helpers import assert_same, bar_logits, randomised

IMAGE = torch.randint(60, 196, (3, 12, 17), generator=torch.Generator().manual_seed(0)) / 127.5 - 1


def save_resnet(**options):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], **options)
    randomised(transformers.ResNetForImageClassification(config)).save_pretrained("resnet")
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}
    Path("resnet/preprocessor_config.json").write_text(json.dumps(processor))
    return "resnet"


def assert_takes_its_own_inputs(folder):
    ours = read_hub_classifier(folder).network
    theirs = ours.processor(images=to_pil(IMAGE), return_tensors="pt")
    assert_same(ours.preprocess(IMAGE[None]), theirs["pixel_values"], atol=0.025)
    image = IMAGE.clone().requires_grad_()
    assert_same(ours(image[None]), ours.network(**theirs).logits, atol=0.02)
    assert torch.autograd.grad(ours(image[None]).sum(), image)[0].abs().sum() > 0


@pytest.mark.parametrize("resample", Image.Resampling, ids=lambda kind: kind.name)
@pytest.mark.parametrize("size", [(5, 40), (31, 7), (12, 17)], ids=str)
def test_the_resize_is_pillows(resample, size):
    theirs = Image.fromarray(IMAGE[0].numpy()).resize(size[::-1], resample)
    assert_same(resize(IMAGE, size, resample)[0], torch.tensor(np.array(theirs)), atol=1e-6)


def test_no_gradient_passes_through_torchs_resize():
    class NoInterpolation(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            assert "upsample" not in str(function), "MPS has no backward pass for it"
            return function(*arguments, **options or {})

    classifier, image = read_hub_classifier(save_resnet()), IMAGE[None].clone().requires_grad_()
    with torch.inference_mode():
        classifier(IMAGE[None])
    with NoInterpolation():
        classifier(image).sum().backward()
    assert image.grad.abs().sum() > 0


@pytest.mark.parametrize(
    "options",
    [{"num_labels": 1}, {"num_labels": 3, "problem_type": "multi_label_classification"}, {"num_labels": 3}],
    ids=str,
)
def test_a_classs_probability_is_that_of_transformers_pipeline(options):
    classifier = read_hub_classifier(save_resnet(**options))
    network, processor = classifier.network.network, classifier.network.processor
    pipeline = transformers.pipeline("image-classification", network, image_processor=processor, device="cpu")
    theirs = {row["label"]: row["score"] for row in pipeline(to_pil(IMAGE))}["LABEL_0"]
    assert float(classifier.score(IMAGE[None], Goal(0)).exp()) == pytest.approx(theirs, abs=2e-3)
    assert float(classifier.score(IMAGE[None], Goal(avoid=[0])).exp()) == pytest.approx(1 - theirs, abs=2e-3)


def test_independent_classes_multiply():
    chances = torch.tensor([[0.9, 0.6, 0.3, 0.2]])
    classifier = CleanClassifier(lambda _: chances.logit(), list("abcd"), multi_label=True)
    found = classifier.score(IMAGE[None], Goal(0, {0: 0.5, 1: 0.5}, [2, 3])).exp()
    assert float(found) == pytest.approx(0.9 * (0.9 * 0.6) ** 0.5 * 0.7 * 0.8)


def test_one_logit_steers(trained):
    standing = CleanClassifier(lambda x0: bar_logits(x0).diff()[:, 0], ["down"])
    model = driftguide.load(trained, classifier=standing, device="cpu")
    wanted, avoided = (model.sample(n=12, steps=12, **{aim: "down"}) for aim in ("classes", "avoid"))
    assert bar_logits(wanted.images).argmax(1).float().mean() > 0.9
    assert bar_logits(avoided.images).argmax(1).float().mean() < 0.1


def test_one_logit_is_distilled(trained, bars):
    standing = CleanClassifier(lambda x0: bar_logits(x0).diff(), ["down"])
    result = driftguide.distil(trained, standing, "student", data=bars, steps=1, device="cpu")
    assert result["classes"] == ["down", "any other"]


def test_a_regression_is_no_classifier():
    with pytest.raises(InputError, match="no probabilities"):
        read_hub_classifier(save_resnet(num_labels=3, problem_type="regression"))


def test_siglip2_takes_patches():
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Siglip2Config(vision_config=tower | {"patch_size": 4, "num_patches": 16})
    randomised(transformers.Siglip2ForImageClassification(config)).save_pretrained("siglip")
    processor = {"image_processor_type": "Siglip2ImageProcessor", "patch_size": 4, "max_num_patches": 27}
    Path("siglip/preprocessor_config.json").write_text(json.dumps(processor))
    assert_takes_its_own_inputs("siglip")


@pytest.mark.parametrize(
    "preparation",
    [
        {"input_size": (3, 32, 32), "crop_pct": 0.9, "interpolation": "bicubic"},
        {"input_size": (3, 32, 32), "crop_pct": 0.8, "crop_mode": "squash", "interpolation": "bilinear"},
        {"input_size": (3, 40, 32), "crop_pct": 0.875},
    ],
    ids=str,
)
def test_timm_classifiers_load(preparation):
    timm = pytest.importorskip("timm")
    network = timm.create_model("test_resnet", num_classes=2, pretrained_cfg_overlay=preparation)
    names = {"label_names": ["cat", "dog"]}
    timm.models._hub.save_for_hf(randomised(network), "saved", names, safe_serialization=True)
    assert_takes_its_own_inputs("saved")
    assert driftguide.load("fashion", classifier="saved", device="cpu").classes == ["cat", "dog"]


def test_without_timm_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    Path("config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": {}}))
    with pytest.raises(InputError, match=r"driftguide\[timm\]"):
        driftguide.load("fashion", classifier=".")
