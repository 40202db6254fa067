"""The columns of the tables of objects and of classes."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from skimage.segmentation import expand_labels

from sklearn_sspn._data import (
    IGNORED,
    check_class_names,
    class_numbers,
    count_labels,
    header_of,
    load_labels,
    load_masked,
)
from sklearn_sspn._objects import ObjectMasks, number_objects, object_symbols
from sklearn_sspn._utils import Array, Message, Option, tiles
from sklearn_sspn.grammar._internal import name_or_label
from sklearn_sspn.inference import Node, Parse
from sklearn_sspn.inference._internal import terminals_of
from sklearn_sspn.measure._regions import Regions, intensities
from sklearn_sspn.measure._scale import Scale

_PIXELS_PER_READ = 2**22
_RING = Option("ring", "--ring")


def object_table(
    objects: Any,
    image: Any = None,
    *,
    labels: Any = None,
    class_names: Mapping[Any, str] | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: int = -1,
    channel_names: Sequence[str] | None = None,
    feret: bool = False,
    ring: float | None = None,
) -> dict[str, Array]:
    """Measure each object of one image. :doc:`/results` lists the columns.

    Parameters
    ----------
    objects : Parse, array-like or path
        A parse, whose ``instances`` are measured, or a 2-D or 3-D map with one positive id per
        object. In a map with only one id, the objects are the connected regions.
    image : array-like or path, optional
        Gives each object's intensities. A file may also give `spacing`, `channel_names` and
        coordinates. If it is a map, sizes are those on the ground.
    labels : array-like or path, optional
        A map of classes, which gives each object's class and parts. A parse has its own.
    class_names : dict, optional
        Maps labels to the names that the table uses. By default, those in a parse's grammar.
    spacing : sequence of float, optional
        The size of a pixel along each axis. Without it, or a file that gives it, it is 1.
    channel_axis : int, default=-1
        The axis of `image` that holds its channels, if it has one more axis than `objects`.
    channel_names : sequence of str, optional
        A name for each channel, with which its columns end.
    feret : bool, default=False
        Also measure each object's Feret diameter, which is slow.
    ring : float, optional
        Also measure the mean intensity within this distance outside each object, in the unit of
        `spacing`. A pixel between two objects belongs to the ring of the nearer.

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
    class_names = check_class_names(class_names)
    if isinstance(objects, Parse):
        if not object_symbols(objects.grammar):
            raise ValueError(
                "The parse has no objects, since its grammar repeats nothing. Give a map instead, "
                "such as parse.labels == 1, or fit an SSPNInstanceSegmenter."
            )
        numbers = np.where(np.ma.getmask(objects.labels), np.int32(IGNORED), objects.instances)
        ids = np.arange(1, numbers.max() + 1)
    else:
        is_binary = ObjectMasks.survey([objects], IGNORED).is_binary
        numbers, ids = number_objects(load_labels([objects], 0), IGNORED, is_binary, "objects")
    scale = Scale.of(spacing, numbers.ndim, image, objects)
    pixels = None if image is None else load_masked([image], 0)
    if pixels is not None and pixels.ndim == numbers.ndim + 1:
        pixels = np.moveaxis(pixels, channel_axis, -1)
        if channel_names is not None and len(channel_names) != pixels.shape[-1]:
            raise ValueError(
                f"channel_names has {len(channel_names)} names, but the image has "
                f"{pixels.shape[-1]} channel(s). Give one for each."
            )
    if channel_names is None:
        channel_names = header.channel_names if (header := header_of([image], 0)) else ()
    measurer = Measurer(scale, tuple(channel_names), feret, ring)
    if labels is None and isinstance(objects, Parse):
        return measurer.instances(objects, pixels, class_names)
    if labels is None:
        return measurer.objects(numbers, ids, pixels)
    mask = load_labels([labels], 0)
    names = {k: class_names.get(k, k) for k in count_labels(mask, IGNORED, "labels")}
    return measurer.objects(numbers, ids, pixels, mask, names, list(names.values()))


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
        The columns ``class``, ``pixels``, ``area`` and ``fraction``. In 3-D, ``volume`` repeats
        ``area``. If the file is a map, areas and fractions are those on the ground.

    Examples
    --------
    >>> from sklearn_sspn.measure import class_areas
    >>> table = class_areas([[0, 0, 0, 2]], spacing=(2, 5))
    >>> table["class"], table["area"], table["fraction"]
    (array([0, 2]), array([30., 10.]), array([0.75, 0.25]))
    """
    source, class_names = labels, check_class_names(class_names)
    if isinstance(labels, Parse):
        class_names = _names(labels, class_names)
        classes = labels.classes.tolist() if classes is None else classes
        labels = labels.labels[..., None]
    mask = load_labels([labels], 0)
    scale = Scale.of(spacing, mask.ndim, source)
    listed = [] if classes is None else np.asarray(classes).tolist()
    return area_table(mask, listed, class_names, scale, ignore_label)


def area_table(
    mask: Any, classes: Sequence[Any], names: Mapping[Any, str], scale: Scale, ignore_label: Any
) -> dict[str, Array]:
    """Make the table of :func:`class_areas`, reading only windows of the mask."""
    counts, ground = Counter[Any](), Counter[Any]()
    for window in tiles(mask.shape, _PIXELS_PER_READ):
        part = mask[window]
        counts.update(found := count_labels(part, ignore_label, "labels"))
        if (areas := scale.pixel_areas(window)) is not None:
            sums = np.bincount(class_numbers(part, list(found)).ravel() + 1, areas.ravel())
            ground.update(dict(zip(found, sums[1:].tolist(), strict=True)))
    rows = list(dict.fromkeys([*classes, *sorted(counts)]))
    pixels = np.array([counts[label] for label in rows], np.int64)
    sizes = np.array([ground[label] for label in rows], float) if scale.ground else pixels
    table = {
        "class": np.array([names.get(label, label) for label in rows]),
        "pixels": pixels,
        "area": sizes if scale.ground else pixels * math.prod(scale.spacing),
        "fraction": sizes / (sizes.sum() or 1),
    }
    return table | ({"volume": table["area"].copy()} if len(mask.shape) == 3 else {})


@dataclass(frozen=True)
class Measurer:
    """Makes tables of objects. The fields are as in `object_table`, and channels come last."""

    scale: Scale
    channel_names: tuple[str, ...] = ()
    feret: bool = False
    ring: float | None = None

    def __post_init__(self) -> None:
        least = min(self.scale.spacing)
        if self.ring is not None and not (
            isinstance(self.ring, Real) and least <= self.ring < math.inf
        ):
            raise ValueError(
                Message(_RING, f" must be at least a pixel's side, {least:g}; got {self.ring!r}.")
            )

    @property
    def margin(self) -> tuple[int, ...]:
        """The pixels around an object that hold its ring, and the objects that compete for that."""
        return tuple(1 + math.ceil(2 * (self.ring or 0) / side) for side in self.scale.spacing)

    def instances(
        self, parse: Parse, image: Array | None, class_names: Mapping[Any, str]
    ) -> dict[str, Array]:
        """Measure a parse's instances, whose classes are their kinds if they have parts."""
        numbers = np.where(np.ma.getmask(parse.labels), np.int32(IGNORED), parse.instances)
        names = _names(parse, class_names, within_objects=True)
        parts = list(dict.fromkeys(names.values()))
        ids = np.arange(1, numbers.max() + 1)
        table = self.objects(numbers, ids, image, parse.labels, names, parts * (len(parts) > 1))
        inner = object_symbols(parse.grammar)
        if any(p.has_boundary and p.head in inner for p in parse.grammar.productions):
            pairs = zip(map(_kind, _instances(parse.root)), table["class"].tolist(), strict=True)
            table["class"] = np.array([kind or name for kind, name in pairs])
        return table

    def objects(
        self,
        numbers: Array,
        ids: Array,
        image: Array | None,
        labels: Array | None = None,
        names: Mapping[Any, Any] | None = None,
        parts: Sequence[Any] = (),
        corner: Sequence[int] | None = None,
    ) -> dict[str, Array]:
        """Measure objects that are numbered from 1 without gaps, and call them by their `ids`.

        The `labels`, with their `names`, give each object's class and the sizes of its `parts`. If
        the arrays are a window of an image, it starts at `corner`.
        """
        regions = Regions(numbers, len(ids), self.scale, corner or (0,) * numbers.ndim)
        table: dict[str, Array] = {"label": ids.astype(np.int64)}
        sizes = {}
        if labels is not None:
            sizes = _class_sizes(regions, labels, names or {})
            table["class"] = np.array(_largest(sizes, len(ids)))
        table |= regions.shapes()
        if self.feret:
            table["feret_diameter_max"] = regions.feret_diameters()
        if image is not None:
            table |= self._intensities(regions, numbers, image)
        elif self.ring is not None:
            raise ValueError(Message(_RING, " needs the image, on the same pixels as the objects."))
        for kind in ("area", "volume")[: numbers.ndim - 1]:
            table |= {f"{kind}-{name}": sizes[name].copy() for name in parts}
        return table | {"touches_edge": regions.touch_edge()}

    def _intensities(self, regions: Regions, numbers: Array, image: Array) -> dict[str, Array]:
        channels = np.moveaxis(image, -1, 0) if image.ndim == numbers.ndim + 1 else image[None]
        if channels.shape[1:] != numbers.shape:
            raise ValueError(
                f"The image has shape {channels.shape[1:]}, but the objects have shape "
                f"{numbers.shape}. Give the image that they were found in, or correct channel_axis."
            )
        positions, ends = self._endings(len(channels))
        found = [intensities(c[regions.inside], regions.owners, regions.count) for c in channels]
        # The means go by position as well as by name.
        table = {
            f"intensity_mean{end}": one["mean"].copy()
            for end, one in zip(positions, found, strict=True)
        }
        for key in found[0]:
            table |= {f"intensity_{key}{e}": one[key] for e, one in zip(ends, found, strict=True)}
        if self.ring is not None:
            # The tolerance keeps the pixels that are exactly that far away.
            reach, spacing = self.ring * (1 + 1e-9), self.scale.spacing
            grown = expand_labels(numbers.clip(0), reach, spacing=spacing)
            in_ring = (grown > 0) & (numbers == 0)
            for end, channel in zip(ends, channels, strict=True):
                around = intensities(channel[in_ring], grown[in_ring] - 1, regions.count)
                table[f"ring_intensity_mean{end}"] = around["mean"]
        return table

    def _endings(self, n_channels: int) -> tuple[list[str], list[str]]:
        """Return how each channel's columns end: by its position, and by its name."""
        positions = [f"-{k}" for k in range(n_channels)] if n_channels > 1 else [""]
        names = [f"-{name}" for name in self.channel_names]
        if n_channels == 1 or len(names) != n_channels:
            return positions, positions
        if len({*names, *positions}) < 2 * n_channels:  # no two columns may share a name
            names = [position + name for position, name in zip(positions, names, strict=True)]
        return positions, names


def _names(parse: Parse, given: Mapping[Any, str], within_objects: bool = False) -> dict[Any, Any]:
    """Map the labels that a parse's grammar has, or has within objects, to their names."""
    inner = object_symbols(parse.grammar)
    return {
        label: given.get(label, name_or_label(terminal))
        for terminal, label in terminals_of(parse)
        if terminal in inner or not within_objects
    }


def _class_sizes(regions: Regions, mask: Array, names: Mapping[Any, Any]) -> dict[Any, Array]:
    """Return, by the name of each class, how much each object has of it."""
    if mask.shape != regions.inside.shape:
        raise ValueError(
            f"labels has shape {mask.shape}, but the objects have shape {regions.inside.shape}. "
            "Give the classes of the same image."
        )
    classes = class_numbers(mask[regions.inside], list(names))
    sizes: dict[Any, Array] = {}
    for k, name in enumerate(names.values()):
        sizes[name] = sizes.get(name, 0) + regions.sizes(classes == k)
    return sizes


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
