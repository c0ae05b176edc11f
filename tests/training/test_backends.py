"""What `torchrun` gets on machines that have no NCCL, or that have MPS."""

import pytest
import torch
import torch.distributed as dist

from driftguide import InputError
from driftguide.support.devices import choose_device
from driftguide.support.world import World


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "cpu:gloo,cuda:nccl"), (False, "gloo")])
def test_nccl_is_asked_for_only_where_it_is_built(has_nccl, backend, monkeypatch):
    def start(asked):
        raise ConnectionError(asked)

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(dist, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(dist, "init_process_group", start)
    with pytest.raises(ConnectionError, match=f"^{backend}$"):
        World.join(torch.device("cuda", 0))


def test_several_processes_keep_off_mps(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert choose_device().type == "mps"
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert choose_device().type == "cpu"
    with pytest.raises(InputError, match="`device` cpu"):
        World.join(choose_device("mps"))
