"""The commands `likelihood`, `eval` and `tune`."""

from pathlib import Path
from typing import Annotated

import typer

import driftguide
from driftguide.cli import options as shared
from driftguide.cli.options import option, reading_options
from driftguide.cli.output import Result, present, say

_Reference = Annotated[Path, option(help="Real images to compare with.", metavar="DATA")]
_ReferenceSplit = Annotated[str | None, option(help="The reference's split. Default: its training images.")]
_Features = Annotated[
    str, option(help="dinov2-small (default), dinov2-base, -large or -giant, or inception.", metavar="NAME")
]
_COLUMNS = {
    "frechet": ("Fréchet", ".1f"),
    "kid": ("KID", ".3f"),
    "precision": ("precision", ".2f"),
    "recall": ("recall", ".2f"),
    "class_rate": ("class rate", ".0%"),
}


def likelihood(
    model: shared.ModelName,
    data: shared.DataPath,
    n: Annotated[int, option("-n", help="How many random images. Default: 200.")] = 200,
    terms: Annotated[
        str, option(help="Terms drawn for each image, or 'all'. Default: 8.", metavar="K")
    ] = "8",
    split: Annotated[str | None, option(help="Default: test, or else validation, or else all.")] = None,
    variance: Annotated[
        str | None, option(help="small, large or learned. Default: learned, or else large.")
    ] = None,
    per_image: Annotated[bool, option("--per-image", help="Also give each image's bound.")] = False,
    out: shared.Report = None,
    prefix_labels: shared.PrefixLabels = False,
    label_column: shared.LabelColumn = None,
    class_names: shared.ClassNames = None,
    seed: shared.FixedSeed = 0,
    batch_size: shared.AtOnce = None,
    device: shared.Device = None,
    as_json: shared.Json = False,
) -> None:
    """Bound the negative log-likelihood of images, in bits/dim."""
    with shared.report_folder(out, "likelihood") as folder:
        result = driftguide.likelihood(
            driftguide.load(model, device=device),
            driftguide.read_images(data, **reading_options(prefix_labels, label_column, class_names)),
            n=n,
            terms=terms,
            split=split,
            variance=variance,  # type: ignore[arg-type]
            per_image=per_image,
            out=folder,
            seed=seed,
            batch_size=batch_size,
        )
    present(result, as_json, _show_likelihood)


def evaluate(
    samples: Annotated[Path, typer.Argument(help="A folder that `sample` wrote, or any data set.")],
    reference: _Reference,
    features: _Features = "dinov2-small",
    split: _ReferenceSplit = None,
    reference_count: Annotated[
        int | None, option(help="Real images to draw. Default: 2,000, or as many as the samples.")
    ] = None,
    judge: Annotated[
        Path | None, option(help="Fit the judge of classes on these images instead.", metavar="DATA")
    ] = None,
    ignore_classes: Annotated[
        bool, option("--ignore-classes", help="Treat the samples as unlabelled.")
    ] = False,
    out: shared.Report = None,
    prefix_labels: shared.PrefixLabels = False,
    label_column: shared.LabelColumn = None,
    class_names: shared.ClassNames = None,
    seed: shared.FixedSeed = 0,
    batch_size: shared.AtOnce = None,
    device: shared.Device = None,
    as_json: shared.Json = False,
) -> None:
    """Measure samples against real images. The options for reading data are the reference's."""
    with shared.report_folder(out, "eval") as folder:
        result = driftguide.evaluate(
            samples,
            driftguide.read_images(reference, **reading_options(prefix_labels, label_column, class_names)),
            features=features,
            split=split,
            reference_count=reference_count,
            judge=judge,
            ignore_classes=ignore_classes,
            out=folder,
            seed=seed,
            batch_size=batch_size,
            device=device,
        )
    present(result, as_json, _show_evaluation)


def tune(
    model: shared.ModelName,
    reference: _Reference,
    classes: Annotated[
        list[str] | None, option("--class", help="Tune for this class. Default: all.", metavar="NAME")
    ] = None,
    scales: Annotated[
        list[float] | None, option("--scale", help="A scale to try. Default: five around the model's own.")
    ] = None,
    n: Annotated[int, option("-n", help="Images at each scale. Default: 80.")] = 80,
    save: Annotated[
        Path | None,
        option(
            help="Store the result as the default in this folder: MODEL's own, or a new one.", metavar="DIR"
        ),
    ] = None,
    classifier: shared.Classifier = None,
    cap: shared.Cap = None,
    sampler: shared.Sampler = None,
    steps: shared.SamplingSteps = None,
    features: _Features = "dinov2-small",
    split: _ReferenceSplit = None,
    out: shared.Report = None,
    prefix_labels: shared.PrefixLabels = False,
    label_column: shared.LabelColumn = None,
    class_names: shared.ClassNames = None,
    seed: shared.FixedSeed = 0,
    batch_size: shared.AtOnce = None,
    device: shared.Device = None,
    as_json: shared.Json = False,
) -> None:
    """Sweep the guidance scale on the same noise, and recommend one."""
    with shared.report_folder(out, "tune") as folder:
        result = driftguide.tune(
            driftguide.load(model, classifier=classifier, device=device),
            driftguide.read_images(reference, **reading_options(prefix_labels, label_column, class_names)),
            classes=classes,
            scales=scales,
            n=n,
            features=features,
            split=split,
            save=save,
            out=folder,
            seed=seed,
            batch_size=batch_size,
            cap=cap,
            sampler=sampler,
            steps=steps,
        )
    present(result, as_json, _show_sweep)


def _show_likelihood(result: Result) -> None:
    from driftguide.cli.tables import show_table

    if "per_image" in result:
        rows = [(row["name"], f"{row['bits_per_dim']:.3f}") for row in result["per_image"]]
        show_table(("image", "bits/dim"), rows)
    error = "" if result["standard_error"] is None else f" ± {result['standard_error']:.3f}"
    given = ", given their classes" if result["conditional"] else ""
    say(f"{result['bits_per_dim']:.3f}{error} bits/dim on {result['count']:,} images{given}")
    say("prior {prior:.3g} + steps {steps:.3f} + decoder {decoder:.3f}".format(**result))
    say(f"See {Path(result['out']) / 'likelihood.png'}")


def _show_evaluation(result: Result) -> None:
    floor = result["floor"] or {}
    rows = [
        ("samples", result),
        ("samples, at floor's counts", floor.get("samples")),
        ("real (floor)", floor),
    ]
    _show_scores("", [*((name, row) for name, row in rows if row), *result["per_class"].items()])
    if "inception_score" in result:
        say("Inception score {inception_score:.2f} ± {inception_score_deviation:.2f}".format(**result))
    say("Features: {features}. {comparability}".format(**result))
    say(f"To check for copies, see {Path(result['out']) / 'nearest.png'}")


def _show_sweep(result: Result) -> None:
    _show_scores("scale", [(f"{row['scale']:g}", row) for row in result["sweep"]])
    say(f"Recommended: --{result['setting'].replace('_', '-')} {result['recommended_scale']:g}")
    say(f"It is now the default of {result['saved']}" if result["saved"] else "--save DIR would store it.")
    say(f"See sheet.png and curve.png in {result['out']}")


def _show_scores(heading: str, rows: list[tuple[str, Result]]) -> None:
    from driftguide.cli.tables import show_table

    def cell(scores: Result, name: str) -> str:
        style, error = _COLUMNS[name][1], scores["errors"].get(name)
        value = "" if scores[name] is None else format(scores[name], style)
        return value if error is None else f"{value}±{error:{style}}"

    show_table(
        (heading, "images", "against", *(title for title, _ in _COLUMNS.values())),
        [
            (
                name,
                f"{row['count']:,}",
                f"{row['reference_count']:,}",
                *(cell(row, column) for column in _COLUMNS),
            )
            for name, row in rows
        ],
    )
