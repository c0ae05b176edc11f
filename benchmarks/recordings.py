"""Every job of a model of recordings, on one table with one recording and default settings."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
import typer
from sklearn.ensemble import RandomForestClassifier
from torch import nn

import driftguide as dg
from benchmarks.commands import report
from driftguide.data.recordings.dates import as_dates
from driftguide.data.recordings.table import read_table

FOLDS = 5
WINDOWS = 2000
GAP = 6


class Gru(nn.Module):
    def __init__(self, sensors: int, width: int = 16, steps: int = 500, rate: float = 3e-3) -> None:
        super().__init__()
        self.gru = nn.GRU(sensors, width, batch_first=True)
        self.out = nn.Linear(width, 1)
        self.steps = steps
        self.rate = rate

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        return self.out(self.gru(windows)[1][0])[:, 0]

    def fit(self, windows: np.ndarray, is_real: np.ndarray) -> "Gru":
        inputs, labels = torch.tensor(windows).float(), torch.tensor(is_real).float()
        optimiser = torch.optim.Adam(self.parameters(), self.rate)
        for rows in torch.randint(len(inputs), (self.steps, 128)):
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(self(inputs[rows]), labels[rows]).backward()
            optimiser.step()
        return self

    def predict(self, windows: np.ndarray) -> np.ndarray:
        return (self(torch.tensor(windows).float()) > 0).numpy()


def discriminative_scores(sides: list[tuple[np.ndarray, np.ndarray]], block: int) -> dict[str, float]:
    """|accuracy − ½| of two judges, between two sides of (windows, first steps). Folds are blocks of time."""
    windows, steps = (np.concatenate(parts) for parts in zip(*sides, strict=True))
    is_real = np.arange(len(windows)) >= len(sides[0][0])
    folds = steps // block % FOLDS
    flat = np.concatenate([windows, np.diff(windows, axis=1)], 1).reshape(len(windows), -1)
    right = {"gru": [], "forest": []}
    torch.manual_seed(0)
    for fold in np.unique(folds):
        learned, tested = folds != fold, folds == fold
        judges = {
            "gru": (Gru(windows.shape[2]), windows),
            "forest": (RandomForestClassifier(random_state=0), flat),
        }
        for name, (judge, inputs) in judges.items():
            right[name] += list(
                judge.fit(inputs[learned], is_real[learned]).predict(inputs[tested]) == is_real[tested]
            )
    return {name: round(abs(float(np.mean(own)) - 0.5), 3) for name, own in right.items()}


def usual_score(made: np.ndarray, real: np.ndarray) -> float:
    """TimeGAN's score: a GRU with a unit for every two sensors, tested on a random fifth, three times."""
    windows = np.concatenate([made, real])
    windows = (windows - real.min((0, 1))) / np.ptp(real, axis=(0, 1))
    is_real = np.arange(len(windows)) >= len(made)
    scores = []
    for seed in range(3):
        torch.manual_seed(seed)
        tested = np.random.default_rng(seed).random(len(windows)) < 0.2
        judge = Gru(real.shape[2], max(1, real.shape[2] // 2), 2000, 1e-3).fit(
            windows[~tested], is_real[~tested]
        )
        scores.append(abs((judge.predict(windows[tested]) == is_real[tested]).mean() - 0.5))
    return round(float(np.mean(scores)), 3)


class Trial:
    def __init__(self, table: Path, model: dg.RecordingModel) -> None:
        self.table = table
        self.model = model
        self.date = next(iter(model.layout.stamps))
        (recording,) = read_table(table, {}).recordings
        self.sensors = model.layout.sensors
        frame = pd.DataFrame(recording.values, as_dates(recording.times), model.layout.names)
        self.real = frame[self.sensors]
        self.deviations = self.real.std()
        self.every = np.lib.stride_tricks.sliding_window_view(
            self.standardised(self.real), model.window, 0
        ).swapaxes(1, 2)
        self.whole = np.flatnonzero(~np.isnan(self.every).any((1, 2)))
        self.rng = np.random.default_rng(0)

    def standardised(self, frame: pd.DataFrame) -> np.ndarray:
        return ((frame[self.sensors] - self.real.mean()) / self.deviations).to_numpy()

    def side(self, samples: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        firsts = samples[self.date].iloc[:: self.model.window].dt.tz_localize(None)
        windows = self.standardised(samples).reshape(len(firsts), self.model.window, -1)
        return windows, self.real.index.searchsorted(firsts)

    def windows(self) -> dict:
        made = self.model.sample(n=WINDOWS, seed=2027)
        starts = self.rng.choice(self.whole, WINDOWS)
        scores = discriminative_scores(
            [self.side(made.samples), (self.every[starts], starts)], 7 * self.model.window
        )
        scores["usual_gru"] = usual_score(self.side(made.samples)[0], self.every[starts])
        return scores | {
            "copies": dg.evaluate(made, self.table)["copies"],
            "seconds": made.manifest["seconds"],
        }

    def year(self, first: pd.Timestamp, real: pd.DataFrame) -> dict:
        length = round(pd.Timedelta(days=365) / (self.real.index[1] - self.real.index[0]))
        result = self.model.sample(from_date=first, length=length, seed=2027)
        made = result.samples.set_index(self.date)[self.sensors]
        months = [one.groupby(one.index.month).mean() for one in (made, real)]
        misses = abs(months[0] - months[1]) / self.deviations
        figures = {"worst_month": misses.max().max(), "mean_month": misses.mean().mean()}
        for lag in (self.model.window, 7 * self.model.window):
            own, theirs = (one.apply(lambda sensor, lag=lag: sensor.autocorr(lag)) for one in (made, real))
            figures |= {
                f"lag_{lag}": own.mean(),
                f"real_{lag}": theirs.mean(),
                f"worst_{lag}": abs(own - theirs).max(),
            }
        return {name: round(float(value), 2) for name, value in figures.items()} | {
            "seconds": result.manifest["seconds"]
        }

    def target(self, sensor: str, value: float) -> dict:
        """Steered windows, and unsteered ones with a like mean, each against real ones with such a mean."""
        made = self.model.sample(n=300, targets={sensor: value}, seed=2027).samples
        miss = abs(made.groupby("sample")[sensor].mean() - value).max()
        at = self.sensors.index(sensor)
        wanted = (value - self.real[sensor].mean()) / self.deviations[sensor]

        def nearest(windows: np.ndarray, starts: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
            """Those nearest to the target, moved onto it, so that the mean itself tells nothing."""
            offsets = windows[..., at].mean(1) - wanted
            rows = np.argsort(abs(offsets))[:count]
            chosen = windows[rows].copy()
            chosen[..., at] -= offsets[rows, None]
            return chosen, starts[rows]

        real = nearest(self.every[self.whole], self.whole, 300)
        others = nearest(*self.side(self.model.sample(n=len(self.whole), seed=2028).samples), 300)
        block = 2 * self.model.window
        return {
            "worst_miss": round(float(miss), 3),
            "steered": discriminative_scores([self.side(made), real], block),
            "unsteered": discriminative_scores([others, real], block),
        }

    def gaps(self, learned_until: pd.Timestamp) -> dict:
        """Gaps in all sensors, in held-out time. They are a prime apart, and so fall on every hour."""
        table = pd.read_csv(self.table)
        table = table.iloc[-2 * int((self.real.index > learned_until).sum()) :].reset_index(drop=True)
        steps = np.arange(len(table))
        is_gap = (steps > len(table) // 2) & (steps % 37 < GAP) & (steps < len(table) - 37)
        holed = table.copy()
        holed.loc[is_gap, self.sensors] = np.nan
        result = self.model.edit(holed, seed=2027)
        truth = table.loc[is_gap, self.sensors]

        def error(filled: pd.DataFrame) -> float:
            return round(
                float((abs(filled.loc[is_gap, self.sensors] - truth) / self.deviations).mean().mean()), 3
            )

        bands = result.quantiles.set_index(self.date).loc[pd.to_datetime(table[self.date][is_gap])]
        low, high = (bands[[name + end for name in self.sensors]].to_numpy() for end in ("_low", "_high"))
        covered = ((low <= truth) & (truth <= high))[truth.notna()].mean().mean()
        errors = {"mae": error(result.table), "linear": error(holed[self.sensors].interpolate())}
        return errors | {"coverage": round(float(covered), 3), "seconds": result.manifest["seconds"]}


def main(
    table: Path, target: str, model: Path | None = None, jobs: str = "windows,year,target,gaps,forecast"
) -> None:
    """TARGET is a sensor's mean to steer to, such as OT=35. Without a MODEL, one is trained."""
    with TemporaryDirectory() as folder:
        if model is None:
            model = Path(folder)
            began = time.process_time()
            trained = dg.train(table, model)
            seconds = round(time.process_time() - began)
            report("train", {"core_seconds": seconds, "step": trained["step"], **trained["held_out"]})
        loaded = dg.load(model)
        trial = Trial(table, loaded)
    first = trial.real.index[0]
    year = pd.DateOffset(years=1)
    if "windows" in jobs:
        report("windows", trial.windows())
    if "year" in jobs:
        report("a recorded year", trial.year(first, trial.real[first : first + year]))
        report("a later year, against all recorded ones", trial.year(first + 10 * year, trial.real))
    if "target" in jobs:
        sensor, value = target.split("=")
        report(target, trial.target(sensor, float(value)))
    if "gaps" in jobs:
        report("gaps", trial.gaps(pd.Timestamp(loaded.spec.learned_until[""], unit="s")))
    if "forecast" in jobs:
        scores = loaded.forecast(table, backtest=True, seed=2027).manifest
        report("forecast", {key: scores[key] for key in ("mae", "crps", "coverage", "baselines", "seconds")})


if __name__ == "__main__":
    typer.run(main)
