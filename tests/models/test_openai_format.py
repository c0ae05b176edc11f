import os
from pathlib import Path

import pytest
import torch

import driftguide
from driftguide import InputError, Schedule
from driftguide.checkpoints import openai_format
from driftguide.checkpoints.openai_flags import PRESETS, Flags
from driftguide.sampling.grids import respaced_grid
from driftguide.support.tensors import parameter_count
from tests.helpers import assert_same
from tests.models.openai_layout import openai_state

FLAGS = """MODEL_FLAGS="--image_size 8 --num_channels 32 --num_res_blocks 1 --attention_resolutions 4 \\
    --learn_sigma True --num_head_channels 16"
python scripts/classifier_sample.py $MODEL_FLAGS --noise_schedule=cosine --batch_size 4 \\
    --classifier_scale 2.5 --timestep_respacing 3 --model_path models/x.pt --use_fp16 True"""
AT_256 = (256, 2, (1, 1, 2, 2, 4, 4), (3, 4, 5))
PUBLISHED = {
    "64x64_diffusion": (64, (192, 3, (1, 2, 3, 4), (1, 2, 3)), 1000, 12, "cosine", 296),
    "128x128_diffusion": (128, (256, 2, (1, 1, 2, 3, 4), (2, 3, 4)), 1000, 4, "linear", 422),
    "256x256_diffusion": (256, AT_256, 1000, 16, "linear", 554),
    "512x512_diffusion": (512, (256, 2, (0.5, 1, 1, 2, 2, 4, 4), (4, 5, 6)), 1000, 16, "linear", 559),
    **dict.fromkeys(
        ("256x256_diffusion_uncond", "lsun_bedroom", "lsun_cat", "lsun_horse"),
        (256, AT_256, 0, 16, "linear", 553),
    ),
    "cifar10_uncond_50M_500K": (32, (128, 3, (1, 2, 2, 2), (1, 2)), 0, 4, "cosine", 53),
}


def on_meta(monkeypatch, name, *layout, **options):
    with torch.device("meta"):
        state = openai_state(*layout, **options)
    monkeypatch.setattr(openai_format, "read_tensors", lambda _: state)
    return openai_format.read_openai(Path(f"{name}.pt"), None)


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_published_model_has_its_shape(name, monkeypatch):
    side, layout, classes, middle_heads, schedule, millions = PUBLISHED[name]
    model = on_meta(monkeypatch, name, *layout, classes=classes, residual=side > 32)
    assert round(parameter_count(model.network) / 1e6) == millions
    assert (model.network.middle[0].attention.heads, model.spec.schedule.kind) == (middle_heads, schedule)
    assert (model.spec.schedule.timesteps, model.spec.network.time_scale) == ((1000, 1), (4000, 0.25))[
        side == 32
    ]
    assert (model.spec.image.shape, len(model.spec.classes or [])) == ((3, side, side), classes)


@pytest.mark.parametrize(("side", "millions"), [(64, 65), (128, 43), (256, 54), (512, 54)])
def test_each_published_classifier_has_its_shape(side, millions, monkeypatch):
    _, (_, _, multipliers, attention), *_ = PUBLISHED[f"{side}x{side}_diffusion"]
    depth = 4 if side == 64 else 2
    model = on_meta(
        monkeypatch, f"{side}x{side}_classifier", 128, depth, multipliers, attention, pool=(64, 1000)
    )
    assert round(parameter_count(model.network) / 1e6) == millions
    assert len(PRESETS) == len(PUBLISHED) + 4


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("openai")
    torch.save(openai_state(32, 1, (1, 2), (1,)), folder / "model.pt")
    torch.save(openai_state(32, 1, (1, 2), (1,), classes=3), folder / "labelled.pt")
    torch.save(openai_state(32, 1, (1, 2), (1,), pool=(16, 3)), folder / "classifier.pt")
    return folder


def test_a_converted_model_needs_no_flags_again(cli, files):
    source = (files / "model.pt", "--classifier", files / "classifier.pt", "--flags", FLAGS)
    direct = cli("sample", *source, "--class", 1, "-n", 2, "--out", "direct", "--json").json
    assert (direct["timesteps"], direct["settings"]["scale"]) == ([999, 500, 0], 2.5)
    cli("convert", *source, "--class-names", "a,b,c", "--out", "model")
    cli("sample", "model", "--class", "B", "-n", 2, "--out", "converted")
    assert Path("direct/images/1/1.png").read_bytes() == Path("converted/images/b/1.png").read_bytes()
    assert cli("sample", "model", "--steps", 2, "-n", 1, "--json").json["network_calls"] == 2
    assert "would be lost" in cli("convert", *source, "--out", "model", code=2).err


def test_a_model_with_no_empty_label_needs_a_class(cli, files):
    source = (files / "labelled.pt", "--flags", FLAGS, "-n", 1)
    assert cli("sample", *source, "--class", 2, "--json").json["network_calls"] == 3
    assert "--class must name one of its own" in cli("sample", *source, code=2).err
    assert "must be 1" in cli("sample", *source, "--class", 2, "--cfg-scale", 3, code=2).err


def test_rescaled_timesteps_and_the_attention_order_reach_the_network(files):
    def network(more):
        return driftguide.load(files / "model.pt", flags=f"{FLAGS} {more}", device="cpu").network

    x, plain = torch.randn(1, 3, 8, 8), network("")
    longer = network("--diffusion_steps 4000 --rescale_timesteps True")
    assert_same(longer(x, torch.tensor([400])), plain(x, torch.tensor([100])))
    reordered = network("--use_new_attention_order True")
    assert (reordered(x, torch.tensor([100])) - plain(x, torch.tensor([100]))).abs().max() > 0.01


def test_a_classifier_with_a_mean_pool():
    torch.save(openai_state(32, 1, (2, 2, 2, 2), (), pool=(None, 5)), "mean.pt")
    classifier = openai_format.read_openai(Path("mean.pt"), Flags(image_size=64))
    assert classifier.network(torch.zeros(2, 3, 64, 64), Schedule.linear().level(5)).shape == (2, 5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "does not store its image size"),
        (("--preset", "lsun_cat"), "does not fit the flags"),
        (("--preset", "nope"), "Unknown preset"),
        (("--flags", "--num_channels 32"), "'image_size' is missing"),
        (("--flags", f"{FLAGS} --num_head 2"), "'num_head' is not a known field"),
        (("--flags", f"{FLAGS} --image_size 16"), "--attention_resolutions"),
        (("--flags", f"{FLAGS} --learn_sigma False"), "--learn_sigma"),
        (("--flags", "--image_size 8 --diffusion_steps 4000"), "--rescale_timesteps"),
    ],
)
def test_nothing_is_guessed(cli, files, arguments, cause):
    assert cause in cli("convert", files / "model.pt", "--out", "out", *arguments, code=2).err


def test_files_that_are_not_models(cli, files):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save(torch.optim.Adam([torch.zeros(1)]).state_dict(), "opt010000.pt")
    torch.save({"input_blocks.0.0.weight": Trap()}, "trap.pt")
    torch.save(torch.nn.Linear(1, 1).state_dict(), "other.pt")
    torch.save({"input_blocks.0.0.weight": torch.zeros(1)}, "part.pt")
    torch.save({"step": 1, "model": {"betas": torch.zeros(1)}, "scaler": None}, "trainer.pt")
    causes = {
        "trainer": "`driftguide.wrap`",
        "opt010000": "optimiser",
        "trap": "could run code",
        "other": "not an OpenAI",
        "part": "not laid out",
    }
    for name, cause in causes.items():
        assert cause in cli("sample", f"{name}.pt", "--flags", FLAGS, code=2).err
    assert not Path("ran").exists()
    assert "is a classifier" in cli("sample", files / "classifier.pt", "--flags", FLAGS, code=2).err


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "module._orig_mod."])
def test_a_network_saved_through_a_wrapper_is_the_same(prefix):
    state = openai_state(32, 1, (1, 2), (1,))
    torch.save(state, "plain.pt")
    torch.save({prefix + name: tensor for name, tensor in state.items()}, "wrapped.pt")
    plain, wrapped = (driftguide.load(f"{name}.pt", flags="--image_size 8") for name in ("plain", "wrapped"))
    assert_same(wrapped.network.state_dict(), plain.network.state_dict())


def test_respacing():
    def timesteps(text, total=1000):
        return [int(level.index) for level in respaced_grid(Schedule.cosine(total), text)[-2::-1]]

    assert timesteps("ddim25") == list(range(0, 1000, 40))
    assert (len(timesteps("250")), timesteps("250")[::249]) == (250, [0, 999])
    assert timesteps("2,1,3", 32) == [0, 10, 11, 22, 26, 31]
    for bad in ("ddim999", "1001", "0", "ten"):
        with pytest.raises(InputError, match=bad):
            timesteps(bad)


def test_a_model_that_needs_labels_has_a_conditional_bound_and_keeps_its_recipe():
    torch.save(openai_state(32, 1, (1, 2), (1,), classes=2), "model.pt")
    model = driftguide.load("model.pt", flags=FLAGS, device="cpu")
    assert model.resolve_settings(quality="balanced") == model.resolve_settings()
    samples = model.sample(0, 2)
    assert (samples.classes, samples.manifest["flags"]) == (["0", "0"], FLAGS)
    bounds = [
        driftguide.likelihood(model, driftguide.ImageSet.from_tensor(samples.images, [name] * 2), terms=2)
        for name in "01"
    ]
    assert bounds[0]["conditional"]
    assert bounds[0]["bits_per_dim"] != bounds[1]["bits_per_dim"]
    with pytest.raises(InputError, match="needs the class of every image"):
        driftguide.likelihood(model, driftguide.ImageSet.from_tensor(samples.images, [None] * 2))


def test_sampling_flags_hold_without_a_respacing():
    flags = Flags.from_text("--image_size 8 --classifier_scale 2")
    recipe = flags.sampling(learned_variance=False)["recommended"]["ddpm"]
    assert (recipe["scale"], recipe["respacing"], recipe["variance"]) == (2, "1000", "large")
