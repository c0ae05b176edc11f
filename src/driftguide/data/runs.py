"""Reading back what `sample`, `edit` or `restore` wrote, with the classes and axes of the run's manifest."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any

from driftguide.data.arrays.band_files import BandFiles
from driftguide.data.arrays.named_arrays import read_numpy
from driftguide.data.arrays.numpy_files import is_numpy, load_array, read_header
from driftguide.data.arrays.single_images import ValueFiles, image_array
from driftguide.data.arrays.value_arrays import ValueArrays
from driftguide.data.files.decoding import is_image
from driftguide.data.files.own_files import SAMPLE_ARRAY, OwnFiles
from driftguide.data.files.tree import Tree
from driftguide.data.image_files import encoded_images, label_image_files
from driftguide.data.labels.classes import Labels, differ_only_in_spelling
from driftguide.data.labels.tables import LABEL_FILE_SUFFIXES
from driftguide.data.parts import Images, Part
from driftguide.data.read_options import ReadOptions
from driftguide.data.series.files import read_series
from driftguide.data.survey import mixed_kinds
from driftguide.data.units import Axes


def read_sample_array(tree: Tree, manifest: dict[str, Any], options: ReadOptions) -> Part:
    """The samples of a run that wrote one array. An edit's need not have the size of its model."""
    array = load_array(tree, SAMPLE_ARRAY)
    layout = {"shape": array.shape[1:], "channels_last": _axes(tree, manifest).channels_last}
    axes = Axes.parse(layout, tree.describe(SAMPLE_ARRAY))
    items = ValueArrays.of_stack("samples", array, axes, options.allows_gaps)
    return _labelled(items, list(islice(cycle(manifest["classes"] or [None]), len(items))), SAMPLE_ARRAY)


def read_sample_files(
    whole: Tree, own: OwnFiles, added: dict[str, str | None], options: ReadOptions
) -> list[Part]:
    """The results that runs wrote in `images`, and the images that the user `added` among them."""
    samples = own.samples | added
    # The user's tables may label the added images.
    tables = [name for name in own.others.names if added and name.lower().endswith(LABEL_FILE_SUFFIXES)]
    under = "images/" if not tables and all(path.startswith("images/") for path in samples) else ""
    tree = whole.only([*samples, *tables], under)
    stacks = [path for path, records in own.records.items() if _is_stack(path, records)]
    parts = [_read_stack(tree, path.removeprefix(under), own, path, options) for path in stacks]
    if files := {path: samples[path] for path in sorted(samples.keys() - stacks)}:
        parts.insert(0, _read_files(tree, under, files, own, options))
    return parts


def _read_files(
    tree: Tree, under: str, classes: dict[str, str | None], own: OwnFiles, options: ReadOptions
) -> Part:
    """The files that are no stacks. They have their `classes`, unless the user gives other labels."""
    names = [path.removeprefix(under) for path in classes]
    images = _stored_samples(tree, names, list(map(own.manifest_of_array, classes)), options)
    has_tables = any(name.lower().endswith(LABEL_FILE_SUFFIXES) for name in tree.names)
    if has_tables or options.prefixes or options.column or options.source:
        return label_image_files(tree, names, images, options)
    return _labelled(images, list(classes.values()))


def _is_stack(path: str, records: Sequence[dict[str, Any]]) -> bool:
    """Whether a file of results is an array or a table of many. A record's source then ends in its row."""
    return not is_image(path) and str(records[0].get("source")).endswith("]")


def _read_stack(tree: Tree, name: str, own: OwnFiles, path: str, options: ReadOptions) -> Part:
    if manifest := own.manifest_of_array(path):
        axes = _axes(tree, manifest)
        options = replace(options, signals=axes.is_series, channels=axes.planes[0])
    if is_numpy(name):
        (part,) = read_numpy(tree.only([name]), [name], options)
    else:
        part = read_series(tree, name, options)
    return _labelled(part.images, [record.get("class") for record in own.records[path]], name)


def _labelled(images: Images, classes: list[str | None], file: str = "") -> Part:
    labels = Labels(classes, (), differ_only_in_spelling(filter(None, classes)))
    return Part(images, [None] * len(classes), lambda: labels, file=file)


def _stored_samples(
    tree: Tree, names: Sequence[str], manifests: Sequence[dict[str, Any]], options: ReadOptions
) -> Images:
    """Values with any number of channels, if the files have `manifests`. Else pictures."""
    if not any(manifests):
        return encoded_images(tree, names)
    if not all(manifests):
        raise mixed_kinds()
    if all(map(is_image, names)):
        return BandFiles(tree, names, options.allows_gaps)
    channels_last = list(map(partial(_has_channels_last, tree), names, manifests))
    return ValueFiles(tree, names, channels_last, options.allows_gaps)


def _has_channels_last(tree: Tree, name: str, manifest: dict[str, Any]) -> bool:
    """A result has its input's order of axes. Where its shape leaves that open, it is the model's."""
    axes = _axes(tree, manifest)
    first, *_, last = read_header(*image_array(tree, name)).shape
    return axes.channels_last if first == last else last == axes.planes[0]


def _axes(tree: Tree, manifest: dict[str, Any]) -> Axes:
    return Axes.parse(manifest["axes"], tree.describe("manifest.json"))
