"""Judging from a run's held-out losses whether it is still improving, has levelled off, or memorises."""

from collections.abc import Mapping, Sequence

from driftguide.results import HeldOut

# Changes in the held-out loss, as shares of it. The same noise is used each time, so it is steady.
_CLEAR_FALL = 0.001
_CLEAR_RISE = 0.005
# A network memorises once the ratio of its held-out loss to its training loss has grown by this factor.
_WIDE_GAP = 1.2
# A pretrained model's loss settles within minutes, long before its samples resemble the new images.
_FEW_IMAGES = 10_000


def standing(entries: Sequence[Mapping[str, float]], images_seen: int) -> HeldOut | None:
    """The last measurement in a run's log, judged against the best and the one at half the steps."""
    measured = [entry for entry in entries if "held_out_loss" in entry]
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


def is_overfitting(entries: Sequence[Mapping[str, float]]) -> bool:
    """Whether the last two held-out losses in a run's log are both clearly above the best."""
    losses = [entry["held_out_loss"] for entry in entries if "held_out_loss" in entry]
    return len(losses) > 2 and min(losses[-2:]) > (1 + _CLEAR_RISE) * min(losses)


def _gap(entry: Mapping[str, float]) -> float:
    return entry["held_out_loss"] / max(entry["seen_loss"], 1e-12)
