"""The digest of a network's weights, which follows any change to them."""

from weakref import WeakKeyDictionary

import torch
from torch import nn

from driftguide.support.tensors import digest

_known: WeakKeyDictionary[nn.Module, tuple[object, str]] = WeakKeyDictionary()


def network_digest(network: nn.Module) -> str:
    """A digest of the weights. It can take longer than sampling, so it is redone only after a change."""
    tensors = network.state_dict(keep_vars=True)
    # torch counts writes in place, except those through `.data`, which show in a tensor's sum.
    writes = [(id(tensor), 0 if tensor.is_inference() else tensor._version) for tensor in tensors.values()]
    sums = [tensor.detach().sum().float() for tensor in tensors.values()]
    state = writes, torch.stack(sums).tolist() if sums else []
    if network not in _known or _known[network][0] != state:
        _known[network] = state, digest(tensors)
    return _known[network][1]
