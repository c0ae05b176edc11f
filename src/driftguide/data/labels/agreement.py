"""Whether two sources of labels agree, and their labels as one if they do."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from driftguide.data.labels.classes import is_number
from driftguide.data.read_options import FOLDERS
from driftguide.support.errors import InputError
from driftguide.support.names import listing


@dataclass(frozen=True)
class Labelling:
    """The labels that one source gives: the class folders, or a column of a table."""

    name: str
    """The value of `labels_from` that chooses this source."""
    labels: dict[int, str]
    """Each label, by its image's index."""
    key: Callable[[str], Hashable]
    """Gives the same key to all spellings of one class."""

    def __str__(self) -> str:
        title = "the folders" if self.name == FOLDERS else self.name
        return f"{title} ({listing(sorted(self.classes), 5)})"

    @property
    def classes(self) -> set[str]:
        return set(self.labels.values())

    @property
    def is_numbered(self) -> bool:
        return all(map(is_number, self.classes))

    def known(self, names: Iterable[str]) -> list[str]:
        """The names among `names` that are classes of this source."""
        keys = set(map(self.key, self.classes))
        return [name for name in names if self.key(name) in keys]

    def differences(self, other: "Labelling") -> list[int]:
        """The images to which both give a label, but not the same."""
        shared = sorted(self.labels.keys() & other.labels.keys())
        return [at for at in shared if self.key(self.labels[at]) != self.key(other.labels[at])]

    def confirms(self, other: "Labelling") -> bool:
        return not self.labels.keys().isdisjoint(other.labels) and not self.differences(other)

    def renaming(self, other: "Labelling") -> dict[str, str]:
        """This source's name for each class of `other`, if they are the same classes under other names."""
        shared = self.labels.keys() & other.labels.keys()
        pairs = {(other.labels[at], self.labels[at]) for at in shared}
        names = dict(pairs)
        one_to_one = len(pairs) == len(set(names.values())) == len(names) == len(other.classes) > 1
        # A few corrected rows must not pass for new names, nor classes that are swapped.
        whole = len(shared) == len(self.labels) or self.is_numbered != other.is_numbered
        swapped = any(self.key(name) != self.key(names[name]) for name in self.known(names))
        return names if one_to_one and whole and not swapped else {}


def merge(sources: Sequence[Labelling], images: Sequence[str]) -> Labelling:
    """All labels, in the words of the first source that has each class. A conflict is an `InputError`."""
    merged = Labelling(sources[0].name, dict(sources[0].labels), sources[0].key)
    for source in sources[1:]:
        renaming = merged.renaming(source)
        if not renaming and (differences := merged.differences(source)):
            at = differences[0]
            earlier = next(other for other in sources if at in other.labels)
            example = f"{images[at]} is '{earlier.labels[at]}' or '{source.labels[at]}'"
            raise _conflict(earlier, source, f"disagree on {len(differences):,} of the images: {example}")
        if not renaming and merged.is_numbered != source.is_numbered and not merged.known(source.classes):
            raise _conflict(sources[0], source, "name their classes in different ways")
        for image, label in source.labels.items():
            merged.labels.setdefault(image, renaming.get(label, label))
    return merged


def _conflict(first: Labelling, second: Labelling, problem: str) -> InputError:
    return InputError(
        f"The labels of {first} and of {second} {problem}. "
        f"Choose with `labels_from` {first.name} or `labels_from` {second.name}."
    )
