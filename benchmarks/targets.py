"""Steering `fashion` to a mean brightness, alone and with a class."""

from pathlib import Path

import numpy as np
import typer
from scipy.stats import spearmanr

import driftguide as dg
from benchmarks.commands import report
from benchmarks.judge import fashion_judge, read_fashion


def main(
    fashion: Path, work: Path = Path("runs/numbers"), minutes: float = 7, n: int = 300, seed: int = 2033
) -> None:
    """FASHION is the folder of IDX files. Each value is that of a real image of the class asked for."""
    data = read_fashion(fashion)
    training = data.split("train")
    pixels = ((training.images(range(len(training)))[:, 0] + 1) * 127.5).round().byte().numpy()
    brightness = pixels.mean((1, 2))
    names = np.array(training.class_names)
    if not (work / "model/classifier.json").exists():
        work.mkdir(parents=True, exist_ok=True)
        np.savez(work / "data.npz", images=pixels, brightness=brightness, kind=names)
        columns = {"label_column": "kind", "numeric": "brightness"}
        dg.train_classifier(work / "data.npz", "fashion", work / "model", minutes=minutes, **columns)
    model = dg.load(work / "model")
    rng = np.random.default_rng(seed)
    rows = [rng.choice(np.flatnonzero(names == data.classes[index % 10])) for index in range(n)]
    judge = fashion_judge(data)
    report("the judge on real images", {"accuracy": judge.real_accuracy})
    for title, classes, values in (
        ("a number", None, brightness[rows]),
        ("a class", names[rows].tolist(), None),
        ("both", names[rows].tolist(), brightness[rows]),
    ):
        samples = model.sample(
            classes, n, seed=seed, targets=None if values is None else {"brightness": values}
        )
        figures = {key: value for key, value in judge.score(samples.as_data()).items() if key != "by_class"}
        if values is not None:
            found = (samples.images.mean((1, 2, 3)).numpy() + 1) * 127.5
            figures["rank_correlation"] = round(spearmanr(values, found).statistic, 3)
            figures["error_in_deviations"] = round(np.abs(found - values).mean() / brightness.std(), 3)
        report(title, figures | {"seconds": samples.manifest["seconds"]})


if __name__ == "__main__":
    typer.run(main)
