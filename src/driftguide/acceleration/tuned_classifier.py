"""A copy of a convolutional classifier that multiplies in bfloat16, forwards and backwards."""

import torch
from torch import nn

from driftguide.acceleration.in_place import sharing_weights, write_in_place
from driftguide.acceleration.layer_forms import LayerForms
from driftguide.acceleration.tuned_unet import wide_layers
from driftguide.networks.classifier import ConvClassifier

# The size of the maps only decides how oneDNN lays out the weights.
_USUAL_SIZE = (8, 8)


def in_bfloat16(classifier: ConvClassifier) -> nn.Module:
    """The copy for a CPU. The layers are too narrow for int8, and autocast's casts would cost the gain."""
    forms = LayerForms("bfloat16")
    with torch.inference_mode(False), torch.no_grad():
        tuned = sharing_weights(classifier)
        for name, layer in wide_layers(tuned).items():
            tuned.set_submodule(name, forms.faster(layer, _USUAL_SIZE, None, after_silu=False))
        write_in_place(tuned)
    return tuned
