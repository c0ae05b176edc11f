"""Which weights and which scheduler are read from the many ways in which diffusers saves a model."""

import json
import shutil
from pathlib import Path

import diffusers
import pytest
import torch
from diffusers import DDPMScheduler, UNet2DModel
from diffusers.training_utils import EMAModel
from huggingface_hub.utils import filter_repo_objects
from safetensors.torch import save_file

import driftguide
from driftguide import InputError
from driftguide.checkpoints import hub
from driftguide.checkpoints.diffusers_schedulers import _DDPM_SCHEDULERS, read_process
from tests.helpers import assert_same, randomised, shared
from tests.models.test_diffusers_format import SMALL, WEIGHTS, assert_parity, edit, save

SCHEDULER = Path("scheduler/scheduler_config.json")
SHARDED = {"max_shard_size": "200KB"}


@pytest.fixture
def other():
    """A pipeline lies in `run`. This U-Net has other weights, which 16 bits can hold."""
    save("run")
    return randomised(UNet2DModel(**SMALL), seed=1).half().float()


@pytest.mark.parametrize("options", [{}, SHARDED, {"safe_serialization": False}], ids=str)
def test_a_named_file_is_the_one_that_is_loaded(other, options):
    other.save_pretrained("run/unet", variant="ema", **options)
    for path in Path("run/unet").glob("*.ema*"):
        assert_parity(path, other)
    assert_parity("run", UNet2DModel.from_pretrained("run/unet"))


def test_weights_of_any_name_and_saved_through_wrappers(other):
    wrapped = torch.optim.swa_utils.AveragedModel(other).state_dict()
    save_file({name.replace("module.", "module._orig_mod."): t for name, t in wrapped.items()}, "best")
    assert_parity(Path("best").rename("run/unet/best.safetensors"), other)
    Path("run", WEIGHTS).unlink()
    with pytest.raises(InputError, match=r"path of one of: best\.safetensors"):
        driftguide.load("run")


@pytest.mark.parametrize(
    "options",
    [SHARDED, {"variant": "fp16"}, SHARDED | {"variant": "fp16", "safe_serialization": False}],
    ids=str,
)
def test_shards_and_variants_load_from_a_folder_and_from_the_hub(other, options, monkeypatch):
    def snapshot(repository, *, allow_patterns, **_):
        names = [path.relative_to("run").as_posix() for path in Path("run").rglob("*.*")]
        for name in filter_repo_objects(names, allow_patterns=allow_patterns):
            Path("commit", name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path("run", name), Path("commit", name))
        return "commit"

    Path("run", WEIGHTS).rename("run/unet/diffusion_pytorch_model.ema.safetensors")
    other.save_pretrained("run/unet", **options)
    assert_parity("run", other)
    monkeypatch.setattr(hub, "snapshot_download", snapshot)
    assert_parity("owner/name", other)
    assert not list(Path("commit").rglob("*.ema*"))


def test_a_missing_shard_is_named_and_no_variant_stands_in(other):
    Path("run", WEIGHTS).rename("run/unet/diffusion_pytorch_model.fp16.safetensors")
    other.save_pretrained("run/unet", **SHARDED)
    next(Path("run/unet").glob("*-00002-of-*")).unlink()
    with pytest.raises(InputError, match=r"-00002-of-\d+\.safetensors is missing"):
        driftguide.load("run")


def test_a_training_checkpoint_gives_its_average_and_its_runs_scheduler(other, monkeypatch):
    last = randomised(UNet2DModel(**SMALL), seed=2)
    last.save_pretrained("run/checkpoint-5/unet")
    average = EMAModel(other.parameters(), model_cls=UNet2DModel, model_config=other.config)
    average.save_pretrained("run/checkpoint-5/unet_ema")
    DDPMScheduler(prediction_type="v_prediction").save_pretrained("run/scheduler")
    monkeypatch.chdir("run/checkpoint-5")
    for path, unet in {".": other, "unet_ema": other, "unet": last, WEIGHTS: last}.items():
        assert_parity(path, unet)
        assert driftguide.load(path).spec.prediction == "v"


@pytest.mark.parametrize(
    ("name", "part"), [("resaved-ema", "unet"), ("run/checkpoint-500", "unet_ema")], ids=str
)
def test_reported_folders_with_averaged_weights(name, part):
    folder = shared("fixtures/reports/averaged-weights") / name
    assert_parity(folder, UNet2DModel.from_pretrained(folder / part))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
# DPMSolverSDEScheduler needs torchsde.
@pytest.mark.parametrize("name", sorted(_DDPM_SCHEDULERS.keys() - {"DPMSolverSDEScheduler"}))
def test_each_scheduler_has_its_own_defaults(name):
    Path("config.json").write_text(json.dumps({"_class_name": name}))
    found = read_process(Path("config.json"), None)["schedule"].build().alpha_bars
    assert_same(found.float(), getattr(diffusers, name)().alphas_cumprod, atol=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("DDPMWuerstchenScheduler", {}),
        ("ScoreSdeVeScheduler", {}),
        ("CogVideoXDDIMScheduler", {}),
        ("LCMScheduler", {}),
        ("DPMSolverMultistepScheduler", {"use_flow_sigmas": True}),
        ("EulerDiscreteScheduler", {"timestep_type": "continuous", "prediction_type": "v_prediction"}),
    ],
    ids=str,
)
def test_other_schedulers_are_refused_with_a_name_or_without(other, name, options):
    scheduler = getattr(diffusers, name)(**options)
    cause = f"'{next(iter(options))}'" if options else "no DDPM schedule"
    with pytest.raises(InputError, match=cause):
        driftguide.wrap(other, scheduler)
    scheduler.save_pretrained("run/scheduler")
    for class_name in (name, "drop"):
        edit("run" / SCHEDULER, _class_name=class_name)
        with pytest.raises(InputError, match=cause):
            driftguide.load("run")


@pytest.mark.parametrize("name", ["EDMEulerScheduler", "FlowMatchEulerDiscreteScheduler"])
def test_a_model_of_pixels_in_continuous_time_loads_as_it_wraps(other, name, bars):
    scheduler = getattr(diffusers, name)()
    diffusers.DDPMPipeline(other, scheduler).save_pretrained("continuous")
    loaded, wrapped = driftguide.load("continuous"), driftguide.wrap(other, scheduler)
    assert loaded.schedule.is_continuous
    images = [model.sample(n=2, steps=4, seed=0).images for model in (loaded, wrapped)]
    assert_same(*images, atol=1e-4)
    driftguide.train_classifier(bars, "continuous", "steered", steps=2)
    assert driftguide.load("steered").edit(bars / "down/0.png", "across", steps=2).images.isfinite().all()
    with pytest.raises(InputError, match="continuous time"):
        driftguide.likelihood("continuous", bars)


def test_a_scheduler_with_no_name_is_told_by_its_betas_and_the_index(other):
    edit("run" / SCHEDULER, _class_name="drop", beta_end=0.03)
    assert float(driftguide.load("run").schedule.betas[-1]) == pytest.approx(0.03)
    edit(Path("run/model_index.json"), scheduler=["diffusers", "KarrasVeScheduler"])
    with pytest.raises(InputError, match="KarrasVeScheduler, which has no DDPM schedule"):
        driftguide.load("run")


def test_wrap_refuses_a_scheduler_whose_table_was_replaced(other):
    scheduler = DDPMScheduler()
    scheduler.alphas_cumprod = scheduler.alphas_cumprod**2
    with pytest.raises(InputError, match="another schedule than its config"):
        driftguide.wrap(other, scheduler)
