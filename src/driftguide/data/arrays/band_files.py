"""TIFF files that each hold one image of many bands, as satellites and microscopes write them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from driftguide.data.arrays.value_arrays import ValueArrays, has_opacity
from driftguide.data.files.decoding import BROKEN_IMAGE, Picture, upright
from driftguide.data.files.tiff import is_tiff, tiff_pages
from driftguide.data.files.tree import Tree, evenly, reading
from driftguide.data.forms.form import Form
from driftguide.data.forms.pictures import PictureForm
from driftguide.data.pixels import Pixels
from driftguide.data.read_options import ReadOptions
from driftguide.data.survey import Contents, Survey
from driftguide.data.units import Axes
from driftguide.support.errors import InputError

_PROBED_FILES = 5


@dataclass(frozen=True)
class BandFiles:
    """Many-band images, one in each file. Their sizes may differ."""

    tree: Tree
    names: Sequence[str]
    allows_gaps: bool

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        return self.names[index]

    def picture(self, index: int, needed: int | None) -> Picture:
        with reading(self.tree.describe(self.names[index]), "a TIFF file"):
            return self._image(self.names[index]).picture(0, needed)

    def form(self, index: int) -> Form:
        return _BandForm(self.names[index], partial(self.tree.read, self.names[index]))

    def survey(self, survey: Survey, contents: Callable[[int], Contents]) -> Sequence[int]:
        readable = []
        for index, name in enumerate(self.names):
            with survey.skipping(name):
                self._image(name).add_to(survey, contents(index))
                readable.append(index)
        return readable

    def _image(self, name: str) -> ValueArrays:
        pixels = _bands(self.tree.read(name), name)
        axes = Axes.parse({"shape": pixels.shape, "channels_last": True}, name)
        return ValueArrays(pixels[None], axes, lambda _: name, self.allows_gaps)


class _BandForm(PictureForm):
    def pictures(self) -> Iterator[Picture]:
        pixels = _bands(self.content(), self.name)
        yield Picture(pixels, pixels.shape[:2])


def _bands(content: bytes, name: str) -> Pixels:
    if not is_tiff(content):
        raise InputError("The other files are TIFF files of many bands.")
    page, *more = tiff_pages(content)
    if more:
        raise InputError("A TIFF file of many bands may have one page. Save each page by itself.")
    return upright(page.pixels(content, name), page.tags)


def band_files(tree: Tree, names: Sequence[str], options: ReadOptions) -> BandFiles | None:
    """The files as many-band images, or None if most of the TIFF files among them are pictures."""
    tiffs = [name for name in names if name.lower().endswith((".tif", ".tiff"))]
    if 2 * len(tiffs) < len(names):
        return None
    verdicts = [_has_bands(tree, name, options.channels) for name in evenly(tiffs, _PROBED_FILES)]
    return (
        BandFiles(tree, names, options.allows_gaps) if verdicts.count(True) > verdicts.count(False) else None
    )


def _has_bands(tree: Tree, name: str, stated: int | None) -> bool | None:
    """Whether a file holds bands and no picture. It is None for a damaged file."""
    try:
        content = tree.read(name)
        if not is_tiff(content):
            return False
        page = next(tiff_pages(content))
        if page.has_bands or page.samples == stated:
            return True
        # GDAL and tifffile declare any fourth band of bytes as opacity, unless they are told otherwise.
        return page.samples == 4 and page.has_opacity and _is_measured(page.pixels(content, name))
    except BROKEN_IMAGE:
        return None


def _is_measured(pixels: Pixels) -> bool:
    """Whether the fourth band is neither mostly level nor a fade along one side, as opacity is."""
    fourth = pixels[..., 3]
    is_fade = (fourth == fourth[:1]).all() or (fourth == fourth[:, :1]).all()
    return not is_fade and not has_opacity(pixels[None], is_last=True)
