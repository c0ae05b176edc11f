"""Signals of the UCR archives, beside a Gaussian fitted to each class. It needs the package `aeon`."""

import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import typer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import driftguide as dg
from benchmarks.commands import report

SETS = {
    "ItalyPowerDemand": ("ItalyPowerDemand_TEST", "ItalyPowerDemand_TRAIN"),
    "JapaneseVowels": ("JapaneseVowels_eq_TRAIN", "JapaneseVowels_eq_TEST"),
    "GunPoint": ("GunPoint_TEST", "GunPoint_TRAIN"),
}
"""For each data set, the split to train on and the one to hold out."""


def rows(data: dg.ImageSet) -> tuple[np.ndarray, np.ndarray]:
    return data.format.in_units(data.images(range(len(data)))).flatten(1).numpy(), np.array(data.class_names)


def told_apart(made: tuple, real: tuple) -> float:
    """How often a forest tells samples from real series, over five draws with the real classes' counts."""
    rng = np.random.default_rng(0)
    scores = []
    for draw in range(5):
        counts = zip(*np.unique(real[1], return_counts=True), strict=True)
        chosen = np.concatenate(
            [rng.choice(np.flatnonzero(made[1] == name), n, replace=False) for name, n in counts]
        )
        both = np.concatenate([made[0][chosen], real[0]])
        folds = StratifiedKFold(5, shuffle=True, random_state=draw)
        scores += list(
            cross_val_score(
                RandomForestClassifier(random_state=0), both, np.repeat([0, 1], len(chosen)), cv=folds
            )
        )
    return float(np.mean(scores))


def measures(made: tuple, training: tuple, held_out: tuple) -> dict[str, float]:
    judge = KNeighborsClassifier(1).fit(*training)
    nearest = NearestNeighbors(n_neighbors=1).fit(training[0])
    own, real = (np.median(nearest.kneighbors(one[0])[0]) for one in (made, held_out))
    found = {
        "class_rate": judge.score(*made),
        "judge_on_real": judge.score(*held_out),
        "trained_on_samples": RandomForestClassifier(300, random_state=0).fit(*made).score(*held_out),
        "trained_on_real": RandomForestClassifier(300, random_state=0).fit(*training).score(*held_out),
        "told_apart": told_apart(made, held_out),
        "nearest_over_held_outs": own / real,
    }
    return {name: round(float(value), 3) for name, value in found.items()}


def gaussians(training: tuple, classes: np.ndarray) -> tuple:
    rng = np.random.default_rng(0)
    made = np.empty((len(classes), training[0].shape[1]))
    for name in set(classes):
        own = training[0][training[1] == name]
        weights = rng.standard_normal(((classes == name).sum(), len(own))) / np.sqrt(len(own) - 1)
        made[classes == name] = own.mean(0) + weights @ (own - own.mean(0))
    return made, classes


def main(
    work: Path = Path("runs/signals"), sets: str = ",".join(SETS), minutes: float = 2, seed: int = 2036
) -> None:
    """The classifier trains for half of MINUTES. What is finished in WORK is not trained again."""
    archive = Path(find_spec("aeon").submodule_search_locations[0]) / "datasets" / "data"
    for name in sets.split(","):
        training, held_out = (dg.read_images(archive / name / f"{split}.ts") for split in SETS[name])
        out = work / name
        if not (out / "classifier.json").exists():
            dg.train(training, out, minutes=minutes)
            dg.train_classifier(training, out, out, minutes=minutes / 2)
        began = time.perf_counter()
        samples = dg.load(out).sample("all", 1000, seed=seed)
        seconds = round(time.perf_counter() - began, 2)
        made = samples.images.flatten(1).numpy(), np.array(samples.classes)
        real = rows(training), rows(held_out)
        copies = dg.evaluate(samples, training)["copies"]
        facts = {"copies": copies, "seconds": seconds, "minutes": dg.inspect(out)["denoiser"]["minutes"]}
        report(name, measures(made, *real) | facts)
        report(f"{name}, a Gaussian for each class", measures(gaussians(real[0], made[1]), *real))


if __name__ == "__main__":
    typer.run(main)
