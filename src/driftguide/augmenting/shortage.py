"""Which classes are filled up, and with how many samples."""

from statistics import median_high

from driftguide.aims.class_names import find_classes
from driftguide.data.image_set import ImageSet
from driftguide.data.rarity import rare_classes
from driftguide.options import ClassNames
from driftguide.support.errors import InputError
from driftguide.support.names import listing


def classes_to_fill(training: ImageSet, asked: ClassNames) -> list[str]:
    """The classes that were asked for, or else the rare ones."""
    counts = training.class_counts
    sizes = listing([f"{name}: {count:,}" for name, count in counts.items()], 10)
    if asked is None:
        if rare := list(rare_classes(training)):
            return rare
        raise InputError(
            f"No class has under half the items of the largest ({sizes}). Name one to fill with `classes`."
        )
    names = [[*counts][label] for label in dict.fromkeys(find_classes(asked, list(counts)))]
    if len(names) == len(counts):
        names = [name for name in names if counts[name] < max(counts.values())]
    missing = shortage(training, names)
    if not names or (names := [name for name in names if name not in missing]):
        raise InputError(
            f"There is nothing to add to {listing(names) or 'any class'}, which is as large as the others "
            f"({sizes}). Name a smaller one in `classes`."
        )
    return list(missing)


def shortage(training: ImageSet, names: list[str]) -> dict[str, int]:
    """The number of items by which each of those classes is smaller than a typical common one."""
    counts = training.class_counts
    rare = rare_classes(training)
    others = {name: count for name, count in counts.items() if count and name not in names}
    goal = median_high(
        [count for name, count in others.items() if name not in rare] or [max(counts.values())]
    )
    return {name: goal - counts[name] for name in names if counts[name] < goal}
