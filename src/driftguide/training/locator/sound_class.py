"""Which class of a data set is the one without defects."""

import re

from driftguide.aims.class_names import find_classes
from driftguide.data.image_set import ImageSet
from driftguide.support.errors import InputError
from driftguide.support.names import fold, listing

UNNAMED = "sound"
_SOUND = re.compile(
    r"sound|good|ok(ay)?|healthy|normal|clean|intact|flawless|pass(ed)?|(.+_)?free|(no|non|not|un|without)_?"
    r"(defect|damage|crack|fault|flaw)\w*"
)
_DEFECTIVE = re.compile(r"(defect|damage|crack|fault|flaw|anomal|scratch|fail)\w*|abnormal|bad|broken|ng|nok")


def sound_class(training: ImageSet, asked: str | int | None) -> str:
    """The class that was asked for, or else the only one whose name can mean that."""
    present = [name for name, count in training.class_counts.items() if count]
    if not present:
        return UNNAMED if asked is None else str(asked)
    if asked is not None:
        chosen = find_classes(asked, present)
        if len(chosen) == 1:
            return present[chosen[0]]
    words = {name: re.sub(r"[\W_]+", "_", fold(name)) for name in present}
    named = [name for name in present if _SOUND.fullmatch(words[name])]
    candidates = named or [name for name in present if not _DEFECTIVE.fullmatch(words[name])]
    if asked is None and len(candidates) == 1:
        return candidates[0]
    raise InputError(f"It is unclear which of {listing(present, 10)} has no defects. Name it as `sound`.")
