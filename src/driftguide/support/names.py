"""Class names: matching them as people type them, and using them as folder names."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from urllib.parse import quote

_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*%]|^[. ]|[. ]$')
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_MAX_BYTES = 200
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]\d{1,3})?", re.ASCII)


def fold(name: str) -> str:
    """The form under which two spellings are one name: no letter case, outer space or Unicode variant."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def name_key(name: str, case_sensitive: bool = False) -> str | Decimal:
    """A key that two spellings of a name or a number share: `Cat` and `cat`, or `01`, `1` and `1.0`.

    With `case_sensitive`, every spelling is a name of its own.
    """
    if case_sensitive:
        return unicodedata.normalize("NFC", name)
    folded = fold(name)
    return Decimal(folded) if _NUMBER.fullmatch(folded) else folded


def find_name(name: str, known: Sequence[str]) -> int | None:
    """The index of `name` in `known`: as it is spelled, or else as the only other spelling of it there."""
    if name in known:
        return known.index(name)
    key = name_key(name)
    alike = [index for index, other in enumerate(known) if name_key(other) == key]
    return alike[0] if len(alike) == 1 else None


def listing(names: Sequence[str], limit: int = 30) -> str:
    """Names for a message, cut short when there are many."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def folder_name(name: str) -> str:
    """One safe path component for any class name. What is unsafe is percent-encoded."""
    safe = _UNSAFE.sub(lambda match: quote(match[0], safe="").replace(".", "%2E"), name)
    if _WINDOWS_DEVICES.fullmatch(safe):
        safe = f"%{ord(safe[0]):02X}{safe[1:]}"
    if len(safe.encode()) > _MAX_BYTES:
        safe = f"{safe[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    return safe


def distinct_names(names: Sequence[str]) -> list[str]:
    """Add its label's number to each name that repeats. ImageNet has "crane" twice: bird and machine."""
    counts = Counter(map(fold, names))
    return [f"{name} ({label})" if counts[fold(name)] > 1 else name for label, name in enumerate(names)]
