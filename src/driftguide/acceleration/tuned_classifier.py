"""A copy of a convolutional classifier with fast layers, forwards and backwards."""

import torch
from torch import nn

from driftguide.acceleration.in_place import sharing_weights, write_in_place
from driftguide.acceleration.layer_forms import LayerForms, Precision
from driftguide.acceleration.tuned_unet import wide_layers
from driftguide.networks.classifier import ConvClassifier

# The size of the maps only decides which layers may take Winograd's form.
_USUAL_SIZE = (8, 8)


def tuned_classifier(classifier: ConvClassifier, precision: Precision) -> nn.Module:
    """The copy for a CPU. The layers are too narrow for int8, and autocast's casts would cost the gain."""
    forms = LayerForms(precision)
    with torch.inference_mode(False), torch.no_grad():
        tuned = sharing_weights(classifier)
        for name, layer in wide_layers(tuned).items():
            tuned.set_submodule(name, forms.faster(layer, _USUAL_SIZE, None, after_silu=False))
        write_in_place(tuned)
    return tuned
