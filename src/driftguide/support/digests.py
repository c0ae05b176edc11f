"""The digest of a network's weights, which follows any change to them."""

from weakref import WeakKeyDictionary

import torch
from torch import nn

from driftguide.support.tensors import digest

_known: WeakKeyDictionary[nn.Module, tuple[object, str]] = WeakKeyDictionary()


def network_digest(network: nn.Module) -> str:
    """A digest of the weights. It can take longer than sampling, so it is redone only after a change."""
    state = _state(network)
    if network not in _known or _known[network][0] != state:
        _known[network] = state, digest(network.state_dict())
    return _known[network][1]


def to_channels_last(network: nn.Module) -> None:
    """Change the layout of the weights. Their sums then round differently, but their digest still holds."""
    is_known = network in _known and _known[network][0] == _state(network)
    with torch.inference_mode(False):
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if is_known:
        _known[network] = _state(network), _known[network][1]


def _state(network: nn.Module) -> object:
    tensors = [*network.parameters(), *network.buffers()]
    # torch counts writes in place, except those through `.data`, which show in a tensor's sum.
    writes = [(id(tensor), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]
    with torch.no_grad():
        sums = [tensor.sum() for tensor in tensors]
    return writes, torch.stack(sums).tolist() if sums else []
