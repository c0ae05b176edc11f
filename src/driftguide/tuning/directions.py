"""Finding the class directions that are stored with a new classifier."""

from driftguide.aims.directions import MAX_EXAMPLES, Directions
from driftguide.aims.example_sets import ExampleSets
from driftguide.backbones.backbone import Backbone
from driftguide.backbones.latents import Latents
from driftguide.data.image_set import ImageSet
from driftguide.generation.planning import baseline_of
from driftguide.kinds.registry import kind_of

# The examples for directions take about ten seconds of a CPU, whatever the network's size.
_ACTIVATIONS_FOR_DIRECTIONS = 2**28
_MIN_EXAMPLES = 5
_MAX_CLASSES = 100


def class_directions(backbone: Backbone, images: ImageSet) -> Directions | None:
    """Each class's directions, unless the network takes none or the classes are too many for its size."""
    classes = images.classes
    if not (classes and backbone.takes_shifts) or backbone.crops or not kind_of(images.format).is_spatial:
        return None
    # An autoencoder would take minutes over the examples.
    if isinstance(backbone.codec, Latents):
        return None
    each = _ACTIVATIONS_FOR_DIRECTIONS // (backbone.activations * len(classes))
    examples = ExampleSets([images], [], min(each, MAX_EXAMPLES))
    if each < _MIN_EXAMPLES or len(classes) > _MAX_CLASSES or examples.classes != classes:
        return None
    return examples.directions(baseline_of(backbone), classes, 1.0, None)
