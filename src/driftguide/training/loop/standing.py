"""Judging from a run's held-out losses whether it is still improving, has levelled off, or memorises."""

from collections.abc import Callable, Mapping, Sequence

from driftguide.results import HeldOut

# Changes in the held-out loss, as shares of it. The same noise is used each time, so it is steady.
_CLEAR_FALL = 0.001
_CLEAR_RISE = 0.005
# A network memorises once the ratio of its held-out loss to its training loss has grown by this factor.
_WIDE_GAP = 1.2
# In nats: the right class then gets about a quarter less probability on new images than on learned ones.
_WIDE_CLASSIFIER_GAP = 0.3
# A pretrained model's loss settles within minutes, long before its samples resemble the new images.
_FEW_IMAGES = 10_000

Entries = Sequence[Mapping[str, float]]


def measurements(entries: Entries) -> Entries:
    """The entries of a run's log that have held-out losses."""
    return [entry for entry in entries if "held_out_loss" in entry]


def generator_memorises(measured: Entries) -> bool:
    last = measured[-1]
    best = _best(measured)
    drifts_apart = _rose(measured) and last["seen_loss"] < best["seen_loss"]
    return drifts_apart or _gap(last) > _WIDE_GAP * _gap(measured[0])


def classifier_memorises(measured: Entries) -> bool:
    """A sound classifier's training loss nears 0, so the two losses' ratio would say nothing."""
    return measured[-1]["held_out_loss"] - measured[-1]["seen_loss"] > _WIDE_CLASSIFIER_GAP


def standing(
    entries: Entries,
    images_seen: int,
    memorises: Callable[[Entries], bool] = generator_memorises,
    saved_step: int | None = None,
) -> HeldOut | None:
    """The last measurement in a run's log, judged against the best and the one at half the steps."""
    measured = measurements(entries)
    if not measured:
        return None
    last = measured[-1]
    saved = next((entry for entry in measured if entry["step"] == saved_step), last)
    halfway = min(measured, key=lambda entry: abs(entry["step"] - last["step"] / 2))
    found: HeldOut = {
        "loss": saved["held_out_loss"],
        "seen_loss": saved["seen_loss"],
        "best_step": int((_best(measured) if saved is last else saved)["step"]),
        "saved_step": int(saved["step"]),
        "verdict": "levelled",
    }
    if saved is not last or memorises(measured):
        found["verdict"] = "memorising"
    elif halfway is last or images_seen < _FEW_IMAGES:
        found["verdict"] = "too short"
    elif not _rose(measured) and last["held_out_loss"] < (1 - _CLEAR_FALL) * halfway["held_out_loss"]:
        found["verdict"] = "improving"
    return found


def is_overfitting(entries: Entries) -> bool:
    """Whether the last two held-out losses in a run's log are both clearly above the best."""
    losses = [entry["held_out_loss"] for entry in measurements(entries)]
    return len(losses) > 2 and min(losses[-2:]) > (1 + _CLEAR_RISE) * min(losses)


def has_levelled(measured: Entries) -> bool:
    """Whether the second half of a run has not clearly bettered the held-out loss of the first."""
    first_half = [entry for entry in measured if entry["step"] <= measured[-1]["step"] / 2]
    if not first_half:
        return False
    return _best(measured)["held_out_loss"] > (1 - _CLEAR_FALL) * _best(first_half)["held_out_loss"]


def _best(measured: Entries) -> Mapping[str, float]:
    return min(measured, key=lambda entry: entry["held_out_loss"])


def _rose(measured: Entries) -> bool:
    return measured[-1]["held_out_loss"] > (1 + _CLEAR_RISE) * _best(measured)["held_out_loss"]


def _gap(entry: Mapping[str, float]) -> float:
    return entry["held_out_loss"] / max(entry["seen_loss"], 1e-12)
