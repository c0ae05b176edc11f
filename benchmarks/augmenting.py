"""What `augment` gains over the plain remedies, on data in which classes were cut down to a few items."""

import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import typer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import driftguide as dg
from benchmarks.commands import report
from driftguide.data.pixels import quantise
from driftguide.evaluation.downstream import Forest, Labelled, Remedy

SERIES = {
    "ItalyPowerDemand": ("ItalyPowerDemand_TEST", "ItalyPowerDemand_TRAIN", 8),
    "GunPoint": ("GunPoint_TEST", "GunPoint_TRAIN", 8),
    "ArrowHead": ("ArrowHead_TEST", "ArrowHead_TRAIN", 8),
    "JapaneseVowels": ("JapaneseVowels_eq_TRAIN", "JapaneseVowels_eq_TEST", 5),
    "BasicMotions": ("BasicMotions_TRAIN", "BasicMotions_TEST", 3),
}
"""For each set, the file to train on, the file to score on, and the size to which its last class is cut."""
MOST_SERIES = 250
RARE_CLOTHES = {"2": 20, "5": 20, "8": 20}
WORK = Path("runs/augmenting")

app = typer.Typer(help=__doc__)


class Rows(NamedTuple):
    values: np.ndarray
    names: np.ndarray

    @classmethod
    def of(cls, data: dg.ImageSet) -> "Rows":
        planes = data.images(range(len(data)))
        values = data.format.in_units(planes).numpy() if data.format.units else quantise(planes)
        return cls(values, np.array(data.class_names))

    def cut(self, sizes: dict[str, int], most: int | None, draw: int) -> tuple["Rows", "Rows"]:
        """A random part with classes of those `sizes` and others of at `most` that size, and the rest."""
        rng = np.random.default_rng(draw)
        members = {
            name: rng.permutation(np.flatnonzero(self.names == name)) for name in np.unique(self.names)
        }
        kept = np.concatenate([rows[: sizes.get(name, most)] for name, rows in members.items()])
        rest = np.setdiff1d(np.arange(len(self.names)), kept)
        return Rows(self.values[kept], self.names[kept]), Rows(self.values[rest], self.names[rest])


def augmented(folder: Path, training: Rows, test: Rows, **reading: Any) -> dict[str, Any]:
    """The result of `augment` with its defaults. What is finished in the folder is not run again."""
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(
        folder / "set.npz",
        x_train=training.values,
        y_train=training.names,
        x_test=test.values,
        y_test=test.names,
    )
    began = time.process_time()
    result = dg.augment(folder / "set.npz", folder / "out", **reading)
    figures = {key: result[key] for key in ("balanced_accuracy", "gain", "gain_error", "helps")}
    report(folder.name, figures | {"seconds": round(time.process_time() - began)})
    return result


def report_means(title: str, scores: list[dict[str, float]]) -> None:
    report(title, {way: round(float(np.mean([one[way] for one in scores])), 4) for way in scores[0]})


def series_splits(name: str) -> list[Rows]:
    archive = Path(find_spec("aeon").submodule_search_locations[0]) / "datasets" / "data" / name
    return [Rows.of(dg.read_images(archive / f"{file}.ts")) for file in SERIES[name][:2]]


def series_draws(name: str, draws: int) -> Iterator[tuple[Rows, Rows]]:
    """Whatever is cut from the training file is scored on too."""
    whole, test = series_splits(name)
    size = SERIES[name][2]
    for draw in range(draws):
        training, rest = whole.cut({max(whole.names): size}, MOST_SERIES, draw)
        yield training, Rows(*map(np.concatenate, zip(test, rest, strict=True)))


def as_signals(rows: Rows) -> dict[str, Any]:
    return {"signals": True, "channels": rows.values.shape[1] if rows.values.ndim == 3 else 1}


def plain_learners() -> dict[str, Any]:
    return {"logistic": LogisticRegression(max_iter=1000), "nearest": KNeighborsClassifier(1)}


def other_learners(folder: Path, reading: dict[str, Any]) -> dict[str, float]:
    """Learners that `augment` does not use, on the copy that it wrote and with the plain remedies."""
    given, copy = (dg.read_images(path, **reading) for path in (folder / "set.npz", folder / "out/data"))
    parts = given.split("train"), copy.as_format(given.format).split("train"), given.split("test")
    real, filled, test = (Labelled(one.images(range(len(one))), torch.tensor(one.labels)) for one in parts)
    missing = filled.labels.bincount() - real.labels.bincount()
    missing = {label: count for label, count in enumerate(missing.tolist()) if count}
    torch.manual_seed(0)
    remedies = {"real": Remedy()} | {way: one for way, one in Forest.remedies.items() if one.fill}
    sets = {"augmented": filled} | {way: remedy.filled(real, missing) for way, remedy in remedies.items()}
    return {
        f"{name}, {way}": balanced_accuracy_score(
            test.labels, learner.fit(data.planes.flatten(1), data.labels).predict(test.planes.flatten(1))
        )
        for name, learner in plain_learners().items()
        for way, data in sets.items()
    }


@app.command()
def series(work: Path = WORK, sets: str = ",".join(SERIES), draws: int = 3) -> None:
    """Sets of the UCR and UEA archives. It needs the package `aeon`."""
    for name in sets.split(","):
        scores = []
        for draw, (training, test) in enumerate(series_draws(name, draws)):
            folder = work / f"{name}-{draw}"
            result = augmented(folder, training, test, **as_signals(training))
            scores.append(result["balanced_accuracy"] | other_learners(folder, as_signals(training)))
        report_means(name, scores)


@app.command()
def uncut() -> None:
    """The forest in five folds of each whole set, which shows how much there is to gain."""
    for name in SERIES:
        values, names = map(np.concatenate, zip(*series_splits(name), strict=True))
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        forest = RandomForestClassifier(random_state=0)
        answers = cross_val_predict(forest, values.reshape(len(values), -1), names, cv=folds)
        report(name, {"balanced_accuracy": round(balanced_accuracy_score(names, answers), 4)})


@app.command()
def controls(work: Path = WORK, draws: int = 3) -> None:
    """Power demand whose rare class is white noise, or whose labels are shuffled. Samples must not help."""
    for draw, parts in enumerate(series_draws("ItalyPowerDemand", draws)):
        rng = np.random.default_rng(draw)
        noisy = [
            Rows(np.where((names == max(names))[:, None], rng.standard_normal(values.shape), values), names)
            for values, names in parts
        ]
        augmented(work / f"noise-{draw}", *noisy, signals=True)
        shuffled = [Rows(values, rng.permutation(names)) for values, names in parts]
        augmented(work / f"shuffled-{draw}", *shuffled, signals=True)


def image_draws(
    title: str, data: dg.ImageSet, sizes: dict[str, int], most: int | None, work: Path, draws: int
) -> None:
    whole, test = Rows.of(data.split("train")), Rows.of(data.split("test"))
    results = [
        augmented(work / f"{title}-{draw}", whole.cut(sizes, most, draw)[0], test) for draw in range(draws)
    ]
    report_means(title, [result["balanced_accuracy"] for result in results])


@app.command()
def fashion(data: Path, work: Path = WORK, draws: int = 3, each: int = 1000) -> None:
    """Fashion-MNIST with 20 pullovers, sandals and bags, beside EACH of every other class."""
    image_draws("fashion", dg.read_images(data), RARE_CLOTHES, each, work, draws)


@app.command()
def flowers(data: Path, work: Path = WORK, draws: int = 3) -> None:
    """The flowers at 32 pixels, with 30 tulips."""
    image_draws("flowers", dg.read_images(data, size=32), {"tulips": 30}, None, work, draws)


@app.command()
def probe(folder: Path, each: int = 200, scored: int = 500) -> None:
    """A logistic regression on DINOv2's features at 112 pixels, for one draw that is finished in FOLDER."""
    from transformers import Dinov2Model

    network = Dinov2Model.from_pretrained("facebook/dinov2-small")
    copy = dg.read_images(folder / "out/data")
    training, test = copy.split("train"), copy.split("test").at_random(scored, 0)
    real_count = len(dg.read_images(folder / "set.npz").split("train"))
    rows = np.concatenate([thinned(group, real_count, each) for group in training.members_by_class()])

    @torch.no_grad()
    def features(data: dg.ImageSet) -> np.ndarray:
        mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        batches = (F.interpolate(images, 112, mode="bicubic") / 2 + 0.5 for _, images in data.batches(32))
        return torch.cat([network((batch - mean) / deviation).pooler_output for batch in batches]).numpy()

    known, labels, unseen = features(training.subset(rows)), training.labels[rows], features(test)
    is_real = rows < real_count
    ways = {"real": (is_real, None), "class_weights": (is_real, "balanced"), "augmented": (slice(None), None)}
    scores = {}
    for way, (part, weights) in ways.items():
        learner = LogisticRegression(C=0.01, class_weight=weights, max_iter=1000).fit(
            known[part], labels[part]
        )
        scores[way] = balanced_accuracy_score(test.labels, learner.predict(unseen))
    report_means(f"{folder.name}, a probe", [scores])


def thinned(members: np.ndarray, real_count: int, each: int) -> np.ndarray:
    """That many members of a class. Real ones, which come first in the copy, go before samples."""
    real, made = members[members < real_count], members[members >= real_count]
    return np.concatenate([real, np.random.default_rng(0).permutation(made)])[:each]


@app.command()
def conditional(work: Path = WORK, draws: int = 3, steps: int = 600) -> None:
    """Power demand, filled up by hand with samples from noise of a model that was trained with the labels."""
    scores = []
    for draw, (training, test) in enumerate(series_draws("ItalyPowerDemand", draws)):
        folder = work / f"conditional-{draw}"
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(folder / "set.npz", x=training.values, y=training.names)
        dg.train(folder / "set.npz", folder / "model", signals=True, conditional=True, steps=steps)
        rare = max(training.names)
        samples = dg.load(folder / "model").sample(rare, MOST_SERIES - np.sum(training.names == rare))
        filled = np.concatenate([training.values, samples.images]), [*training.names, *samples.classes]
        learners = {"forest": RandomForestClassifier(random_state=0)} | plain_learners()
        scores.append(
            {
                name: balanced_accuracy_score(test.names, one.fit(*filled).predict(test.values))
                for name, one in learners.items()
            }
        )
    report_means("conditional", scores)


if __name__ == "__main__":
    app()
