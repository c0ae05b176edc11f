"""The files that driftguide itself wrote among a user's data, as happens with an output folder inside it."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from driftguide.data.files.tree import DAMAGE, Tree
from driftguide.support.names import fold, folder_name

SAMPLE_ARRAY = "samples.npy"
_MANIFEST = "manifest.json"
_PICTURES = ("grid.png", "sheet.png", "trajectory.png", "trajectory.gif")
_RECORDS = "records.jsonl"
_RUN_FILES = (_MANIFEST, _RECORDS, "samples.npz", *_PICTURES)
_ARRAY_FILES = (SAMPLE_ARRAY, "labels.csv")
"""The further files of a run of signals or many-channel images, whose manifest has `axes`."""
_SAMPLE = re.compile(r"(?:(?P<folder>[^/]+)/)?(?P<index>0|[1-9][0-9]*)\.(?P<suffix>png|npy)")
_TRAINING_RECORD = re.compile(r"(^|/)(denoiser|classifier|autoencoder)-training/")


class _Report(NamedTuple):
    signs: tuple[str, ...]
    """The files that every report of this kind has."""
    extras: tuple[str, ...] = ()
    key: str | None = None
    """A key that the first of `signs` must have, if that is JSON."""


_REPORTS = (
    _Report(("eval.json", "nearest.png"), ("nearest.json",), "nearest_distance"),
    _Report(("likelihood.json", "likelihood.png"), key="bits_per_dim"),
    _Report(("tune.json", "curve.png"), ("sheet.png",), "sweep"),
    _Report(("drift.png", "schedule.png", "forward.png", "reverse.png"), ("guidance.png", "reverse.gif")),
    _Report(("classifier-loss.png",), ("accuracy.png",)),
    _Report(("denoiser-loss.png",), ("accuracy.png",)),
)


class OwnFiles:
    """Divides a tree into the `names` that driftguide wrote and the `others`.

    `samples` gives the class, or None, of each file that holds results of a run, and `records` the
    records of the results in each file of an edit or a restoration.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        manifests = {folder: self._json(folder + _MANIFEST) for folder in self._holding(_MANIFEST)}
        self._runs = {folder: manifest for folder, manifest in manifests.items() if _is_manifest(manifest)}
        self.records: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for folder in self._runs:
            for record in self._records(folder):
                if (name := folder + str(record["file"])) in tree and record["file"] != SAMPLE_ARRAY:
                    self.records[name].append(record)
        self.samples = dict(self._numbered_samples())
        for name, records in self.records.items():
            classes = {record.get("class") for record in records}
            self.samples[name] = classes.pop() if len(classes) == 1 else None
        training_records = filter(_TRAINING_RECORD.search, tree.names)
        own = {*self.samples, *self._run_files(), *self._reports(), *training_records}
        self.names = sorted(own.intersection(tree.names))
        self.others = tree.only(set(tree.names) - own) if self.names else tree

    def manifest_of_sample_array(self) -> dict[str, Any]:
        """The manifest, if the tree is itself a run that wrote one array. Otherwise it is empty."""
        manifest = self._runs.get("", {})
        return manifest if "axes" in manifest and SAMPLE_ARRAY in self._tree else {}

    def manifest_of_array(self, name: str) -> dict[str, Any]:
        """The manifest with the axes of a file of values in a run's `images`. For others it is empty."""
        found = (manifest for manifest, _ in self._within("images", name) if "axes" in manifest)
        return next(found, {}) if name.lower().endswith(".npy") or name in self.records else {}

    def classes_among_samples(self, names: Sequence[str]) -> dict[str, str | None]:
        """The class, by its folder, of each of the files `names` that lies in a run's `images`."""
        listed = (str(name) for manifest in self._runs.values() for name in manifest["classes"])
        classes = {folder_name(name): name for name in listed}
        found = {}
        for name in names:
            for _, path in self._within("images", name):
                folder, nested, _ = path.partition("/")
                found[name] = classes.get(folder, folder) if nested else None
        return found

    def _within(self, folder: str, name: str) -> Iterator[tuple[dict[str, Any], str]]:
        """The manifest of each run whose `folder` holds the file, and the file's path in that folder."""
        if not self._runs:
            return
        # A class may itself be called `images`, so the nearest folder of that name need not be the run's.
        for match in re.finditer(f"(?<![^/]){folder}/", name):
            if manifest := self._runs.get(name[: match.start()]):
                yield manifest, name[match.end() :]

    def _records(self, folder: str) -> list[dict[str, Any]]:
        """The records of an edit or a restoration that name their files."""
        manifest = self._runs[folder]
        records = manifest.get("edits") or manifest.get("restorations") or []
        if not records and folder + _RECORDS in self._tree:
            with suppress(*DAMAGE):
                records = list(
                    map(json.loads, self._tree.read(folder + _RECORDS).splitlines()[: manifest["count"]])
                )
        return [record for record in records if isinstance(record, dict) and "file" in record]

    def _numbered_samples(self) -> Iterator[tuple[str, str | None]]:
        for name in self._tree.names:
            for manifest, path in self._within("images", name):
                match = _SAMPLE.fullmatch(path)
                suffix = "npy" if "axes" in manifest else "png"
                if not match or match["suffix"] != suffix or int(match["index"]) >= manifest["n"]:
                    continue
                classes = manifest["classes"]
                label = str(classes[int(match["index"]) % len(classes)]) if classes else None
                if fold(match["folder"] or "") == fold(folder_name(label or "")):
                    yield name, label

    def _run_files(self) -> Iterator[str]:
        for folder, manifest in self._runs.items():
            names = _RUN_FILES + _ARRAY_FILES if "axes" in manifest else _RUN_FILES
            yield from (folder + name for name in names)
            # A run that was killed may have written results that it has no record of.
            if folder + _RECORDS in self._tree:
                yield from (name for name in self._tree.names if name.startswith(f"{folder}images/"))
            if "locations" in manifest:
                yield folder + "scores.csv"
                yield from (name for name in self._tree.names if name.startswith(f"{folder}masks/"))
        # Only `edit` and `locate` have a method. A killed edit has maps that its manifest does not list.
        for name in self._tree.names:
            if any("method" in manifest for manifest, _ in self._within("maps", name)):
                yield name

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


def _is_manifest(content: dict[str, Any]) -> bool:
    match content:
        case {"versions": {"driftguide": _}, "classes": list(), "n": int()}:
            return True
    return False
