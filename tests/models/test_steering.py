import json
from pathlib import Path

import pytest
import torch
from transformers import ResNetConfig, ResNetForImageClassification

import driftguide
from driftguide import CleanClassifier, CleanGuide, InputError
from driftguide.checkpoints.hub_classifier import read_hub_classifier
from driftguide.data.pixels import quantise
from tests.helpers import assert_same, bar_logits

LABELS = ["tabby, tabby cat", "tiger cat", "crane", "crane", "red fox, cat"]
NORMALISED = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
PROCESSORS = [
    {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "crop_pct": 0.875, "resample": 3},
    {"image_processor_type": "ViTImageProcessor", "size": {"height": 24, "width": 40}, "resample": 2},
    {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 40}, "crop_size": 32},
]
ORDINARY = CleanClassifier(bar_logits, ["across", "down"])


def save_resnet(folder, processor):
    config = ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], id2label=dict(enumerate(LABELS)))
    ResNetForImageClassification(config).save_pretrained(folder)
    Path(folder, "preprocessor_config.json").write_text(json.dumps(processor | NORMALISED))
    return folder


def share_down(samples):
    return float(bar_logits(samples.images).argmax(1).float().mean())


@pytest.mark.parametrize("processor", PROCESSORS)
def test_preprocessing_is_the_processors_own(processor):
    network = read_hub_classifier(save_resnet("resnet", processor)).network
    image = (torch.randint(60, 196, (3, 12, 16)) / 127.5 - 1).requires_grad_()
    theirs = network.processor(images=quantise(image.detach()), return_tensors="pt")["pixel_values"]
    assert_same(network.preprocess(image[None]), theirs, atol=0.025)
    assert torch.autograd.grad(network(image[None]).sum(), image)[0].abs().sum() > 0


def test_a_gray_classifier_guides(trained):
    config = ResNetConfig(num_channels=1, embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=2)
    ResNetForImageClassification(config).save_pretrained("gray")
    processor = PROCESSORS[1] | {"image_mean": [0.5], "image_std": [0.5]}
    Path("gray/preprocessor_config.json").write_text(json.dumps(processor))
    model = driftguide.load(trained, classifier="gray", device="cpu")
    assert not torch.equal(*(model.sample(name, 1, steps=2).images for name in model.classes))
    assert (
        model.sample(n=1, steps=1).manifest["batch_size"],
        driftguide.inspect(model)["classifier"]["kind"],
    ) == (16, "ordinary")


def test_running_out_of_memory_names_the_remedy(model):
    def greedy(x, level):
        raise torch.OutOfMemoryError

    with pytest.raises(InputError, match="Lower `batch_size`"):
        model.sample(n=1, guide=greedy)


def test_preprocessing_that_is_not_copied_is_refused():
    with pytest.raises(InputError, match="more than a resize"):
        read_hub_classifier(save_resnet("resnet", {"image_processor_type": "MobileViTImageProcessor"}))


def test_a_hub_classifier_guides_by_its_own_names(cli, trained):
    def run(name, code=0):
        return cli("sample", trained, "--classifier", "resnet", "--class", name, "-n", 1, "--json", code=code)

    save_resnet("resnet", PROCESSORS[0])
    assert run("Tabby Cat").json["classes"] == ["tabby, tabby cat"]
    assert run("crane (3)").json["settings"]["through_denoiser"] is True
    assert "Unknown class 'lion'" in run("lion", code=2).err
    assert "distil" in cli("convert", trained, "--classifier", "resnet", "--out", "out", code=2).err


@pytest.mark.parametrize("through", [True, False])
def test_a_classifier_that_never_saw_noise_steers(trained, through):
    model = driftguide.load(trained, classifier=ORDINARY, device="cpu")
    across, down = (model.sample(name, 12, through_denoiser=through) for name in model.classes)
    assert share_down(across) < 0.1 < 0.9 < share_down(down)
    assert_same(
        model.sample("down", 2, through_denoiser=through, batch_size=1).images, down.images[:2], atol=0.02
    )


def test_own_guides_have_weights(model):
    standing = CleanGuide(lambda x0: bar_logits(x0).log_softmax(1)[:, 1])
    lying = CleanGuide(lambda x0: bar_logits(x0).log_softmax(1)[:, 0])
    assert share_down(model.sample(n=12, guide=[(standing, 1.0), (lying, 0.0)])) > 0.9
    assert share_down(model.sample(n=12, guide=[(standing, 0.0), (lying, 1.0)])) < 0.1


def test_blend_and_avoid(cli, model, trained):
    plain = model.sample("down", 3, directions=0).images
    assert_same(model.sample(n=3, avoid="across").images, plain, atol=0.01)
    assert_same(model.sample(n=3, blend={"down": 5}).images, plain)
    result = cli("sample", trained, "--blend", "down=3", "--blend", "ACROSS", "-n", 1, "--json").json
    assert result["blend"] == {"down": 0.75, "across": 0.25}
    for arguments, cause in {
        ("--class", "down", "--avoid", "down"): "both asked for and avoided",
        ("--avoid", "all"): "leaves nothing",
        ("--blend", "down=-1"): "above 0",
        ("--blend", "down=much"): "NAME=WEIGHT",
        ("--class", "down", "--particles", 4): "belongs to the sampler smc",
        ("--sampler", "smc"): "Give --class",
        ("--class", "down", "--through-denoiser"): "never saw noise",
    }.items():
        assert cause in cli("sample", trained, *arguments, code=2).err


def test_the_particle_sampler_on_images(model):
    options = {"sampler": "smc", "particles": 4, "steps": 10}
    samples = model.sample("down", 10, **options)
    assert share_down(samples) >= 0.8
    assert samples.manifest["network_calls"] == 40
    assert 1 <= samples.manifest["effective_sample_size"] < 4
    assert_same(model.sample("down", 2, batch_size=1, **options).images, samples.images[:2], atol=1e-3)


def test_distilling_needs_no_labels_and_resumes(trained):
    options = {"n": 40, "device": "cpu", "preview_every": 0}
    driftguide.distil(trained, ORDINARY, "student", steps=2, **options)
    (saved,) = Path("student/classifier-training/samples").iterdir()
    written = saved.stat().st_mtime_ns
    result = driftguide.distil(trained, ORDINARY, "student", steps=90, **options)
    assert (result["classes"], saved.stat().st_mtime_ns) == (["across", "down"], written)
    student = driftguide.load("student", device="cpu")
    across, down = (share_down(student.sample(name, 40, cap=0.6)) for name in ("across", "down"))
    assert across < 0.2 < 0.8 < down
    assert driftguide.inspect(student)["origins"]["directions"] == "the classifier's file"
    with pytest.raises(InputError, match="to distil has changed"):
        driftguide.distil(trained, CleanClassifier(bar_logits, ["a", "b"], "other"), "student", **options)
    with pytest.raises(InputError, match="noise-aware already"):
        driftguide.distil(trained, trained, "other", **options)


def test_a_feature_head_is_distilled_from_given_images(trained, bars):
    result = driftguide.distil(
        trained, ORDINARY, "head", classes="down", data=bars, kind="feature-head", steps=2, device="cpu"
    )
    assert (result["kind"], result["classes"]) == ("feature-head", ["down", "any other"])
    assert not Path("head/classifier-training/samples").exists()
