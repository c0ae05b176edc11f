"""The folder that `locate` writes."""

import heapq
from pathlib import Path

from PIL import Image
from torch import Tensor

from driftguide.data.files.tables import csv_bytes
from driftguide.data.forms.arrays import npy_bytes
from driftguide.data.pixels import to_pil
from driftguide.locating.locator import Finding
from driftguide.plots.comparison import Comparison
from driftguide.plots.grid import png_bytes
from driftguide.plots.maps import defect_overlay
from driftguide.plots.sheet import thumbnail
from driftguide.results import Location, Manifest
from driftguide.support.files import write_bytes, write_json

OWN_FILES = ("maps", "masks", "scores.csv", "sheet.png", "manifest.json")
_PICTURED = 30
_CELL = 256


class FindingWriter:
    """Writes each image's files as they come. The sheet shows the images with the highest scores."""

    def __init__(self, folder: Path) -> None:
        self.locations: list[Location] = []
        self._folder = folder
        self._highest: list[tuple[float, int, list[Image.Image]]] = []

    def add(self, name: str, file: str, stem: str, planes: Tensor, finding: Finding) -> None:
        overlay = defect_overlay(planes, finding.map)
        mask = Image.fromarray(finding.mask.numpy()).convert("L")
        write_bytes(self._folder / f"maps/{stem}.npy", npy_bytes(finding.map.numpy()))
        write_bytes(self._folder / f"maps/{stem}.png", png_bytes(overlay, quickly=True))
        write_bytes(self._folder / f"masks/{stem}.png", png_bytes(mask, quickly=True))
        pictures = [thumbnail(one, _CELL) for one in (to_pil(planes), overlay, mask)]
        keep = heapq.heappush if len(self._highest) < _PICTURED else heapq.heappushpop
        keep(self._highest, (finding.score, len(self.locations), pictures))
        area = round(float(finding.mask.float().mean()), 6)
        self.locations.append(
            {
                "source": name,
                "file": file,
                "map": stem,
                "score": finding.score,
                "flagged": finding.flagged,
                "area": area,
            }
        )

    def finish(self, described: Manifest) -> Manifest:
        """Write the scores, the sheet and the manifest, which is `described` with the findings."""
        locations = self.locations
        rows = [(one["file"], one["score"], str(one["flagged"]).lower()) for one in locations]
        write_bytes(self._folder / "scores.csv", csv_bytes([("file", "score", "flagged"), *rows]))
        sheet = Comparison(("image", "map", "mask"))
        for score, number, pictures in sorted(self._highest, reverse=True):
            verdict = "flagged" if locations[number]["flagged"] else "sound"
            sheet.add(locations[number]["file"], f"{verdict}, at {score:.1f}", pictures)
        write_bytes(self._folder / "sheet.png", sheet.png())
        flagged = sum(one["flagged"] for one in locations)
        count = len(locations)
        manifest: Manifest = {
            **described,
            "n": count,
            "count": count,
            "flagged": flagged,
            "locations": locations,
        }
        write_json(self._folder / "manifest.json", manifest)
        return manifest
