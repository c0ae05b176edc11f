"""`explain`: the whole method on points in a plane, where all of it can be seen."""

import math
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import torch
from torch import Tensor, nn

from driftguide import options
from driftguide.data.points import Points, read_points
from driftguide.diffusion.noise import Noise, Stream, generator
from driftguide.diffusion.prediction import Prediction, x0_from
from driftguide.diffusion.process import Transition, diffuse, reverse_kernel
from driftguide.diffusion.schedule import Level, Schedule
from driftguide.guidance.compose import Guidance, guided
from driftguide.guidance.guides import class_guide
from driftguide.options import Source
from driftguide.plots.plane import REACH, Scatter, animate_panels, plot_panels, plot_schedule
from driftguide.results import Explanation
from driftguide.sampling.grids import make_grid
from driftguide.sampling.samplers import ddpm
from driftguide.support.console import log
from driftguide.support.declarations import takes_options
from driftguide.support.errors import InputError
from driftguide.support.files import report_folder
from driftguide.support.names import find_name, listing
from driftguide.training.points import fit_points

SCALES = (0, 1, 3, 10)
_TIMESTEPS = 200
_SHOWN_TIMESTEPS = (10, 25, 50, 100, 199)
_SHOWN_POINTS = 1500
_MAX_NEIGHBOURS = 20_000
_FILES = ("schedule.png", "forward.png", "reverse.png", "drift.png", "guidance.png", "reverse.gif")

Clouds = dict[int, Tensor]
"""The points at each timestep of sampling. The timestep −1 holds the samples."""


@takes_options
def explain(out: Source, data: Source = "swiss-roll", **asked: Unpack[options.Explain]) -> Explanation:
    """Train a small DDPM and classifier on the CPU, and draw what they do into `out`.

    `data` is "swiss-roll", "mixture", or a CSV file with two columns of numbers and perhaps labels.
    """
    began = time.perf_counter()
    steps = asked["steps"]
    seed = asked["seed"]
    points = read_points(os.fspath(data), seed)
    target = _choose_class(points, asked.get("label"))
    folder = report_folder(out, _FILES)
    assert folder is not None
    order = torch.from_numpy(generator(seed, 0, Stream.SUBSET).permutation(len(points.xy)))
    xy = ((points.xy - points.xy.mean(0)) / points.xy.std(0)).float()[order]
    labels = points.labels[order]

    schedule = Schedule.cosine(_TIMESTEPS)
    model = _PointModel(schedule, fit_points(xy, None, schedule, steps, seed), seed)
    shown = xy[:_SHOWN_POINTS]
    unguided = model.sample(None)
    _draw_process(folder, model, Scatter("data", shown, labels[:_SHOWN_POINTS]), unguided)
    animated: list[tuple[str, int | None, Clouds]] = [("unguided", None, unguided)]
    rates = []
    if target is not None:
        known = labels >= 0
        classifier = fit_points(xy[known], labels[known], schedule, math.ceil(steps / 2), seed)
        guide = class_guide(classifier, target)
        by_scale = {scale: model.sample(Guidance(guide, scale)) if scale else unguided for scale in SCALES}
        panels = []
        for scale, trajectory in by_scale.items():
            samples = trajectory[-1]
            panels.append(Scatter(f"scale {scale}", samples, target if scale else None))
            rate = _class_rate(samples, xy[known], labels[known], target)
            rates.append({"scale": scale, "class_rate": rate})
        truth = "the exact conditional" if points.exact else "the class's own points"
        panels.append(Scatter(truth, xy[labels == target][:_SHOWN_POINTS], target))
        plot_panels(folder / "guidance.png", f"Guidance towards '{points.classes[target]}'", panels, shown)
        animated.append(("guided, scale 1", target, by_scale[1]))
    frames = [
        [
            Scatter(f"{title}: t = {max(t, 0)}", trajectory[t], colour)
            for title, colour, trajectory in animated
        ]
        for t in [*range(_TIMESTEPS - 1, 20, -6), *range(19, -2, -2)]
    ]
    animate_panels(folder / "reverse.gif", frames, shown)
    return {
        "out": str(folder),
        "files": [name for name in _FILES if (folder / name).exists()],
        "points": len(xy),
        "classes": points.classes,
        "class": None if target is None else points.classes[target],
        "guidance": rates,
        "seconds": round(time.perf_counter() - began, 1),
    }


@dataclass(frozen=True)
class _PointModel:
    schedule: Schedule
    network: nn.Module
    seed: int

    def denoiser(self, x: Tensor, level: Level) -> Prediction:
        return Prediction(x0_from(self.network(x, level), "v", x, level))

    def noise(self, step: int) -> Tensor:
        # One draw for the whole cloud: a generator for each point would take most of the time.
        return Noise(self.seed, [0], (_SHOWN_POINTS, 2))(step)[0]

    def sample(self, guidance: Guidance | None) -> Clouds:
        start = self.noise(-1)
        levels = make_grid(self.schedule, _TIMESTEPS)
        steps = ddpm(guided(self.denoiser, guidance), start, levels, self.noise, form="score")
        return {_TIMESTEPS - 1: start} | {int(step.level.index): step.x for step in steps}

    def drift(self, x: Tensor, timestep: int) -> Tensor:
        step = Transition.at(self.schedule, timestep)
        return reverse_kernel(self.denoiser(x, step.noisier).x0, x, step).mean - x


def _draw_process(folder: Path, model: _PointModel, data: Scatter, trajectory: Clouds) -> None:
    plot_schedule(folder / "schedule.png", model.schedule)
    noise = model.noise(_TIMESTEPS)[: len(data.points)]
    noised = [
        Scatter(f"t = {t}", diffuse(data.points, model.schedule.level(t), noise), data.labels)
        for t in _SHOWN_TIMESTEPS
    ]
    plot_panels(folder / "forward.png", "The forward process q(x_t | x_0)", [data, *noised])
    denoised = [Scatter(f"t = {t}", trajectory[t]) for t in _SHOWN_TIMESTEPS[::-1]]
    denoised.append(Scatter("samples", trajectory[-1]))
    plot_panels(folder / "reverse.png", "The learned reverse process", denoised)
    ticks = torch.linspace(-0.85 * REACH, 0.85 * REACH, 21)
    grid = torch.cartesian_prod(ticks, ticks)
    fields = [Scatter(f"t = {t}", grid, arrows=model.drift(grid, t)) for t in _SHOWN_TIMESTEPS[-2::-1]]
    plot_panels(folder / "drift.png", "The drift μ − x, scaled to each panel", fields, data.points)


def _choose_class(points: Points, label: str | None) -> int | None:
    names = points.classes
    if label is not None and (find_name(label, names) is None or len(names) < 2):
        raise InputError(f"Cannot guide towards '{label}'. The classes are: {listing(names) or 'none'}.")
    if len(names) < 2:
        log.warning("The points have no labels of two classes or more, so guidance is not drawn.")
        return None
    return 1 if label is None else find_name(label, names)


def _class_rate(samples: Tensor, xy: Tensor, labels: Tensor, target: int) -> float:
    """The share of samples whose nearest real point has the class."""
    nearest = torch.cdist(samples, xy[:_MAX_NEIGHBOURS]).argmin(1)
    return float((labels[nearest] == target).double().mean())
