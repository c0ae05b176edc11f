"""Reading back what `sample`, `edit` or `restore` wrote, with the classes and axes of the run's manifest."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any

from driftguide.data.arrays.numpy_files import load_array
from driftguide.data.arrays.single_images import ValueFiles
from driftguide.data.arrays.value_arrays import ValueArrays
from driftguide.data.files.own_files import SAMPLE_ARRAY, OwnFiles
from driftguide.data.files.tree import Tree
from driftguide.data.image_files import encoded_images, label_image_files
from driftguide.data.labels.classes import Labels, differ_only_in_spelling
from driftguide.data.labels.tables import LABEL_FILE_SUFFIXES
from driftguide.data.parts import Images, Part
from driftguide.data.read_options import ReadOptions
from driftguide.data.survey import mixed_kinds
from driftguide.data.units import Axes


def read_sample_array(tree: Tree, manifest: dict[str, Any], options: ReadOptions) -> Part:
    """The samples of a run that wrote one array. An edit's need not have the size of its model."""
    array = load_array(tree, SAMPLE_ARRAY)
    layout = {"shape": array.shape[1:], "channels_last": _has_channels_last(tree, manifest)}
    axes = Axes.parse(layout, tree.describe(SAMPLE_ARRAY))
    items = ValueArrays.of_stack("samples", array, axes, options.allows_gaps)
    classes = list(islice(cycle(manifest["classes"] or [None]), len(items)))
    return Part(items, [None] * len(items), lambda: Labels(classes), file=SAMPLE_ARRAY)


def read_sample_files(whole: Tree, own: OwnFiles, added: dict[str, str | None], options: ReadOptions) -> Part:
    """The samples of runs that wrote a file each, and the images that the user `added` among them."""
    samples = own.samples | added
    paths = sorted(samples)
    # The user's tables may label the added images.
    tables = [name for name in own.others.names if added and name.lower().endswith(LABEL_FILE_SUFFIXES)]
    under = "images/" if not tables and all(path.startswith("images/") for path in paths) else ""
    tree = whole.only([*paths, *tables], under)
    names = [path.removeprefix(under) for path in paths]
    images = _stored_samples(tree, names, list(map(own.manifest_of_array, paths)), options)
    if tables or options.prefixes or options.column or options.source:
        return label_image_files(tree, names, images, options)
    classes = [samples[path] for path in paths]
    labels = Labels(classes, (), differ_only_in_spelling(filter(None, classes)))
    return Part(images, [None] * len(classes), lambda: labels)


def _stored_samples(
    tree: Tree, names: Sequence[str], manifests: Sequence[dict[str, Any]], options: ReadOptions
) -> Images:
    """Arrays of values, with any number of channels, if the files have `manifests`. Else pictures."""
    if not any(manifests):
        return encoded_images(tree, names)
    if not all(manifests):
        raise mixed_kinds()
    channels_last = [_has_channels_last(tree, manifest) for manifest in manifests]
    return ValueFiles(tree, names, channels_last, options.allows_gaps)


def _has_channels_last(tree: Tree, manifest: dict[str, Any]) -> bool:
    return Axes.parse(manifest["axes"], tree.describe("manifest.json")).channels_last
