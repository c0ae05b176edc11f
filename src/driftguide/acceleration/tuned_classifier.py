"""A copy of a convolutional classifier that multiplies in bfloat16, forwards and backwards."""

import torch
from torch import nn

from driftguide.acceleration.in_place import sharing_weights, write_in_place
from driftguide.acceleration.layer_forms import LayerForms
from driftguide.acceleration.tuned_unet import wide_layers
from driftguide.networks.classifier import ConvClassifier

# oneDNN only chooses the weights' layout by this.
_USUAL_SIZE = (8, 8)


def in_bfloat16(classifier: ConvClassifier) -> nn.Module:
    """For a CPU. Its layers are too narrow for 8 bits, and autocast's casts would cost what it gains."""
    forms = LayerForms("bfloat16")
    with torch.inference_mode(False), torch.no_grad():
        tuned = sharing_weights(classifier)
        for name, layer in wide_layers(tuned).items():
            tuned.set_submodule(name, forms.faster(layer, _USUAL_SIZE, None, after_silu=False))
        write_in_place(tuned)
    return tuned
