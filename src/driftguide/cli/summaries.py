"""Each command's result, for people."""

import shlex
from pathlib import Path
from typing import Any

from driftguide.cli import defects
from driftguide.cli.output import Outcome, say
from driftguide.cli.tables import show_pairs, show_table
from driftguide.support.names import listing

_MEASURES = {
    "frechet": ("Fréchet", ".1f"),
    "kid": ("KID", ".3f"),
    "precision": ("precision", ".2f"),
    "recall": ("recall", ".2f"),
    "class_rate": ("class rate", ".0%"),
}
_MAX_ROWS = 10
_VERDICTS = {
    "too short": "The run was too short to learn much. The same command with more --minutes goes on.",
    "improving": "It is still improving. The same command with more --minutes goes on.",
    "levelled": "It has levelled off, so more minutes will gain little.",
    "stopped early": "It stopped early, as more training no longer helped on held-out data.",
    "memorising": (
        "It has begun to memorise its images, and did best on others at step {best_step:,}. Add images or "
        "--flip, and look for copies with driftguide eval."
    ),
}
_CLASSIFIER_VERDICTS = _VERDICTS | {
    "memorising": (
        "It has begun to memorise its images, and did best on others at step {best_step:,}, so more minutes "
        "will not help. Add images or --flip, and check the labels."
    )
}


def samples(result: Outcome) -> None:
    say("Made {count:,} {noun} in {seconds:.1f} s, with {network_calls} network calls each.".format(**result))
    if "effective_sample_size" in result:
        size = result["effective_sample_size"]
        particles = result["settings"]["particles"]
        say(f"At its lowest, the effective sample size averaged {size:.1f} of {particles} particles.")
    say(f"See {Path(result['out']) / 'grid.png'}")


def edits(result: Outcome) -> None:
    say("Edited {count:,} {noun} in {seconds:.1f} s.".format(**result))
    if judged := [edit for edit in result["edits"] if edit["after"] is not None]:
        rows = [
            (
                edit["source"],
                edit["class"],
                f"{edit['before']:.0%}",
                f"{edit['after']:.0%}",
                f"{edit['change']:.1%}",
                "" if edit["reached"] else "not reached",
            )
            for edit in judged[:_MAX_ROWS]
        ]
        show_table(("image", "class", "before", "after", "change", ""), rows)
    if "outcomes" in result:
        defects.repairs(result)
    elif judged:
        reached = sum(edit["reached"] for edit in judged)
        say(f"{reached:,} of {len(judged):,} have their class, by the guiding classifier.")
    for edit in result["edits"][:_MAX_ROWS]:
        for name, target in edit.get("targets", {}).items():
            say(
                f"{edit['source']}: {name}={target['wanted']} reads {target['before']:.3g} before, and "
                f"{target['after']:.3g} after."
            )
    say(f"See sheet.png in {result['out']}")


def restorations(result: Outcome) -> None:
    say("Restored {count:,} {noun} in {seconds:.1f} s.".format(**result))
    if "denoise" in result["damage"]:
        levels = [row["noise"] for row in result["restorations"]]
        say(f"The noise had a deviation of {sum(levels) / len(levels):.1%} of the range, on average.")
    else:
        say("Damaged again, they differ from their inputs by {measurement_error:.2%}.".format(**result))
    say(f"See {Path(result['out']) / 'sheet.png'}")


def training(result: Outcome) -> None:
    _accuracy(result)
    if strength := result.get("strength"):
        flags = [
            f"--{name.replace('_', '-')} {value:g}" for name, value in strength.items() if name != "reason"
        ]
        say(f"The default is {' '.join(flags)}: {strength['reason']}.")
    if held_out := result.get("held_out"):
        say(
            "The loss is {loss:.4f} on held-out images, and {seen_loss:.4f} on training images.".format(
                **held_out
            )
        )
        verdicts = _CLASSIFIER_VERDICTS if "kind" in result else _VERDICTS
        say(verdicts[held_out["verdict"]].format(**held_out))
    if held_out and held_out["saved_step"] != result["step"]:
        say(f"Saved step {held_out['saved_step']:,} of {result['step']:,}, the best, in {result['out']}")
    else:
        say("Saved step {step:,}, with the loss {loss:.4f}, in {out}".format(**result))
    if decoder := result.get("decoder"):
        say("Saved step {step:,} of its decoder.".format(**decoder))
    classes = " --class all" if result["classes"] else ""
    if others := result.get("attributes", [])[bool(classes) :]:
        attribute = others[0]
        value = f"{attribute['range']['mean']:.3g}" if "range" in attribute else attribute["classes"][-1]
        classes += " --target " + shlex.quote(f"{attribute['name']}={value}")
    say(f"Try: driftguide sample {shlex.quote(result['out'])}{classes}")
    if "locator" in result:
        defects.training(result["locator"])


def augmentation(result: Outcome) -> None:
    scores = result["balanced_accuracy"]
    best = result["best_baseline"]
    rival = "the real data alone" if best == "real" else f"the plain remedy '{best.replace('_', ' ')}'"
    gain = f"{100 * result['gain']:+.1f} ± {100 * result['gain_error']:.1f} points"
    if result["helps"]:
        say(f"The samples help: {gain} over the next best, which is {rival}.")
    else:
        say(f"As far as these scores can tell, {rival} is as good as the samples, which gain {gain} over it.")
    ranked = sorted(scores, key=scores.get, reverse=True)
    rows = [(way.replace("_", " "), f"{scores[way]:.1%} ± {result['errors'][way]:.1%}") for way in ranked]
    show_table(("trained on", "balanced accuracy"), rows)
    scored = result["scored"]
    rare = listing([f"{scored[name]:,} of {name}" for name in result["added"]], 10)
    place = "held-out folds" if result["scored_on"] == "folds" else f"the {result['scored_on']} split"
    say(f"That is {result['learner']}, on {sum(scored.values()):,} real items of {place}, with {rare}.")
    if result["caveat"]:
        say(result["caveat"])
    added = listing([f"{count:,} to {name}" for name, count in result["added"].items()], 10)
    out = Path(result["out"])
    say(f"Added {added} in {out / result['data']}. See synthetic.csv and sheet.png in {out}")
    if result.get("masks"):
        say(f"The new defects' masks are in {out / result['masks']}")


def conversion(result: Outcome) -> None:
    say("Saved in {format}'s format in {out}".format(**result))


def facts(result: Outcome) -> None:
    apart = {
        "attributes",
        "units",
        "accuracy_by_noise",
        "defaults",
        "origins",
        "presets",
        *(["classes"] if result.get("class_counts") else []),
    }
    shown = {name: value for name, value in result.items() if value and name not in apart}
    if units := result.get("units"):
        del shown["intensity"], shown["height"], shown["width"]
        shown["shape"] = "×".join(map(str, units["axes"]["shape"]))
    show_pairs({name.replace("_", " "): _in_words(value) for name, value in shown.items()})
    if defaults := result.get("defaults"):
        rows = [(name, _in_words(value), result["origins"][name]) for name, value in defaults.items()]
        show_table(("setting", "default", "from"), rows)
    _accuracy(result)


def evaluation(result: Outcome) -> None:
    if "pixel_auroc" in result:
        defects.map_scores(result)
        return
    floor = result["floor"] or {}
    overall = {"samples": result, "samples, at floor's counts": floor.get("samples"), "real (floor)": floor}
    _scores("", [*((name, row) for name, row in overall.items() if row), *result["per_class"].items()])
    if "inception_score" in result:
        say("Inception score {inception_score:.2f} ± {inception_score_deviation:.2f}".format(**result))
    if result["stored_statistics"]:
        say("The Fréchet distance is against the reference's stored mu and sigma.")
    say("Features: {features}. {comparability}".format(**result))
    if result.get("told_apart") is not None:
        least = floor.get("told_apart")
        beside = "50% is chance" if least is None else f"for real data in their place it is {least:.0%}"
        say(f"A random forest tells samples from real data {result['told_apart']:.0%} of the time; {beside}.")
    if result.get("trained_on"):
        say(
            "On held-out data, one that learned the classes from samples gets {samples:.1%} right, and "
            "from real data {real:.1%}.".format(**result["trained_on"])
        )
    if "copies" in result:
        real = "{real_copies:,} of {real_images:,} real images".format(**result["copy_check"])
        say(f"{result['copies']:,} of {result['count']:,} samples copy a training image, as do {real}.")
        say(f"See {Path(result['out']) / 'nearest.png'}")


def bound(result: Outcome) -> None:
    if "per_image" in result:
        rows = [(row["name"], f"{row['bits_per_dim']:.3f}") for row in result["per_image"]]
        show_table(("image", "bits/dim"), rows)
    error = "" if result["standard_error"] is None else f" ± {result['standard_error']:.3f}"
    given = ", given their classes" if result["conditional"] else ""
    say(f"{result['bits_per_dim']:.3f}{error} bits/dim on {result['count']:,} images{given}")
    say("prior {prior:.3g} + steps {steps:.3f} + decoder {decoder:.3f}".format(**result))
    say(f"See {Path(result['out']) / 'likelihood.png'}")


def sweep(result: Outcome) -> None:
    if result["sweep"]:
        _scores("scale", [(f"{row['scale']:g}", row) for row in result["sweep"]])
        say(f"See sheet.png and curve.png in {result['out']}")
    if result["sweep"] and result["better_than_chance"]:
        say(f"Recommended: --{result['setting'].replace('_', '-')} {result['recommended_scale']:g}")
    if result["qualities"]:
        calls = ", ".join(f"{name} {settings['steps']}" for name, settings in result["qualities"].items())
        say(f"Steps for each --quality: {calls}")
    if result["better_than_chance"]:
        say(
            f"These are now the defaults of {result['saved']}" if result["saved"] else "--save DIR stores it."
        )


def explanation(result: Outcome) -> None:
    for row in result["guidance"]:
        say(f"Scale {row['scale']}: {row['class_rate']:.0%} of the samples are '{result['class']}'.")
    say(f"See {', '.join(result['files'])} in {result['out']}")


def _attribute(one: Outcome) -> tuple[str, str, str]:
    values = "{low:g} to {high:g}".format(**one["range"]) if "range" in one else listing(one["classes"], 6)
    score = (
        f"±{one['error']:.3g}" if "error" in one else f"{one['accuracy']:.0%}" if "accuracy" in one else ""
    )
    return one["name"], values, score


def _accuracy(result: Outcome) -> None:
    if attributes := result.get("attributes"):
        show_table(("attribute", "values", "held out"), list(map(_attribute, attributes)))
    if rows := result.get("accuracy_by_noise"):
        cells = [
            (str(row["timestep"]), f"{row['noise']:.2f}", f"{row['accuracy']:.1%}", f"{row['chance']:.1%}")
            for row in rows
        ]
        show_table(
            ("timestep", "noise", "accuracy", "chance"), cells, f"On {rows[0]['images']:,} held-out images"
        )


def _scores(heading: str, rows: list[tuple[str, Outcome]]) -> None:
    def cell(scores: Outcome, name: str) -> str:
        style = _MEASURES[name][1]
        value = "" if scores[name] is None else format(scores[name], style)
        error = scores["errors"].get(name)
        return value if error is None else f"{value}±{error:{style}}"

    headings = (heading, "images", "against", *(title for title, _ in _MEASURES.values()))
    cells = [
        (
            name,
            _in_words(row["count"]),
            _in_words(row["reference_count"]),
            *(cell(row, key) for key in _MEASURES),
        )
        for name, row in rows
    ]
    show_table(headings, cells)


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        return listing(
            [f"{name}: {_in_words(item)}" for name, item in value.items() if item is not None], 100
        )
    if isinstance(value, list):
        return listing(value, 100) if isinstance(value[0], str) else "{:g} to {:g}".format(*value)
    if value is None:
        return "none"
    return f"{value:,}" if type(value) is int else str(value)
