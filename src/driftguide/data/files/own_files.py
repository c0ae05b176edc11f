"""The files that driftguide itself wrote among a user's data, as happens with an output folder inside it."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from driftguide.data.files.tree import DAMAGE, Tree
from driftguide.support.names import fold, folder_name

_RUN_FILES = ("manifest.json", "grid.png", "sheet.png", "samples.npz", "trajectory.png", "trajectory.gif")
_SAMPLE = re.compile(r"images/(?:(?P<folder>[^/]+)/)?(?P<index>0|[1-9][0-9]*)\.png")
_TRAINING_RECORD = re.compile(r"(^|/)(denoiser|classifier|autoencoder)-training/")


class _Report(NamedTuple):
    signs: tuple[str, ...]
    """Files that are all there in such a report."""
    extras: tuple[str, ...] = ()
    key: str | None = None
    """A key of the first of `signs`, if that is JSON."""


_REPORTS = (
    _Report(("eval.json", "nearest.png"), ("nearest.json",), "nearest_distance"),
    _Report(("likelihood.json", "likelihood.png"), key="bits_per_dim"),
    _Report(("tune.json", "curve.png"), ("sheet.png",), "sweep"),
    _Report(("drift.png", "schedule.png", "forward.png", "reverse.png"), ("guidance.png", "reverse.gif")),
    _Report(("classifier-loss.png",), ("accuracy.png",)),
    _Report(("denoiser-loss.png",), ("accuracy.png",)),
)


class OwnFiles:
    """`names` holds them all. `samples` gives the class, or None, of those that `sample` or `edit` made."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        manifests = {folder: self._json(folder + _RUN_FILES[0]) for folder in self._holding(_RUN_FILES[0])}
        runs = {folder: manifest for folder, manifest in manifests.items() if _is_manifest(manifest)}
        self.samples = dict(self._samples(runs))
        self._runs = runs
        written = {folder + name for folder in runs for name in _RUN_FILES} | {*self._reports()}
        written |= {folder + name for folder, manifest in runs.items() for name in _listed(manifest)}
        self.names = [
            name
            for name in tree.names
            if name in written or name in self.samples or _TRAINING_RECORD.search(name)
        ]

    def run_of_values(self) -> dict[str, Any] | None:
        """The manifest, if this is itself the folder of a run that wrote an array."""
        manifest = self._runs.get("", {})
        return manifest if "axes" in manifest and "samples.npy" in self._tree else None

    def classes_among_samples(self, names: Sequence[str]) -> dict[str, str | None]:
        """The class folder of each of those files that lie in a run's `images`."""
        found = {}
        for run, manifest in self._runs.items():
            classes = {folder_name(str(name)): str(name) for name in manifest["classes"]}
            for name in names:
                if name.startswith(prefix := f"{run}images/"):
                    folder, nested, _ = name.removeprefix(prefix).partition("/")
                    found[name] = classes.get(folder, folder) if nested else None
        return found

    def _samples(self, runs: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
        for name in self._tree.names if runs else ():
            # A class may itself be called `images`, so the nearest folder of that name need not be the run's.
            for run in {name.rsplit("/", depth)[0] + "/" for depth in (2, 3)} | {""}:
                match = run in runs and name.startswith(run) and _SAMPLE.fullmatch(name, len(run))
                if not match or int(match["index"]) >= runs[run]["n"]:
                    continue
                classes = runs[run]["classes"]
                label = str(classes[int(match["index"]) % len(classes)]) if classes else None
                if fold(match["folder"] or "") == fold(folder_name(label or "")):
                    yield name, label

    def _reports(self) -> Iterator[str]:
        for signs, extras, key in _REPORTS:
            for folder in self._holding(signs[0]):
                complete = all(folder + name in self._tree for name in signs)
                if complete and (key is None or key in self._json(folder + signs[0])):
                    yield from (folder + name for name in (*signs, *extras))

    def _holding(self, file_name: str) -> list[str]:
        found = (name for name in self._tree.names if name.endswith(file_name))
        return [name.removesuffix(file_name) for name in found if posixpath.basename(name) == file_name]

    def _json(self, name: str) -> dict[str, Any]:
        try:
            content = json.loads(self._tree.read(name))
        except DAMAGE:
            return {}
        return content if isinstance(content, dict) else {}


def _listed(manifest: dict[str, Any]) -> Iterator[str]:
    """The files that only some runs have."""
    yield from ("samples.npy", "labels.csv") if "axes" in manifest else ()
    for edit in manifest.get("edits", ()):
        yield from (f"maps/{edit.get('map')}{suffix}" for suffix in (".png", ".npy"))


def _is_manifest(content: dict[str, Any]) -> bool:
    match content:
        case {"versions": {"driftguide": _}, "classes": list(), "n": int()}:
            return True
    return False
