"""The results of a model of recordings, for people."""

import shlex
from pathlib import Path

from driftguide.cli.output import Outcome, say
from driftguide.cli.tables import show_table

_NAMES = {"seasonal_naive": "seasonal naive", "ridge": "ridge regression"}
_VERDICTS = {
    "too short": "The run was too short to learn much. The same command with more --minutes goes on.",
    "improving": "It is still improving. The same command with more --minutes goes on.",
}


def training(result: Outcome) -> None:
    held_out = result.get("held_out")
    if held_out:
        say("The loss is {loss:.4f} on held-out time, and {seen_loss:.4f} on the rest.".format(**held_out))
        say(_VERDICTS.get(held_out["verdict"], "More training would not help on held-out time."))
    say(f"Saved step {held_out['saved_step'] if held_out else result['step']:,} in {result['out']}")
    say(f"Try: driftguide sample {shlex.quote(result['out'])} --length {7 * result['window']}")


def samples(result: Outcome) -> None:
    noun = "recording" if result["n"] == 1 else "recordings"
    say(f"Made {result['n']:,} {noun} of {result['length']:,} steps in {result['seconds']:.1f} s.")
    _see(result)


def filled(result: Outcome) -> None:
    added = ", some of them in {added_rows:,} rows that were missing" if result["added_rows"] else ""
    done = "Filled {filled_cells:,} cells in {seconds:.1f} s" + added + "."
    say(done.format(**result) if result["filled_cells"] else "The table has no gaps, so it is unchanged.")
    _see(result)


def forecast(result: Outcome) -> None:
    say("Forecast {horizon:,} steps from {n:,} samples in {seconds:.1f} s.".format(**result))
    if "baselines" in result:
        scores = {"this model": result} | {_NAMES[name]: own for name, own in result["baselines"].items()}
        rows = [
            (name, f"{own['mae']:.3f}", f"{own['crps']:.3f}", f"{own['coverage']:.0%}")
            for name, own in scores.items()
        ]
        show_table(("", "mean error", "CRPS", "in the 90% band"), rows)
        say(
            "That is on {origins:,} forecasts of held-out time, in each sensor's deviations.".format(**result)
        )
        say(_verdict(result))
    _see(result)


def evaluation(result: Outcome) -> None:
    if result["told_apart"] is not None:
        floor = result["floor"]["told_apart"]
        beside = "50% is chance" if floor is None else f"for real ones in their place it is {floor:.0%}"
        say(
            f"A random forest tells windows of {result['window']} steps from real ones "
            f"{result['told_apart']:.0%} of the time; {beside}."
        )
    rows = [
        (f"{row['lag']:,}", *(f"{row[key]:.2f}" for key in ("samples", "real", "widest_miss")))
        for row in result["autocorrelation"]
    ]
    show_table(("autocorrelation at lag", "samples", "real", "widest miss of a sensor"), rows)
    if correlation := result["correlation"]:
        say(
            "Correlations between sensors are off by {mean_miss:.2f} on average. The worst, of "
            "{worst_pair[0]} and "
            "{worst_pair[1]}, is {samples:.2f} against {real:.2f}.".format(**correlation)
        )
    real = "{real_copies:,} of {real_windows:,} real ones".format(**result["copy_check"])
    say(f"{result['copies']:,} of {result['count']:,} windows copy a real one, as do {real}.")


def _verdict(result: Outcome) -> str:
    wins = [
        f"{_NAMES[name].capitalize()} has the lower {title}, by "
        f"{1 - result['baselines'][name][key] / result[key]:.1%}."
        for name in result["beaten_by"]
        for key, title in (("mae", "mean error"), ("crps", "CRPS"))
        if result["baselines"][name][key] < result[key]
    ]
    return (
        " ".join(["A plain forecaster wins here.", *wins])
        if wins
        else "This model beats both plain forecasters."
    )


def _see(result: Outcome) -> None:
    say(f"See {', '.join(result['files'])} in {Path(result['out'])}")
