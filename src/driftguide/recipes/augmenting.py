"""How `augment` fills up the rare classes of a kind of data."""

from typing import Literal, NamedTuple


class Edit(NamedTuple):
    """One way to make samples: a start between two real items is noised, and denoised towards the class."""

    look_alike_share: float
    """At 0 the start is an example of the class, and at 1 an item of another class that is near to that."""
    strength: float
    steps: int
    guidance: float = 1.0
    surplus: float = 0.0
    """The share of further samples that is made, so that those least like the class can be dropped."""
    varies: Literal["time", "tone"] | None = None
    """What is changed at random in the example, before it is mixed."""
    is_collage: bool = False
    """Whether each item gives a region of the start, instead of a share of every value."""
    weight: int = 1
    """Each edit makes samples in proportion to this."""


class AugmentDefaults(NamedTuple):
    denoiser_steps: int
    """The default length of the generator's training on a CPU."""
    classifier_steps: int
    edits: tuple[Edit, ...]
    folds: int
    """The number of parts into which data with no test split is cut."""
    scored_folds: int
    """How many of those parts are scored on. Each needs a generator of its own."""
