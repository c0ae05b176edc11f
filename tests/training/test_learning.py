import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import driftguide
from driftguide import InputError
from driftguide.data.pixels import ImageFormat
from driftguide.diffusion.bound import prior_bits, step_bits
from driftguide.diffusion.prediction import network_denoiser
from driftguide.diffusion.process import Transition, diffuse, reverse_kernel
from driftguide.networks.transplant import transplant
from driftguide.networks.unet import UNet
from driftguide.recipes.recipe import DenoiserRecipe
from driftguide.recipes.timesteps import TimestepDensity
from driftguide.support.world import World
from driftguide.training.denoiser.presets import PRESETS
from driftguide.training.denoiser.task import Denoising
from driftguide.training.inputs.examples import DataOrder
from driftguide.training.loop.learner import Learner
from driftguide.training.loop.optimiser import EMA, orthogonalise
from tests.helpers import TINY, assert_same, checkpoint, flat, randomised, save_image, write_bars

CPU = torch.device("cpu")


@pytest.fixture
def recipe(trained):
    return DenoiserRecipe.read(trained / "denoiser-training/recipe.json")


def changed(record, **changes):
    return record.model_copy(update=changes)


def test_micro_batches_give_the_one_batch_gradient(bars, recipe):
    recipe, network, gradients = changed(recipe, batch_size=5), randomised(UNet(recipe.network)), []
    for micro_batch in (5, 2):
        task = Denoising(driftguide.read_images(bars), recipe, CPU)
        Learner(network, task, recipe, CPU, World(), micro_batch=micro_batch, precision="float32").backward()
        gradients.append([weight.grad.clone() for weight in network.parameters()])
    assert_same(*gradients, atol=1e-5)
    assert gradients[0][0].abs().max() > 1e-3


def test_the_average_forgets_the_initial_weights_of_a_short_run():
    layer = torch.nn.Linear(1, 1)
    torch.nn.init.zeros_(layer.weight)
    average = EMA(layer, max_decay=0.9999)
    torch.nn.init.ones_(layer.weight)
    for step in range(1, 101):
        average.update(layer, step)
    assert average.network.weight.item() > 0.9
    torch.nn.init.zeros_(layer.weight)
    average.update(layer, 101)
    assert 0.9 < average.network.weight.item() < 0.95


@given(st.integers(2, 20), st.integers(25, 60), st.booleans())
def test_orthogonalising_is_close_to_the_polar_factor(rows, columns, tall):
    matrix = torch.randn(rows, columns, generator=torch.Generator().manual_seed(rows))
    matrix = matrix.T if tall else matrix
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    middle = left.T @ orthogonalise(matrix) @ right.T
    assert_same(middle, middle.diag().diag(), atol=0.01)
    assert ((middle.diag() > 0.6) & (middle.diag() < 1.25)).all()


@given(st.integers(1, 30), st.integers(0, 5), st.integers(0, 1000))
def test_every_epoch_holds_every_image_once(count, epoch, seed):
    order = DataOrder([np.arange(count)], seed)
    assert sorted(order[epoch * count + place] for place in range(count)) == list(range(count))


def test_timesteps_follow_their_density(bars, recipe):
    source = Denoising(driftguide.read_images(bars), recipe, CPU).source
    log_noise = -source.schedule.level(source(range(500)).timesteps).log_snr / 2
    quartiles = recipe.density.centre + recipe.density.spread * torch.tensor([-np.log(3), 0, np.log(3)])
    assert_same(log_noise.quantile(torch.tensor([0.25, 0.5, 0.75]).double()), quartiles, atol=0.05)


@pytest.mark.parametrize("flip", [False, True])
def test_images_are_flipped_only_on_request(recipe, tmp_path, flip):
    data = driftguide.read_images(save_image(tmp_path / "a.png", np.triu(flat(255))))
    x0 = Denoising(data, changed(recipe, flip=True) if flip else recipe, CPU).batch(range(30)).x0
    assert len(x0.unique(dim=0)) == 1 + flip


def test_the_bound_objective_estimates_the_sum_of_all_terms(bars, recipe):
    short = changed(recipe.schedule, kind="cosine", timesteps=10)
    recipe = changed(
        recipe, objective="bound", prediction="x0", schedule=short, density=TimestepDensity(kind="harmonic")
    )
    data, schedule = driftguide.read_images(bars).subset([0]), short.build()

    def network(x, *_):
        return torch.cat([x / 2, torch.zeros_like(x)], 1)

    task, x0 = Denoising(data, recipe, CPU), data.images([0] * 500)
    total = prior_bits(x0, schedule.level(9)).mean()
    for index in range(10):
        step = Transition.at(schedule, index)
        x = diffuse(x0, step.noisier, torch.randn(x0.shape, generator=torch.Generator().manual_seed(index)))
        prediction = network_denoiser(network, "x0")(x, step.noisier)
        total += step_bits(x0, x, step, reverse_kernel(prediction.x0, x, step, prediction.variance)).mean()
    assert task.losses(network, task.batch(range(2000))).mean().item() == pytest.approx(
        total.item(), rel=0.02
    )


def test_in_the_hybrid_loss_the_bound_moves_only_the_variance(bars, recipe):
    gradients = {}
    for objective in ("simple", "hybrid"):
        task = Denoising(driftguide.read_images(bars), changed(recipe, objective=objective), CPU)
        output = torch.zeros(6, 2, 8, 8, requires_grad=True)
        task.losses(lambda *_, output=output: output, task.batch(range(6))).sum().backward()
        gradients[objective] = output.grad
    assert_same(gradients["hybrid"][:, 0], gradients["simple"][:, 0])
    assert gradients["hybrid"][:, 1].abs().sum() > 0


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "hybrid", "prediction": "epsilon"},
        {"objective": "bound", "prediction": "v", "schedule": "cosine", "timesteps": 50},
        {"prediction": "x0"},
        {"precision": "bfloat16"},
        {"precision": "float32"},
        {"precision": "float16"},
    ],
    ids=str,
)
def test_every_way_of_training_lowers_its_loss_and_samples(bars, tmp_path, options):
    driftguide.train(bars, "run", steps=60, **TINY | {"batch_size": 8} | options)
    log = [
        json.loads(line) for line in (tmp_path / "run/denoiser-training/log.jsonl").read_text().splitlines()
    ]
    assert log[-1]["loss"] < 0.8 * np.mean([entry["loss"] for entry in log[:10]])
    assert driftguide.load("run").sample(n=2, sampler="ddpm", steps=10).images.std() > 0


@pytest.mark.usefixtures("rendered_curves")
def test_fewer_images_than_a_batch_train_and_leave_every_record(tmp_path):
    data = write_bars(tmp_path / "data", 3, classes=["only"])
    assert driftguide.train(data, "run", steps=2, **TINY | {"batch_size": 8})["images_seen"] == 16
    records = tmp_path / "run/denoiser-training"
    assert all((records / name).stat().st_size for name in ("loss.png", "log.jsonl", "previews/0000002.png"))
    assert len(Image.open(records / "loss.png").convert("L").getcolors()) > 2
    assert list(records.glob("tensorboard/events.*"))


def test_samples_keep_a_neutral_background(tmp_path):
    data = write_bars(tmp_path / "data", colour=True)
    driftguide.train(data, "run", steps=160, **TINY | {"batch_size": 16})
    backgrounds = driftguide.load("run").sample(n=16).images.flatten(2).median(2).values
    assert backgrounds.abs().max() < 0.12


def test_previews_do_not_change_the_training_nor_training_the_callers_random_state(bars, tmp_path):
    state = torch.get_rng_state()
    driftguide.train(bars, "with", steps=4, **TINY | {"preview_every": 1})
    assert_same(torch.get_rng_state(), state)
    driftguide.train(bars, "without", steps=4, **TINY)
    assert len(list(tmp_path.glob("with/*/previews/*.png"))) == 4
    assert_same(checkpoint(tmp_path / "with"), checkpoint(tmp_path / "without"))


def test_classifier_free_guidance_steers_and_combines_with_a_classifier(bars, trained):
    driftguide.train(bars, "run", steps=160, conditional=True, **TINY | {"batch_size": 16})
    model, both = driftguide.load("run"), driftguide.load("run", classifier=trained)
    samples = model.sample("down", 10, steps=10)
    images = samples.images
    assert (images.mean(2).flatten(1).std(1) > images.mean(3).flatten(1).std(1)).sum() >= 9
    assert samples.manifest["network_calls"] == 20
    assert_same(model.sample("down", 2, cfg_scale=0).images, model.sample(n=2).images)
    assert_same(both.sample("down", 10, steps=10, scale=0).images, images)
    assert not torch.equal(both.sample("down", 10, steps=10).images, images)
    with pytest.raises(InputError, match="Use `guidance`"):
        model.sample("down", scale=3)


def test_fine_tuning_starts_where_the_base_ended(bars, trained):
    tuned = driftguide.train(bars, "tuned", steps=3, start_from=trained, batch_size=16)
    assert tuned["loss"] < driftguide.train(bars, "fresh", steps=3, **TINY)["loss"] / 3


def test_fine_tuning_takes_the_new_datas_colour_and_the_bases_size(trained, tmp_path):
    driftguide.train(write_bars(tmp_path / "data", 2, (16, 16), True), "tuned", steps=1, start_from=trained)
    assert driftguide.load("tuned").image.shape == (3, 8, 8)
    # A base that never saw such images is no denoiser of them, so nothing may be guided against it.
    assert driftguide.load("tuned").backbone.snapshot is None


@torch.no_grad()
def test_a_transplant_predicts_as_its_base_did(recipe):
    """Noise filters start afresh for another number of channels."""
    recipe = changed(recipe, network=changed(recipe.network, filter_levels=0))
    base, x, timesteps = randomised(UNet(recipe.network)), torch.randn(2, 1, 8, 8), torch.tensor([5, 500])
    grown = transplant(
        base, changed(recipe.network, channels=3, learned_variance=True, class_count=2), [None, None]
    )
    found = grown(x.repeat(1, 3, 1, 1), timesteps, torch.tensor([0, 1]))
    assert_same(found[:, :3], base(x, timesteps).repeat(1, 3, 1, 1), atol=1e-4)
    assert_same(transplant(grown, recipe.network, [])(x, timesteps), base(x, timesteps), atol=1e-4)


def test_large_images_are_shrunk_in_proportion(tmp_path):
    save_image(tmp_path / "data/0.png", flat(9, (300, 400)))
    driftguide.train("data", "run", steps=1, **TINY)
    assert driftguide.load("run").image.shape == (1, 24, 32)


def test_hos_preset_has_the_papers_size():
    config = PRESETS["ddpm-cifar10"].defaults(ImageFormat(channels=3, height=32, width=32)).network
    with torch.device("meta"):
        assert round(sum(w.numel() for w in UNet(config).parameters()) / 1e6, 1) == 35.7


@given(st.sampled_from(list(PRESETS)), st.integers(1, 1024), st.integers(1, 1024))
def test_every_preset_fits_every_size(preset, height, width):
    config = PRESETS[preset].defaults(ImageFormat(channels=3, height=height, width=width)).network
    with torch.device("meta"):
        x = torch.empty(2, 3, height, width)
        assert UNet(config)(x, torch.zeros(2)).shape == x.shape
