"""Where a run stands, by its loss on images that it does not learn from."""

from collections.abc import Mapping, Sequence

import numpy as np

from driftguide.data.image_set import ImageSet
from driftguide.results import HeldOut

_PROBE_ACTIVATIONS = 2**22
_PROBE_COUNTS = (8, 256)
_SHARE_SET_ASIDE = 0.04
_MAX_SET_ASIDE = 128
# Changes in the held-out loss, as shares of it. The same noise is used each time, so it is steady.
_CLEAR_FALL = 0.001
_CLEAR_RISE = 0.005
# Between the two losses. Training images then do far better than at first, for being known.
_WIDE_GAP = 1.2
# A pretrained model's loss settles within minutes, long before its samples resemble the new images.
_FEW_IMAGES = 10_000


def probe_count(activations: int) -> int:
    return int(np.clip(_PROBE_ACTIVATIONS // activations, *_PROBE_COUNTS))


def count_to_set_aside(data: ImageSet) -> int:
    if data.spare_split():
        return 0
    # Signals are often few, and their run is stopped by these.
    share = _SHARE_SET_ASIDE * (2.5 if data.format.is_series else 1)
    return min(int(share * len(data.training_images())), _MAX_SET_ASIDE)


def divide(data: ImageSet, set_aside: int) -> tuple[ImageSet, ImageSet | None]:
    """The images to learn from, and those to measure on."""
    training = data.training_images()
    if not set_aside:
        spare = data.spare_split()
        return training, spare.at_random(_PROBE_COUNTS[1], 0) if spare else None
    order = training.random_order(0)
    return training.subset(np.sort(order[set_aside:])), training.subset(order[:set_aside])


def standing(journal: Sequence[Mapping[str, float]], images_seen: int) -> HeldOut | None:
    """The last measurement in a run's log, beside the best and the one at about half the steps."""
    measured = [entry for entry in journal if "held_out_loss" in entry]
    if not measured:
        return None
    last = measured[-1]
    best = min(measured, key=lambda entry: entry["held_out_loss"])
    halfway = min(measured, key=lambda entry: abs(entry["step"] - last["step"] / 2))
    found: HeldOut = {
        "loss": last["held_out_loss"],
        "seen_loss": last["seen_loss"],
        "best_step": int(best["step"]),
        "verdict": "levelled",
    }
    rose = last["held_out_loss"] > (1 + _CLEAR_RISE) * best["held_out_loss"]
    if (rose and last["seen_loss"] < best["seen_loss"]) or _gap(last) > _WIDE_GAP * _gap(measured[0]):
        found["verdict"] = "memorising"
    elif halfway is last or images_seen < _FEW_IMAGES:
        found["verdict"] = "too short"
    elif not rose and last["held_out_loss"] < (1 - _CLEAR_FALL) * halfway["held_out_loss"]:
        found["verdict"] = "improving"
    return found


def has_turned(journal: Sequence[Mapping[str, float]]) -> bool:
    """Whether the last two held-out losses are both clearly above the best."""
    losses = [entry["held_out_loss"] for entry in journal if "held_out_loss" in entry]
    return len(losses) > 2 and min(losses[-2:]) > (1 + _CLEAR_RISE) * min(losses)


def _gap(entry: Mapping[str, float]) -> float:
    return entry["held_out_loss"] / max(entry["seen_loss"], 1e-12)
