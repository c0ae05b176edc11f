"""Finding the class that a user means."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from driftguide.options import ClassNames
from driftguide.support.errors import InputError
from driftguide.support.names import find_name, fold, listing

Blend = Mapping[str, float] | Sequence[str] | None
_MAX_LISTED = 100


def find_classes(asked: ClassNames, known: Sequence[str]) -> list[int]:
    """The places of classes in `known`. A name may be "all", or one synonym of "tabby, tabby cat"."""
    labels: list[int] = []
    for name in map(str, [asked] if isinstance(asked, str | int) else asked or ()):
        everything = fold(name) == "all" and "all" not in map(fold, known)
        labels += range(len(known)) if everything else [_find(name, known)]
    return labels


def find_blend(asked: Blend, known: Sequence[str]) -> dict[int, float]:
    """Each blended class's share, from weights by name or from texts such as "cat=2" and "dog"."""
    texts = [asked] if isinstance(asked, str) else asked or ()
    pairs = asked.items() if isinstance(asked, Mapping) else [_weighted(text, known) for text in texts]
    weights: dict[int, float] = {}
    for name, weight in pairs:
        if not 0 < weight < float("inf"):
            raise InputError(f"The weight of '{name}' must be above 0, not {weight}. See also `avoid`.")
        label = _find(name, known)
        weights[label] = weights.get(label, 0) + weight
    return {label: weight / sum(weights.values()) for label, weight in weights.items()}


def _weighted(text: str, known: Sequence[str]) -> tuple[str, float]:
    name, equals, weight = text.rpartition("=")
    if not equals or fold(text) in map(fold, known):
        return text, 1.0
    try:
        return name, float(weight)
    except ValueError as error:
        raise InputError(f"`blend` takes NAME or NAME=WEIGHT, such as cat=0.7, not '{text}'.") from error


def _find(name: str, known: Sequence[str]) -> int:
    if (place := find_name(name, known)) is not None:
        return place
    wanted = fold(name)
    synonyms = [list(map(fold, label.split(","))) for label in known]
    found = [at for at, label in enumerate(known) if fold(label) == wanted]
    found = found or [at for at, words in enumerate(synonyms) if wanted in words]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(
            f"'{name}' could be {' or '.join(repr(known[at]) for at in found)}. Give one in full."
        )
    raise _unknown_class(name, known)


def _unknown_class(name: str, known: Sequence[str]) -> InputError:
    """The error for a name that matches no class. Of many classes, it lists only the closest."""
    if len(known) <= _MAX_LISTED:
        return InputError(f"Unknown class '{name}'. Choose 'all' or from: {listing(known, _MAX_LISTED)}.")
    synonyms = {fold(synonym) for label in known for synonym in label.split(",")}
    containing = sorted(synonym for synonym in synonyms if fold(name) in synonym.split())
    close = list(dict.fromkeys(get_close_matches(fold(name), synonyms, 5) + containing[:10]))
    hint = f"Close to it: {listing(close)}" if close else f"They begin: {listing(known, 5)}"
    return InputError(f"Unknown class '{name}' among the classifier's {len(known):,}. {hint}.")
