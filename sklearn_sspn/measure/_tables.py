"""The columns of the tables of objects and of classes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from skimage.measure import regionprops_table

from sklearn_sspn._data import (
    IGNORED,
    check_spacing,
    class_numbers,
    count_labels,
    load_labels,
    load_masked,
    pixel_size,
)
from sklearn_sspn._objects import ObjectMasks, number_objects, object_symbols, overlaps
from sklearn_sspn._utils import Array
from sklearn_sspn.grammar._internal import name_or_label
from sklearn_sspn.inference import Node, Parse
from sklearn_sspn.inference._internal import terminals_of

_SHAPE = ("area", "centroid", "equivalent_diameter_area", "axis_major_length", "axis_minor_length")


def object_table(
    objects: Any,
    image: Any = None,
    *,
    labels: Any = None,
    class_names: Mapping[Any, str] | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: int = -1,
) -> dict[str, Array]:
    """Measure each object of one image. :doc:`/objects` lists the columns.

    Parameters
    ----------
    objects : Parse, array-like or path
        A parse, whose ``instances`` are measured, or a 2-D or 3-D map with one positive id per
        object. In a map with only one id, the objects are the connected regions.
    image : array-like or path, optional
        Gives each object's mean intensity per channel. A file may also give `spacing`.
    labels : array-like or path, optional
        A map of classes, which gives each object's class and parts. A parse has its own.
    class_names : dict, optional
        Maps labels to the names that the table uses. By default, those in a parse's grammar.
    spacing : sequence of float, optional
        The size of a pixel along each axis. Without it, or a file that gives it, it is 1.
    channel_axis : int, default=-1
        The axis of `image` that holds its channels, if it has one more axis than `objects`.

    Returns
    -------
    dict of ndarray
        Columns with a row per object, named as :func:`skimage.measure.regionprops_table` does.

    Examples
    --------
    >>> from sklearn_sspn.measure import object_table
    >>> table = object_table([[1, 1, 0, 7], [1, 1, 0, 0]], spacing=(0.5, 0.5))
    >>> table["label"], table["area"]
    (array([1, 7]), array([1.  , 0.25]))
    """
    parse = objects if isinstance(objects, Parse) else None
    if parse is not None:
        if not object_symbols(parse.grammar):
            raise ValueError(
                "The parse has no objects, since its grammar repeats nothing. Give a map instead, "
                "such as parse.labels == 1, or fit an SSPNInstanceSegmenter."
            )
        # Reading drops a last axis of length 1, which must not be one of a parse's.
        objects = np.ma.masked_array(parse.instances, np.ma.getmask(parse.labels))[..., None]
    is_binary = parse is None and ObjectMasks.survey([objects], IGNORED).is_binary
    numbers, ids = number_objects(load_labels([objects], 0), IGNORED, is_binary, "objects")
    sizes = _spacing(spacing, numbers.ndim, image, objects)
    is_cut = _touch_edge(numbers, len(ids))
    numbers = numbers.clip(0)
    table: dict[str, Array] = {"label": ids.astype(np.int64)}
    parts = {}
    if labels is not None:
        mask = load_labels([labels], 0)
        present = count_labels(mask, IGNORED, "labels")
        parts = _parts(numbers, mask, {k: (class_names or {}).get(k, k) for k in present})
        table["class"] = np.array(_largest(parts, len(ids)))
    elif parse is not None:
        parts = _parts(numbers, parse.labels, _names(parse, class_names, within_objects=True))
        pairs = zip(map(_kind, _instances(parse.root)), _largest(parts, len(ids)), strict=True)
        table["class"] = np.array([kind or name for kind, name in pairs])
        parts = parts if len(parts) > 1 else {}
    table |= _shapes(numbers, sizes)
    if image is not None:
        table |= _intensities(numbers, load_masked([image], 0), channel_axis)
    table |= {f"area-{name}": counts * math.prod(sizes) for name, counts in parts.items()}
    return table | {"touches_edge": is_cut}


def class_areas(
    labels: Any,
    *,
    classes: Sequence[Any] | None = None,
    class_names: Mapping[Any, str] | None = None,
    spacing: Sequence[float] | None = None,
    ignore_label: Any = -1,
) -> dict[str, Array]:
    """Measure how much of one image each class covers.

    Parameters
    ----------
    labels : Parse, array-like or path
        A parse, or a 2-D or 3-D map of classes. Pixels without data are left out.
    classes : sequence, optional
        Labels that get a row even if they are absent. By default, those of a parse.
    class_names : dict, optional
        Maps labels to the names that the table uses. By default, those in a parse's grammar.
    spacing : sequence of float, optional
        The size of a pixel along each axis. Without it, or a file that gives it, it is 1.
    ignore_label : label or list of labels, default=-1
        Pixels with such a label are left out.

    Returns
    -------
    dict of ndarray
        The columns ``class``, ``pixels``, ``area`` (the volume, in 3-D) and ``fraction``.

    Examples
    --------
    >>> from sklearn_sspn.measure import class_areas
    >>> table = class_areas([[0, 0, 0, 2]], spacing=(2, 5))
    >>> table["class"], table["area"], table["fraction"]
    (array([0, 2]), array([30., 10.]), array([0.75, 0.25]))
    """
    if isinstance(labels, Parse):
        class_names = _names(labels, class_names)
        classes = labels.classes.tolist() if classes is None else classes
        labels = labels.labels[..., None]
    mask = load_labels([labels], 0)
    counts = dict.fromkeys([] if classes is None else np.asarray(classes).tolist(), 0)
    counts |= count_labels(mask, ignore_label, "labels")
    return area_table(counts, class_names or {}, _spacing(spacing, mask.ndim, labels))


def area_table(
    counts: Mapping[Any, int], names: Mapping[Any, str], spacing: Sequence[float]
) -> dict[str, Array]:
    """Make the table of :func:`class_areas` from each label's number of pixels."""
    pixels = np.array(list(counts.values()), np.int64)
    return {
        "class": np.array([names.get(label, label) for label in counts]),
        "pixels": pixels,
        "area": pixels * math.prod(spacing),
        "fraction": pixels / max(pixels.sum(), 1),
    }


def _spacing(spacing: Sequence[float] | None, n_axes: int, *sources: Any) -> tuple[float, ...]:
    for i in range(len(sources)):
        if spacing is None and (size := pixel_size(sources, i, n_axes)):
            return size.spacing
    return check_spacing(spacing, n_axes)


def _touch_edge(numbers: Array, count: int) -> Array:
    """Tell which objects may go on beyond the image, or where it has no data."""
    touches = np.zeros(count + 1, bool)
    touches[numbers[~ndimage.binary_erosion(numbers >= 0) & (numbers > 0)]] = True
    return touches[1:]


def _shapes(numbers: Array, spacing: tuple[float, ...]) -> dict[str, Array]:
    is_flat, is_square = numbers.ndim == 2, math.isclose(min(spacing), max(spacing), rel_tol=1e-3)
    names = _SHAPE + ("eccentricity", "orientation") * is_flat
    table = regionprops_table(numbers, properties=names, spacing=spacing)
    if is_flat:
        # scikit-image measures outlines on square pixels only.
        table["perimeter"] = np.full(len(table["area"]), np.nan)
        if is_square:
            outlines = regionprops_table(numbers, properties=["perimeter"])
            table["perimeter"] = outlines["perimeter"] * spacing[0]
    return {name: column.astype(float) for name, column in table.items()}


def _intensities(numbers: Array, image: Array, channel_axis: int) -> dict[str, Array]:
    given, has_channels = image.shape, image.ndim == numbers.ndim + 1
    channels = np.moveaxis(image, channel_axis, 0) if has_channels else image[None]
    if channels.shape[1:] != numbers.shape:
        raise ValueError(
            f"The image has shape {given}, but the objects have shape {numbers.shape}. Give the "
            "image that they were found in, or correct channel_axis."
        )
    table, length = {}, numbers.max() + 1
    for k, channel in enumerate(channels):
        counted = (numbers > 0) & ~np.ma.getmaskarray(channel)
        owners = numbers[counted]
        sums = np.bincount(owners, np.asarray(channel)[counted].astype(float), length)
        with np.errstate(invalid="ignore"):
            means = sums[1:] / np.bincount(owners, minlength=length)[1:]
        table[f"intensity_mean-{k}" if len(channels) > 1 else "intensity_mean"] = means
    return table


def _names(
    parse: Parse, given: Mapping[Any, str] | None, within_objects: bool = False
) -> dict[Any, Any]:
    """Map the labels that a parse's grammar has, or has within objects, to their names."""
    inner = object_symbols(parse.grammar)
    return {
        label: (given or {}).get(label, name_or_label(terminal))
        for terminal, label in terminals_of(parse)
        if terminal in inner or not within_objects
    }


def _parts(numbers: Array, mask: Array, names: Mapping[Any, Any]) -> dict[Any, Array]:
    """Return, by the name of each class, the pixels that each object has of it."""
    if mask.shape != numbers.shape:
        raise ValueError(
            f"labels has shape {mask.shape}, but the objects have shape {numbers.shape}. Give the "
            "classes of the same image."
        )
    inside = numbers > 0
    table = overlaps(numbers[inside], class_numbers(mask[inside], list(names)) + 1)
    table.resize((table.shape[0], len(names) + 1))
    parts: dict[Any, Array] = {}
    for name, column in zip(names.values(), table.toarray()[1:, 1:].T, strict=True):
        parts[name] = parts.get(name, 0) + column
    return parts


def _largest(parts: Mapping[Any, Array], n_objects: int) -> list[Any]:
    """Return the name of each object's largest part, or an empty one if it has no class."""
    names = ["", *parts]
    return [names[k] for k in np.argmax([np.zeros(n_objects), *parts.values()], axis=0)]


def _instances(node: Node) -> Iterator[Node]:
    """Yield the outermost instances, in the order of their numbers."""
    for child in node.children:
        yield from [child] if child.is_instance else _instances(child)


def _kind(node: Node) -> str | None:
    """Return the symbol that divides an instance into parts, if any does."""
    while node.production is not None and not node.production.has_boundary:
        (node,) = node.children
    return None if node.production is None else str(node.symbol)
