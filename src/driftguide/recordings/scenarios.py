"""Synthetic recordings: where in time each begins, and which real one's level it follows."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from driftguide.data.recordings.clock import HOUR
from driftguide.data.recordings.columns import Values
from driftguide.data.recordings.profile import Course
from driftguide.diffusion.conditional import ConditionalGaussian
from driftguide.diffusion.noise import Stream, generator
from driftguide.networks.windows import Footing
from driftguide.plots.recordings import Traces, plot_recording
from driftguide.recordings.drawing import Draw, Drawer, with_classes
from driftguide.recordings.frames import Rows, axis_of
from driftguide.recordings.results import Scenarios
from driftguide.recordings.targets import Subject, Targets
from driftguide.results import Manifest
from driftguide.support.errors import InputError
from driftguide.support.names import find_name, listing

_CANDIDATES = 100
_PLOTTED = 5
_MEASURES: dict[str, Callable[..., Values]] = {"mean": np.mean, "min": np.min, "max": np.max}


def scenarios(drawer: Drawer, start: float | None, targets: Targets, manifest: Manifest) -> Scenarios:
    """The manifest's `n` recordings of its `length`."""
    count, length = manifest["n"], manifest["length"]
    layout = drawer.profile.layout
    places = _Places(drawer, length, start)
    empty = np.full((length, len(layout.columns)), np.nan)
    draws = []
    for index in range(count):
        wanted = targets.of_sample(index)
        course, first = places.chosen(index, _courses(drawer.profile.courses, targets, index), wanted)
        times = layout.clock.times(first, np.arange(length))
        draws.append(Draw(course, times, with_classes(empty, wanted), wanted, index))
    samples = drawer.scenarios(draws)
    times = np.stack([draw.times for draw in draws])
    rows = Rows.of_samples(layout, [draw.course.name for draw in draws], times, samples, range(count))

    shown = samples[: _PLOTTED if length <= 500 else 1]
    shares_dates = (times[: len(shown)] == times[0]).all()
    axis = axis_of(layout, times[0]) if shares_dates else np.arange(length)
    title = "A synthetic recording" if count == 1 else f"{len(shown)} of {count:,} synthetic recordings"
    traces = [
        Traces(one.name, samples=list(shown[..., at]), classes=one.classes)
        for at, one in enumerate(layout.columns)
    ]
    return Scenarios(manifest, lambda: plot_recording(title, axis, traces), rows)


def _courses(courses: Sequence[Course], targets: Targets, index: int) -> Sequence[Course]:
    """The courses whose ids a sample asks for."""
    for heading, turns in targets.ids.items():
        wanted = turns[index % len(turns)]
        cells = [targets.layout.ids_of(course.name)[heading] for course in courses]
        known = list(dict.fromkeys(cells))
        if (at := find_name(wanted, known)) is None:
            raise InputError(f"{heading} cannot be '{wanted}'. Choose from: {listing(known, 10)}.")
        courses = [course for course, cell in zip(courses, cells, strict=True) if cell == known[at]]
    return courses


class _Places:
    """Chooses a recording and a time for each sample. With targets, it takes one where they are likely."""

    def __init__(self, drawer: Drawer, length: int, start: float | None) -> None:
        self.profile = drawer.profile
        self.seed = drawer.seed
        self.length = length
        self.start = start
        self.window = drawer.network.config.length
        precision = drawer.network.gaussian.precisions[Footing.LEVEL].cpu()
        nothing = torch.full((1, len(precision)), torch.nan)
        self.anomalies = ConditionalGaussian.given(nothing, torch.zeros_like(nothing), precision)

    def chosen(
        self, index: int, courses: Sequence[Course], wanted: dict[Subject, float]
    ) -> tuple[Course, float]:
        rng = generator(self.seed, index, Stream.SUBSET)
        if not wanted:
            course = courses[index % len(courses)]
            return course, float(self._firsts(course, rng.random(1))[0])
        picks, counts = np.unique(rng.integers(len(courses), size=_CANDIDATES), return_counts=True)
        candidates = [
            (courses[pick], self._firsts(courses[pick], rng.random(count)))
            for pick, count in zip(picks, counts, strict=True)
        ]
        misses = np.concatenate([self._misses(course, firsts, wanted, rng) for course, firsts in candidates])
        return [(course, float(first)) for course, firsts in candidates for first in firsts][misses.argmin()]

    def _firsts(self, course: Course, shares: Values) -> Values:
        """Times from which a sample stays within the recording, unless the user gave one."""
        clock = self.profile.layout.clock
        if self.start is not None:
            # Monthly readings stay at the month's end, and weekly ones on their weekday.
            near = clock.times(
                course.last, clock.places(course.last, np.array([self.start])) + np.arange(-1, 2)
            )
            keeps_phase = clock.is_dated and clock.duration >= HOUR and not course.last % 60
            return np.full(len(shares), near[near >= self.start][0] if keeps_phase else self.start)
        steps = -clock.places(course.last, np.array([course.first]))[0]
        return clock.times(course.last, (shares * max(0, steps + 2 - self.length)).astype(np.int64) - steps)

    def _misses(
        self, course: Course, firsts: Values, wanted: dict[Subject, float], rng: np.random.Generator
    ) -> Values:
        """How far a Gaussian draw from each time misses the targets, in deviations."""
        profile = self.profile
        layout = profile.layout
        times = (firsts[:, None] + layout.clock.duration * np.arange(self.window)).ravel()
        white = torch.from_numpy(rng.standard_normal((len(firsts), len(self.anomalies.is_open)), np.float32))
        drawn = self.anomalies.coloured(white).numpy().reshape(len(times), -1)
        channels = course.scale.restored(drawn + profile.rhythm(times) + profile.level(course, times))
        values = layout.decoded(channels).reshape(len(firsts), self.window, -1)[:, : self.length]
        misses = np.zeros(len(firsts))
        for (column, measure), value in wanted.items():
            own = values[..., column]
            deviation = course.scale.deviations[layout.channels[column].start]
            misses += np.square(
                (_MEASURES[measure](own, 1) - value) / deviation if measure else (own != value).mean(1)
            )
        return misses
