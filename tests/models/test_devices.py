"""Whole jobs on the meta device, which stands in for a GPU: mixing its tensors with the CPU's fails."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import driftguide
from tests.helpers import TINY, bar_logits

META = torch.device("meta")
aten = torch.ops.aten


class LikeAGpu(TorchDispatchMode):
    """As strict as CUDA about devices. The meta device has no values, so whatever is read back is 1."""

    MAY_MIX = (aten.copy_, aten.index, aten.index_put_, aten._index_put_impl_, aten.index_put)
    used = False

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options = options or {}
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.is_meta for tensor in tensors):
            self.used = True
            first, kind = arguments[0], function.overloadpacket
            if kind is aten._local_scalar_dense:
                return torch.ones((), dtype=first.dtype).item()
            if kind is aten._to_copy and options.get("device") == torch.device("cpu"):
                return torch.ones(first.shape, dtype=options.get("dtype") or first.dtype)
            on_host = [tensor for tensor in tensors if tensor.is_cpu and tensor.ndim]
            assert not on_host or (kind in self.MAY_MIX and first.is_meta), f"{function} mixes devices"
        return function(*arguments, **options)


@pytest.fixture
def gpu(monkeypatch):
    for command in ("load", "train", "train_classifier"):
        monkeypatch.setattr(f"driftguide.commands.{command}.choose_device", lambda _: META)
    monkeypatch.setattr(
        torch.amp, "GradScaler", lambda *_, real=torch.amp.GradScaler, **__: real(enabled=False)
    )
    with LikeAGpu() as mode:
        yield
    assert mode.used


def test_the_stand_in_notices_mixed_devices(gpu):
    with pytest.raises(AssertionError, match="mixes devices"):
        torch.conv2d(torch.ones(1, 1, 3, 3, device=META), torch.ones(1, 1, 3, 3))


@pytest.mark.parametrize(
    "options",
    [
        {"span": (5, 500), "sketch_steps": 1, "polish_steps": 1, "trajectory": True},
        {"sampler": "ddim", "eta": 0.5, "avoid": "across"},
        {"sampler": "ddpm"},
        {"like": torch.zeros(2, 1, 8, 8), "span": (5, 500), "sketch_steps": 1},
        {"sampler": "smc", "particles": 2},
        {"guide": driftguide.CleanGuide(lambda x0: bar_logits(x0)[:, 0])},
    ],
    ids=lambda options: "-".join(options),
)
def test_sampling(trained, gpu, options):
    assert driftguide.load(trained).sample("down", 2, steps=2, **options).manifest["device"] == "meta"


@pytest.mark.parametrize("mask", [None, torch.eye(8) > 0], ids=["inverted", "masked"])
def test_editing(trained, bars, gpu, mask):
    assert len(driftguide.load(trained).edit(bars / "down/0.png", "across", steps=2, mask=mask)) == 1


def test_training(trained, bars, gpu, monkeypatch):
    monkeypatch.setattr("driftguide.checkpoints.stored.network_digest", lambda _: "no values")
    options = TINY | {"steps": 1}
    assert driftguide.train(bars, "ddpm", objective="hybrid", conditional=True, **options)["step"] == 1
    assert driftguide.train(bars, "vae", family="hvae", steps=1, batch_size=2)["step"] == 1
    for kind in ("convolutional", "feature-head"):
        assert driftguide.train_classifier(bars, trained, kind, kind=kind, steps=1, batch_size=2)["step"] == 1
