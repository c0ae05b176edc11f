"""The list of the aims that a user's options can ask for."""

from driftguide.aims.attributes import AttributeAim
from driftguide.aims.conditions import Conditioning, Prompting
from driftguide.aims.examples import ClassDirections, ExampleDirections
from driftguide.aims.own import OwnAims
from driftguide.aims.steering import RequestedAim

AIMS: list[type[RequestedAim]] = [
    OwnAims,
    AttributeAim,
    Conditioning,
    Prompting,
    ClassDirections,
    ExampleDirections,
]
