"""Time and peak memory of each way to make images, from 100 images to 1,000."""

from pathlib import Path
from tempfile import TemporaryDirectory

import typer

import driftguide as dg
from benchmarks.commands import report, run


def main(resnet: Path = Path("runs/clean-guidance/resnet"), steps: int = 2, n: int = 100) -> None:
    """RESNET is the folder of `clean_guidance`'s classifier. All steps cost the same, so few are taken."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        model = dg.load("fashion")
        for count in (n, 10 * n):
            model.sample("all", count, steps=2).save(folder / f"{count}")
        dg.train_classifier(folder / f"{n}", "fashion", folder / "head", steps=4)
        paths = {
            "a classifier": ("sample", "fashion", "--class", "bag"),
            "examples": ("sample", "fashion", "--like", folder / f"{n}"),
            "a feature head": ("sample", folder / "head", "--class", "bag"),
            "an ordinary classifier": ("sample", "fashion", "--classifier", resnet, "--class", "cat"),
            "smc": ("sample", "fashion", "--class", "bag", "--sampler", "smc", "--particles", 2),
            "edit": ("edit", "--model", "fashion", "--class", "bag"),
        }
        for title, arguments in paths.items():
            small, large = (
                run(
                    *arguments,
                    *([folder / f"{count}"] if title == "edit" else ["-n", count]),
                    *("--steps", steps, "--out", folder / f"{title}-{count}"),
                )
                for count in (n, 10 * n)
            )
            report(title, {key: round(large[key] / small[key], 2) for key in ("seconds", "peak_megabytes")})


if __name__ == "__main__":
    typer.run(main)
