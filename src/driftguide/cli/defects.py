"""The results of the commands for defects, for people."""

import shlex

from driftguide.cli.output import Outcome, say
from driftguide.cli.tables import show_table

_MAX_ROWS = 10


def training(result: Outcome) -> None:
    if result["held_out_auroc"] is not None:
        say(
            "On held-out images, the locator tells defective ones from '{sound}' ones with an AUROC of "
            "{held_out_auroc:.3f}.".format(**result)
        )
    say(f"Saved the locator in {result['out']}")
    say(f"Try: driftguide locate IMAGES --model {shlex.quote(result['out'])}")


def locations(result: Outcome) -> None:
    flagged = sorted((one for one in result["locations"] if one["flagged"]), key=lambda one: -one["score"])
    if flagged:
        rows = [(one["file"], f"{one['score']:.1f}", f"{one['area']:.2%}") for one in flagged[:_MAX_ROWS]]
        show_table(("image", "score", "area"), rows)
    say(
        "Flagged {flagged:,} of {count:,} images in {seconds:.1f} s, at scores above {threshold:.2f}. Up to "
        "{false_alarms:.1%} of sound images score that high.".format(**result)
    )
    say(f"See sheet.png and scores.csv in {result['out']}")


def repairs(result: Outcome) -> None:
    say(
        "By the locator, {repaired:,} are repaired, {failed:,} were changed and still look defective, and "
        "{sound:,} were taken for sound and left alone.".format(**result["outcomes"])
    )


def map_scores(result: Outcome) -> None:
    say(
        "Pixel AUROC {pixel_auroc:.3f} and Dice {dice:.3f}, over all pixels of {count:,} maps.".format(
            **result
        )
    )
    say("{threshold_method} On all maps, it is {threshold:.4g} and gives {best_dice:.3f}.".format(**result))
    say(
        "The map of an image with a defect has an average precision of {mean_ap:.3f}, on average.".format(
            **result
        )
    )
    if result["image_auroc"] is not None:
        say("Images with a defect are told from others with an AUROC of {image_auroc:.3f}.".format(**result))
