from functools import cache

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import driftguide
from driftguide import Schedule
from driftguide.acceleration import choice, exact_conv, int8, layer_forms, onednn, processor, tuned_unet
from driftguide.acceleration.attention import fold_projections, unfused_attention
from driftguide.acceleration.calibration import Calibration
from driftguide.acceleration.winograd import GroupedWinogradConv, WinogradConv
from driftguide.networks.layers import Attention, Upsample
from driftguide.networks.unet import DeepFeatures, UNet, UNetConfig
from driftguide.support.devices import without_tf32
from tests.helpers import assert_same, bar_logits, last, planned, randomised

x86 = pytest.mark.skipif(not onednn.on_x86(), reason="int8 needs an x86 processor")
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
sides = st.integers(1, 19)


@pytest.fixture
def wide(trained, monkeypatch, tmp_path):
    """The trained model, taken to be wide enough for every fast path."""
    monkeypatch.setenv("DRIFTGUIDE_CACHE", str(tmp_path))  # A calibration as a narrow model has no peaks.
    monkeypatch.setattr(tuned_unet, "MIN_WIDTH", 16)
    monkeypatch.setattr(tuned_unet, "INT8_WIDTH", 16)
    monkeypatch.setattr(choice, "LOSSY_WIDTH", 16)
    return driftguide.load(trained, device="cpu")


@pytest.fixture(params=["no oneDNN", "MKL", pytest.param("oneDNN", marks=x86)])
def either_library(request, monkeypatch):
    """The library of the matrix products. torch for Apple's processors has no oneDNN."""
    in_onednn = request.param == "oneDNN"
    if request.param == "no oneDNN":
        monkeypatch.setattr(processor, "has_onednn", lambda: False)
    monkeypatch.setattr(processor, "is_amd", lambda: in_onednn)
    monkeypatch.setattr(exact_conv, "fastest_algorithm", lambda *_: "grouped " * in_onednn + "winograd")


@pytest.mark.parametrize("form", [WinogradConv, pytest.param(GroupedWinogradConv, marks=x86)])
@given(sides, sides, st.booleans(), st.integers(1, 40))
@torch.no_grad()
def test_winograd_is_a_convolution_at_any_size(form, height, width, doubles, count):
    torch.manual_seed(0)
    layer, x = Upsample(3) if doubles else nn.Conv2d(3, 5, 3, padding=1), torch.randn(count, 3, height, width)
    expected = F.conv2d(F.interpolate(x, scale_factor=1 + doubles), layer.weight, layer.bias, padding=1)
    assert_same(form(layer)(x), expected, atol=2e-5)


@given(sides, sides, st.sampled_from([1, 2, 4]))
@torch.no_grad()
def test_unfused_attention_equals_the_fused(height, width, heads):
    torch.manual_seed(0)
    layer, x = randomised(Attention(8, heads, nn.GroupNorm(2, 8))), torch.randn(2, 8, height, width)
    fused = layer(x)
    layer.kernel = unfused_attention
    assert_same(layer(x), fused, atol=1e-5)


@given(sides, sides)
@torch.no_grad()
def test_folded_attention_is_the_same_function(height, width):
    torch.manual_seed(0)
    layer, x = randomised(Attention(8, 1, nn.GroupNorm(2, 8))), torch.randn(2, 8, height, width)
    expected = layer(x)
    fold_projections(layer)
    assert sum(isinstance(part, nn.Linear) for part in layer.modules()) == 2
    assert_same(layer(x), expected, atol=1e-5)


@x86
@given(sides, sides)
@torch.no_grad()
def test_int8_after_silu_is_close_at_the_edges_too(height, width):
    torch.manual_seed(0)
    layer, x = nn.Conv2d(32, 32, 3, padding=1), F.silu(torch.randn(2, 32, height, width))
    layer.weight.add_(0.05)  # A wrong lift then shows in every output.
    expected = layer(x)
    found = int8.Int8Conv(layer.weight, layer.bias, torch.rand(32) + 2, after_silu=True)(x)
    assert_same(found, expected, atol=0.05)


@pytest.mark.parametrize(
    ("precision", "fast_bfloat16", "tolerance"),
    [
        ("float32", False, 1e-4),
        ("bfloat16", True, 0.06),
        pytest.param("int8", False, 0.08, marks=x86),
        pytest.param("int8", True, 0.08, marks=x86),
    ],
)
def test_a_tuned_unet_has_the_exact_ones_gradient(precision, fast_bfloat16, tolerance, monkeypatch):
    monkeypatch.setattr(processor, "has_fast_bfloat16", lambda: fast_bfloat16)
    for module, name in ((tuned_unet, "MIN"), (tuned_unet, "INT8"), (layer_forms, "WINOGRAD")):
        monkeypatch.setattr(module, f"{name}_WIDTH", 8)
    torch.manual_seed(0)
    config = UNetConfig(
        channels=1,
        widths=(16, 32),
        blocks=1,
        embedding=8,
        groups=4,
        middle_attention_groups=4,
        scale_shift=True,
    )
    unet, shape = randomised(UNet(config)).requires_grad_(False), (1, 18, 22)
    peaks = Calibration.measure(unet, shape, Schedule.linear(), "epsilon").peaks
    tuned = tuned_unet.TunedUNet(unet, shape, precision, peaks)
    x, direction = torch.randn(2, 3, *shape)

    def gradient(network):
        moved = x.clone().requires_grad_()
        return torch.autograd.grad((network(moved, torch.tensor([5, 300, 700])) * direction).sum(), moved)[0]

    assert tuned.precision == precision
    assert (gradient(tuned) - gradient(unet)).norm() < tolerance * gradient(unet).norm()


@x86
@given(sides, sides, st.sampled_from([1, 3]))
@torch.no_grad()
def test_int8_is_close_and_takes_each_images_own_range(height, width, kernel):
    torch.manual_seed(0)
    layer, loudness = nn.Conv2d(32, 32, kernel, padding=kernel // 2), torch.logspace(-1, 1, 32)
    x = (torch.randn(2, 32, height, width) + 1) * loudness[:, None, None]
    x[1] *= 1000
    whole = int8.Int8Conv(layer.weight, layer.bias, loudness)
    assert (whole(x) - layer(x))[0].norm() < 0.03 * layer(x)[0].norm()
    assert_same(whole(x[:1]), whole(x)[:1], atol=1e-5)


@x86
@torch.no_grad()
def test_int8_does_not_saturate_on_the_largest_products():
    weight, x = torch.ones(16, 64, 3, 3), torch.ones(1, 64, 5, 5)
    x[0, 0, 0, 0] = 0
    found = int8.Int8Conv(weight, torch.zeros(16), torch.ones(64))(x)
    assert_same(found, F.conv2d(x, weight, padding=1), atol=0.01)


@pytest.mark.parametrize("amx", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"downsample_padding": 0}, {"resample": "residual", "scale_shift": True}]
)
@torch.no_grad()
def test_a_tuned_unet_is_the_same_function(options, amx, monkeypatch, either_library):
    monkeypatch.setattr(processor, "has_amx", lambda: amx)
    monkeypatch.setattr(tuned_unet, "MIN_WIDTH", 8)
    monkeypatch.setattr(layer_forms, "WINOGRAD_WIDTH", 8)
    config = UNetConfig(
        channels=1, widths=(8, 16, 32), blocks=2, embedding=8, groups=4, up_attention=(1,), **options
    )
    unet, x, t, seen = randomised(UNet(config)), torch.randn(2, 1, 30, 37), torch.tensor([5, 700]), {}
    tuned = tuned_unet.TunedUNet(unet, (1, 30, 37), "float32")
    half = tuned_unet.TunedUNet(unet, (1, 30, 37), "bfloat16")
    for name, layer in unet.named_modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_hook(lambda _, __, out, name=name: seen.update({name: out.shape[2:]}))
    assert_same(tuned(x, t), unet(x, t), atol=1e-4)
    assert 0 < (half(x, t) - unet(x, t)).norm() < 0.05 * unet(x, t).norm()
    assert seen == {name: tuned_unet.output_size(config, name, (1, 30, 37)) for name in seen}
    assert sum(isinstance(layer, exact_conv.ExactConv) for layer in tuned.modules()) > 20


@pytest.mark.parametrize(("widths", "blocks"), [((8,), 1), ((8, 16), 1), ((8, 16), 3)])
@torch.no_grad()
def test_reused_features_give_the_whole_network_on_the_same_input(widths, blocks):
    config = UNetConfig(
        channels=1, widths=widths, blocks=blocks, embedding=8, groups=4, middle_attention_groups=4
    )
    unet, (x, other), t, cache = (
        randomised(UNet(config)),
        torch.randn(2, 1, 1, 6, 6),
        torch.tensor([9]),
        DeepFeatures(),
    )
    whole, cache.reuse = unet(x, t, None, cache), True
    assert_same(unet(x, t, None, cache), whole)
    assert not torch.allclose(unet(other, t, None, cache), unet(other, t), atol=1e-3)


@pytest.mark.parametrize(
    ("precision", "fast_bfloat16"),
    [("bfloat16", True), pytest.param("int8", False, marks=x86), pytest.param("int8", True, marks=x86)],
)
def test_a_lossy_run_is_recorded_close_and_free_of_its_batch(wide, precision, fast_bfloat16, monkeypatch):
    monkeypatch.setattr(processor, "has_fast_bfloat16", lambda: fast_bfloat16)
    exact, lossy = (wide.sample("all", 6, precision=chosen, steps=6) for chosen in ("float32", precision))
    assert (exact.manifest["precision"], lossy.manifest["precision"]) == ("float32", precision)
    assert 1e-4 < (lossy.images - exact.images).abs().mean() < 0.03
    with torch.profiler.profile() as profile:
        wide.sample(n=1, steps=1, precision=precision)
    assert any("qconv" in event.name for event in profile.events()) == (precision == "int8")
    alone = wide.sample("all", 2, precision=precision, steps=6, batch_size=1)
    assert (alone.images - lossy.images[:2]).abs().mean() < 0.01


@x86
@pytest.mark.parametrize("fast_bfloat16", [False, True])
def test_a_model_too_narrow_for_int8_runs_and_records_float32(trained, fast_bfloat16, monkeypatch, caplog):
    model = driftguide.load(trained, device="cpu")
    monkeypatch.setattr(processor, "has_fast_bfloat16", lambda: fast_bfloat16)
    exact, asked = (model.sample(n=1, steps=2, precision=chosen) for chosen in ("float32", "int8"))
    assert asked.manifest["precision"] == "float32"
    assert_same(asked.images, exact.images)
    assert "wide enough for int8" in caplog.text


@x86
@pytest.mark.parametrize(
    ("operator", "replacement"),
    [
        ("mkldnn._is_mkldnn_bf16_supported", None),
        ("mkldnn._reorder_convolution_weight", None),
        ("mkldnn._get_mkldnn_serialized_md", None),
        ("mkldnn._convolution_pointwise", torch.ops.aten.relu),
        ("mkldnn._reorder_linear_weight", torch.ops.aten.relu),
        ("mkldnn._linear_pointwise", lambda x, *_: x),
        ("onednn.qconv_prepack", None),
        ("onednn.qconv_pointwise", torch.ops.aten.relu),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_changed_private_operator_means_float32(wide, trained, operator, replacement, monkeypatch):
    assert not onednn.has_changed()
    exact = wide.sample(n=1, steps=1, precision="float32").images
    namespace, name = operator.split(".")
    monkeypatch.setattr(getattr(torch.ops, namespace), name, replacement)
    monkeypatch.setattr(onednn, "has_changed", cache(onednn.has_changed.__wrapped__))
    monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: {"avx512_f": True, "avx512_bf16": True, "cpu_name": "AMD"}
    )
    model = driftguide.load(trained, device="cpu")
    for precision in ("auto", "int8", "bfloat16"):
        samples = model.sample(n=1, steps=1, precision=precision)
        assert samples.manifest["precision"] == "float32"
        assert_same(samples.images, exact, atol=1e-3)


@x86
def test_too_high_an_error_keeps_float32(wide, monkeypatch, caplog):
    monkeypatch.setattr(choice, "MAX_ERROR", 1e-4)
    assert wide.sample(n=1, steps=1, precision="int8").manifest["precision"] == "float32"
    assert "this model's error is" in caplog.text


@x86
@pytest.mark.parametrize(
    ("capabilities", "limit", "tried"),
    [
        ([], "", ["int8"]),
        (["avx512_bf16"], "", ["int8", "bfloat16"]),
        (["avx512_bf16", "amx_bf16"], "ALL", ["bfloat16", "int8"]),
        (["avx512_bf16", "amx_bf16"], "AVX512_CORE_BF16", ["int8", "bfloat16"]),
        (["avx512_bf16", "amx_bf16"], "avx2", ["int8"]),
        (["neon"], "", []),
        (["neon", "bf16"], "", ["bfloat16"]),
    ],
)
def test_the_hardware_and_its_limit_decide_what_is_tried(monkeypatch, capabilities, limit, tried):
    assert not onednn.has_changed()
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    monkeypatch.setattr(onednn, "on_x86", lambda: "neon" not in capabilities)
    monkeypatch.setattr(onednn, "takes_bfloat16", lambda: True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(capabilities, True))
    assert choice.candidates(torch.device("cpu")) == tried


@x86
@torch.no_grad()
def test_weights_are_packed_once_in_the_layout_that_each_input_needs(capfd):
    layer = nn.Conv2d(48, 48, 3, padding=1)
    fast, inputs = exact_conv.direct(layer), [torch.randn(2, 48, side, side) for side in (8, 16)]
    for x in inputs:
        assert_same(fast(x), layer(x), atol=1e-5)
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        list(map(fast, inputs))
    calls = capfd.readouterr().out
    assert (calls.count(",convolution,"), calls.count(",reorder,")) == (2, 0)


@x86
@pytest.mark.parametrize(
    ("vnni", "side", "form"), [(True, 16, "Int8"), (False, 16, "Exact"), (False, 8, "Int8")]
)
def test_without_vnni_large_maps_take_winograd_and_not_int8(vnni, side, form, monkeypatch):
    monkeypatch.setattr(layer_forms, "saturates", lambda: not vnni)
    monkeypatch.setattr(processor, "has_fast_bfloat16", lambda: False)
    layer = nn.Conv2d(64, 64, 3, padding=1).requires_grad_(False)
    faster = layer_forms.LayerForms("int8").faster(layer, (side, side), torch.ones(64), after_silu=True)
    assert type(faster.fast).__name__ == f"{form}Conv"


def test_tf32_is_off_inside_and_as_it_was_after():
    before = torch.backends.cudnn.conv.fp32_precision
    with without_tf32(torch.device("cuda")):
        assert torch.backends.cudnn.conv.fp32_precision == "ieee" != before
    assert torch.backends.cudnn.conv.fp32_precision == before


def test_calibration_is_cached_and_follows_the_weights(wide, trained, monkeypatch):
    monkeypatch.setattr(choice, "candidates", lambda _: ["bfloat16"])
    runs, measure = [], Calibration.measure
    monkeypatch.setattr(Calibration, "measure", lambda *given: runs.append(1) or measure(*given))
    first = wide.sample(n=1, steps=2).images
    assert_same(driftguide.load(trained, device="cpu").sample(n=1, steps=2).images, first)
    assert len(runs) == 1
    wide.network.down[0].block.conv1.weight.mul_(-1)
    assert not torch.allclose(wide.sample(n=1, steps=2).images, first, atol=0.01)
    assert len(runs) == 2


def test_what_must_be_exact_never_takes_a_lossy_path(wide, bars, monkeypatch):
    monkeypatch.setattr(
        choice.Tuner, "_calibration", property(lambda _: pytest.fail("a lossy path was tried"))
    )
    driftguide.likelihood(wide, bars, n=2, terms=1)
    wide.edit(bars / "down/0.png", "across", steps=2, precision="float32")
    x = torch.zeros(1, 1, 8, 8, requires_grad=True)
    weight = wide.network.down[0].block.conv1.weight.requires_grad_()
    assert torch.autograd.grad(wide.denoiser(x, wide.schedule.level(9)).x0.sum(), weight)[0].any()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_ordinary_classifier_runs_in_16_bits_only_beside_a_lossy_denoiser(
    wide, trained, precision, monkeypatch
):
    monkeypatch.setattr(choice, "candidates", lambda _: ["bfloat16"])
    seen = set()

    def network(x0):
        seen.add(torch.is_autocast_enabled("cpu"))
        return bar_logits(x0)

    model = driftguide.load(
        trained, classifier=driftguide.CleanClassifier(network, wide.classes), device="cpu"
    )
    samples = model.sample("down", 12, precision=precision)
    assert (samples.manifest["precision"], seen) == (precision, {precision == "bfloat16"})
    assert (bar_logits(samples.images).argmax(1) == 1).float().mean() > 0.8


def test_a_guided_step_neither_reads_from_its_device_nor_copies_to_it(trained, monkeypatch):
    """On the meta device, reading a value raises. Either would stall a GPU, and break a CUDA graph."""

    class NoCopies(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **options or {})
            on_host = [a for a in arguments if isinstance(a, torch.Tensor) and a.is_cpu]
            copies = "copy" in str(function) or any(tensor.ndim for tensor in on_host)
            assert not (on_host and copies and getattr(result, "is_meta", False)), function
            return result

    model = driftguide.load(trained, device="cpu")
    model.network.to("meta")
    model.classifier.to("meta")
    for module in ("backbones.network", "checkpoints.stored"):
        monkeypatch.setattr(f"driftguide.{module}.network_digest", lambda _: "on meta")
    model.backbone.device = torch.device("meta")
    plan = planned(model, "down", 1, {"seed": 0, "avoid": "across"}).job.plan
    denoiser = plan._denoiser(plan.stages[0], plan._effect([0, 1]))
    x, levels = torch.empty(2, 1, 8, 8, device="meta"), driftguide.make_grid(Schedule.linear(), 3)
    denoiser(x, levels[0])
    with NoCopies():
        assert last(driftguide.dpmpp(denoiser, x, levels, lambda _: x, stochastic=True)).is_meta
        with pytest.raises(AssertionError):
            torch.ones(2).to("meta")


@cuda
def test_cuda_graphs_give_the_plain_images(trained, caplog):
    model = driftguide.load(trained, device="cuda")
    replayed, plain = (model.sample("all", 8, batch_size=size, precision="float32") for size in (2, 8))
    assert "without CUDA graphs" not in caplog.text
    assert_same(replayed.images, plain.images, atol=0.02)


@cuda
def test_bfloat16_on_cuda_is_close_to_the_cpu(trained, model):
    on_gpu = driftguide.load(trained, device="cuda").sample("all", 8, precision="bfloat16")
    assert (on_gpu.images - model.sample("all", 8).images).abs().mean() < 0.03
